package explain

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// mostUnused bounds what is remembered of each pod. A loop is plain long before that.
const mostUnused = 16

// earlierLaunches counts the claims that a pod could not use, and that have since been deleted. Consolidation and
// Karpenter's registration timeout remove such nodes, so a slow loop leaves no trace in the cluster.
func (c *Controller) earlierLaunches(ctx context.Context, pod types.UID) int {
	return lo.CountBy(c.members[pod].unused, func(name string) bool {
		return apierrors.IsNotFound(c.Pods.Get(ctx, client.ObjectKey{Name: name}, &karpv1.NodeClaim{}))
	})
}

func (c *Controller) rememberUnused(g *group) {
	if len(g.answer.UnusedNodeClaims) == 0 {
		return
	}
	unused := lo.Slice(lo.Union(c.members[g.sample.UID].unused, g.answer.UnusedNodeClaims), 0, mostUnused)
	for _, pod := range g.pods {
		m := c.members[pod.UID]
		m.unused = unused
		c.members[pod.UID] = m
	}
}

// reportLoops sets the gauge of loops, and returns a notice for each pool that is in one.
func (c *Controller) reportLoops(ctx context.Context, stuck []*group) []notice {
	looping := lo.Filter(stuck, func(g *group, _ int) bool { return g.answer.Cause == podcause.CauseLaunchLoop })
	counts := map[series]int{}
	var notices []notice
	for name, groups := range lo.GroupBy(looping, func(g *group) string { return g.answer.NodePool }) {
		counts[series{nodePool: name}] = len(lo.Uniq(lo.FlatMap(groups, func(g *group, _ int) []string { return g.answer.UnusedNodeClaims })))
		var pool karpv1.NodePool
		if c.Pods.Get(ctx, client.ObjectKey{Name: name}, &pool) != nil {
			continue // it has just been deleted
		}
		g := lo.MinBy(groups, func(a, b *group) bool { return a.answer.Key() < b.answer.Key() })
		notices = append(notices, notice{reason: apis.ReasonLaunchLoop, key: g.answer.Key(), cause: g.answer.Cause,
			object: &corev1.ObjectReference{APIVersion: "karpenter.sh/v1", Kind: "NodePool", Name: name, UID: pool.UID},
			message: text.Line(fmt.Sprintf("Nodes are launched in a loop for pod %s/%s: %s %s", g.pods[0].Namespace, g.pods[0].Name,
				g.answer.Summary, lo.FirstOrEmpty(g.answer.Fixes).Text), podcause.MaxMessageLength)})
	}
	c.loops.set(counts, c.Clock.Now())
	return notices
}
