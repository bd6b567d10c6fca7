// Package retry starts a scheduling round soon after a capacity error. Upstream leaves the pods for up to ten seconds.
package retry

import (
	"context"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

const (
	// stockRetry is how often upstream looks at a pending pod again. A lasting shortage earns one extra round in that
	// time, after the first few.
	stockRetry = 10 * time.Second
	retryBurst = 3
	syncPoll   = 100 * time.Millisecond
)

// A Signal tells the controller of a capacity error.
type Signal chan struct{}

// NewSignal returns a Signal that has not been raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never waits for the controller.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// State is implemented by [Karpenter].
type State interface {
	Synced(context.Context) bool
	RoundIsDue(context.Context) bool
}

// Controller waits for capacity errors on the leader.
type Controller struct {
	refused Signal
	state   State
	trigger func()
	limiter *rate.Limiter
}

// NewController takes a function that starts a scheduling round.
func NewController(refused Signal, state State, trigger func()) *Controller {
	return &Controller{refused, state, trigger, rate.NewLimiter(rate.Every(stockRetry), retryBurst)}
}

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		c.run(ctx)
		return nil
	}))
}

func (c *Controller) run(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-c.refused:
			fallback.Try(ctx, fallback.Retry, func() { c.retry(ctx) })
		}
	}
}

func (c *Controller) retry(ctx context.Context) {
	// The provisioner drops a trigger while any claim has no instance, as the refused one has not until it is gone.
	err := wait.PollUntilContextTimeout(ctx, syncPoll, stockRetry, false, func(ctx context.Context) (bool, error) { return c.state.Synced(ctx), nil })
	if err != nil {
		return
	}
	select {
	case <-c.refused: // The same round serves those refused meanwhile.
	default:
	}
	if c.state.RoundIsDue(ctx) && c.limiter.Allow() {
		c.trigger()
	}
}
