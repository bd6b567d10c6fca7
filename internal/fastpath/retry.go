package fastpath

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

const (
	// stockRetry is how often upstream looks at a pending pod again. A lasting shortage earns one extra round in that
	// time, after the first few.
	stockRetry = 10 * time.Second
	retryBurst = 3
	syncPoll   = 100 * time.Millisecond
)

// Retries starts a round soon after a capacity error. Upstream leaves the pods to their next periodic look.
type Retries struct {
	cloudprovider.CloudProvider
	refused chan struct{}
}

// RetrySoon decorates a provider, to hear of capacity errors. Register its Controller.
func RetrySoon(inner cloudprovider.CloudProvider) *Retries {
	return &Retries{inner, make(chan struct{}, 1)}
}

// Create never waits for the controller.
func (r *Retries) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	created, err := r.CloudProvider.Create(ctx, claim)
	if cloudprovider.IsInsufficientCapacityError(err) {
		select {
		case r.refused <- struct{}{}:
		default:
		}
	}
	return created, err
}

// RetryController waits for capacity errors on the leader.
type RetryController struct {
	refused <-chan struct{}
	synced  func(context.Context) bool
	trigger func()
	limiter *rate.Limiter
}

// Controller takes the cluster state's Synced, and the provisioner's TriggerReconcile.
func (r *Retries) Controller(synced func(context.Context) bool, trigger func()) *RetryController {
	return &RetryController{r.refused, synced, trigger, rate.NewLimiter(rate.Every(stockRetry), retryBurst)}
}

// Register adds the controller to the manager.
func (c *RetryController) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		c.run(ctx)
		return nil
	}))
}

func (c *RetryController) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.refused:
		}
		// The provisioner drops a trigger while any claim has no instance, as the refused one has not until it is gone.
		err := wait.PollUntilContextTimeout(ctx, syncPoll, stockRetry, false, func(ctx context.Context) (bool, error) { return c.synced(ctx), nil })
		if err != nil {
			continue
		}
		select {
		case <-c.refused: // The same round serves those refused meanwhile.
		default:
		}
		if c.limiter.Allow() {
			c.trigger()
		}
	}
}
