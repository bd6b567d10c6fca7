package templatesync

import (
	"context"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
)

// ModeController reports a mistyped mode on the pool, whether or not it has nodes.
type ModeController struct {
	recorder events.Recorder
}

// NewModeController returns the controller.
func NewModeController(recorder events.Recorder) *ModeController {
	return &ModeController{recorder: recorder}
}

// Name is the controller's name in logs and metrics.
func (*ModeController) Name() string {
	return "nodepool.templatesync"
}

// Register adds the controller to the manager.
func (c *ModeController) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).
		Named(c.Name()).
		For(&karpv1.NodePool{}, builder.WithPredicates(predicate.AnnotationChangedPredicate{})).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile checks the pool's annotation.
func (c *ModeController) Reconcile(_ context.Context, pool *karpv1.NodePool) (reconcile.Result, error) {
	var result reconcile.Result
	if _, problem := apis.SyncModeOf(pool); problem != nil && apis.OtherProvider(pool) == "" {
		c.recorder.Publish(problemEvent(pool, "The "+problem.Error()+"."))
		result.RequeueAfter = reminderInterval
	}
	return result, nil
}
