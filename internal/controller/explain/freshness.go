package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/zones"
)

const (
	// An answer is checked again after refreshInterval, or after recheckInterval if the pod was not stuck. Both stretch
	// so that the work takes no more than one part in refreshShare.
	refreshInterval = 30 * time.Second
	recheckInterval = 4 * time.Second
	refreshShare    = 50
	// earlyShare is for answers that it was too early to give. They are few, and someone is waiting for them.
	earlyShare = 10
	// freshFor is how long an answer may be given to pods that came after it.
	freshFor = 5 * time.Second
)

// due returns the groups to analyse: those with no answer first, the larger first, and then the stalest.
func (c *Controller) due() []*group {
	groups := lo.Values(c.groups)
	cost := lo.SumBy(groups, func(g *group) time.Duration { return g.cost })
	earlyCost := lo.SumBy(groups, func(g *group) time.Duration { return lo.Ternary(g.answer.TooEarly, g.cost, 0) })
	groups = lo.Filter(groups, func(g *group, _ int) bool {
		interval := max(lo.Ternary(g.answer.Stuck(), refreshInterval, recheckInterval), refreshShare*cost)
		if g.answer.TooEarly {
			interval = min(earlyShare*earlyCost, 2*recheckInterval)
		}
		return g.urgent() || c.Clock.Since(g.analysedAt) >= interval
	})
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Or(a.analysedAt.Compare(b.analysedAt), len(b.pods)-len(a.pods)) })
	return groups
}

// noticeEdits marks every answer as stale if a pool or a class has changed in a way that scheduling can see.
func (c *Controller) noticeEdits(ctx context.Context) error {
	if len(c.groups) == 0 {
		return nil
	}
	var (
		pools   karpv1.NodePoolList
		classes awsv1.EC2NodeClassList
	)
	if err := errors.Join(c.Pods.List(ctx, &pools, client.UnsafeDisableDeepCopy), c.Pods.List(ctx, &classes, client.UnsafeDisableDeepCopy)); err != nil {
		return fmt.Errorf("listing NodePools and EC2NodeClasses: %w", err)
	}
	// A pool's status changes with each node, and a class's lists its subnets by their free addresses.
	readiness := func(conditions []status.Condition) []metav1.ConditionStatus {
		return lo.Map(conditions, func(c status.Condition, _ int) metav1.ConditionStatus { return c.Status })
	}
	versions := map[types.UID]string{}
	for _, pool := range lo.ToSlicePtr(pools.Items) {
		versions[pool.UID] = fmt.Sprint(pool.Generation, readiness(pool.Status.Conditions))
	}
	for _, class := range lo.ToSlicePtr(classes.Items) {
		versions[class.UID] = fmt.Sprint(class.Generation, readiness(class.Status.Conditions), zones.OfClass(class), len(class.Status.AMIs))
	}
	if !maps.Equal(versions, c.versions) {
		for _, g := range c.groups {
			g.stale = true
		}
	}
	c.versions = versions
	return nil
}
