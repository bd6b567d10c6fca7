package rollout

import (
	"context"

	"github.com/awslabs/operatorpkg/singleton"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
)

// Loop stands in for upstream's disruption controller, under its name. That sleeps for ten seconds after a pass that
// finds nothing, which would leave a freed share of a budget unused for about as long as a drain takes. So a roll wakes it.
type Loop struct {
	*disruption.Controller
	wakes <-chan event.TypedGenericEvent[reconcile.Request]
}

// Waking returns the controller that the rolls can wake.
func (c *Controller) Waking(upstream *disruption.Controller) Loop {
	return Loop{upstream, c.rolls.wakes}
}

// Register adds the controller to the manager. A singleton's one request is the empty one.
func (l Loop) Register(_ context.Context, m manager.Manager) error {
	same := handler.TypedEnqueueRequestsFromMapFunc(func(_ context.Context, request reconcile.Request) []reconcile.Request {
		return []reconcile.Request{request}
	})
	return builder.ControllerManagedBy(m).Named(l.Name()).
		WatchesRawSource(singleton.Source()).WatchesRawSource(source.Channel(l.wakes, same)).
		Complete(singleton.AsReconciler(l.Controller))
}

// wake asks for a pass, unless one is asked for already.
func (r *Rolls) wake() {
	select {
	case r.wakes <- event.TypedGenericEvent[reconcile.Request]{}:
	default:
	}
}
