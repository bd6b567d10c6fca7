package templatesync

import (
	"context"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

const (
	// cordonRetry is how often a node that we have cordoned is looked at.
	cordonRetry = time.Second
	// cordonLimit ends a cordon whose DaemonSet makes no pod, as when a quota refuses it.
	cordonLimit = 2 * time.Minute
	// cordonShare is the part of a pool that may be cordoned at once. The rest takes the new pods meanwhile.
	cordonShare = 4
)

// cordons knows the claims whose nodes we have cordoned, and their pools.
type cordons struct {
	mu    sync.Mutex
	pools map[string]string
}

func (c *cordons) take(claim string, pool *karpv1.NodePool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pools, claim)
	taken := lo.Count(lo.Values(c.pools), pool.Name)
	if taken > 0 && int64(taken) >= lo.FromPtr(pool.Status.Nodes)/cordonShare {
		return false
	}
	c.pools[claim] = pool.Name
	return true
}

func (c *cordons) release(claim string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pools, claim)
}

// keepRoom prepares a write that attracts DaemonSets, and tells whether it may be made now. A pod that is bound between
// our check and theirs would take their room, and they would preempt at once, with no time to undo anything. So the node
// is cordoned first, and judged again when the bindings that were under way have shown up.
func (c *Controller) keepRoom(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, node *corev1.Node, attracted []client.ObjectKey) (bool, error) {
	if len(attracted) == 0 {
		return true, nil
	}
	if subject.Node.Spec.Unschedulable {
		return !nodetemplate.Cordoned(subject.Node) || c.clock.Since(remembered.cordoned) >= bindingTime, nil
	}
	if !c.cordons.take(subject.Claim.Name, subject.Pool) {
		return false, nil
	}
	// A write that a webhook refuses is tried again and again, and must not keep the node cordoned.
	err := c.patch(ctx, remembered, subject.Node, node.DeepCopy(), client.DryRunAll)
	cordoned := nodetemplate.Cordon(subject.Node, attracted)
	if err == nil {
		err = c.patch(ctx, remembered, subject.Node, cordoned)
	}
	if err != nil {
		c.cordons.release(subject.Claim.Name)
		return false, err
	}
	subject.Node, remembered.cordoned = cordoned, c.clock.Now()
	return false, nil
}

// uncordon lifts our cordon once the DaemonSets have their pods, or the write was given up, and returns how soon to look
// again. The write has had its turn if the cordon was old enough when this reconcile began.
func (c *Controller) uncordon(ctx context.Context, subject nodetemplate.Subject, remembered *memory, began time.Time) (time.Duration, error) {
	if !nodetemplate.Cordoned(subject.Node) {
		return 0, nil
	}
	subject, err := fetch.WithPods(ctx, c.kubeClient, subject)
	if err != nil {
		return 0, err
	}
	if age := began.Sub(remembered.cordoned); age < bindingTime || age < cordonLimit && nodetemplate.KeepsRoom(subject) {
		return cordonRetry, nil
	}
	if err := c.awaitTurn(ctx); err != nil {
		return 0, err
	}
	return 0, c.patch(ctx, remembered, subject.Node, nodetemplate.Uncordon(subject.Node))
}
