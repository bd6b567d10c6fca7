package templatesync

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

const (
	// arrivalRetry is how often a write that waits for a pod is tried again. It is less than a nomination lasts.
	arrivalRetry = 5 * time.Second
	// nominationTime is how long Karpenter is given to nominate a node for a pod, even after a restart or in a slow round.
	// A node that it has not nominated for that long is not counted on, so a pod that is stuck holds nothing back.
	nominationTime = time.Minute
	// patience is how long an edit waits on a node that is counted on. Then the node is left to drift.
	patience = 10 * time.Minute
	// arrivalsMaxAge lets the nodes of a pool share one reading of the cluster.
	arrivalsMaxAge = time.Second
)

// Nominations is Karpenter's cluster state, which knows the nodes that it has lately chosen for pods.
type Nominations interface {
	IsNodeNominated(providerID string) bool
}

// wait is the time that one write has spent waiting for pods.
type wait struct {
	began, countedOn, lastLook time.Time
}

func (m *memory) waitOf(why purpose) *wait {
	if why == byRepair {
		return &m.repairWait
	}
	return &m.editWait
}

// await returns the pod for which a write must wait, if there is one.
func (c *Controller) await(ctx context.Context, subject nodetemplate.Subject, write nodetemplate.Write, waited *wait) (*nodetemplate.Awaited, error) {
	if !write.AffectsScheduling() {
		return nil, nil
	}
	arrivals, err := c.arrivals(ctx)
	if err != nil {
		return nil, err
	}
	awaited, now := write.Await(subject, arrivals), c.clock.Now()
	if awaited == nil {
		*waited = wait{}
		return nil, nil
	}
	// After a gap, this is another write, or a nomination may have come and gone.
	if now.Sub(waited.lastLook) > 4*arrivalRetry {
		*waited = wait{began: now, countedOn: now}
	}
	waited.lastLook = now
	if awaited.Certain || c.nominations.IsNodeNominated(subject.Node.Spec.ProviderID) {
		waited.countedOn = now
	}
	if now.Sub(waited.countedOn) >= nominationTime {
		return nil, nil
	}
	return awaited, nil
}

// traffic is the pods that need a node, anywhere in the cluster.
type traffic struct {
	mu       sync.Mutex
	read     time.Time
	pass     types.UID
	arrivals []nodetemplate.Arrival
}

// arrivals returns a list that must not be changed.
func (c *Controller) arrivals(ctx context.Context) ([]nodetemplate.Arrival, error) {
	t := &c.traffic
	t.mu.Lock()
	defer t.mu.Unlock()
	now, pass := c.clock.Now(), c.interlock.Pass()
	if now.Sub(t.read) < arrivalsMaxAge && pass == t.pass {
		return t.arrivals, nil
	}
	arrivals, err := fetch.Arrivals(ctx, c.kubeClient)
	if err != nil {
		return nil, err
	}
	t.read, t.pass, t.arrivals = now, pass, append(arrivals, c.interlock.Displaced()...)
	return t.arrivals, nil
}

// podDeleted remembers a pod that was drained from its node. A StatefulSet makes the successor only once it is gone.
func (c *Controller) podDeleted(ctx context.Context, pod *corev1.Pod) {
	node := &corev1.Node{}
	gone := c.kubeClient.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node, client.UnsafeDisableDeepCopy) != nil
	if pod.Spec.NodeName == "" || !gone && !nodetemplate.Draining(node) {
		return
	}
	arrivals, err := fetch.AsArrivals(ctx, c.kubeClient, *pod)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed remembering an evicted pod", "Pod", client.ObjectKeyFromObject(pod))
	}
	c.interlock.Displace(arrivals)
}
