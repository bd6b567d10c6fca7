package check

import (
	"context"
	"slices"

	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// OptInController stands in for [Controller] where that is off, for the findings of [check.OptIns] alone: a pool's
// owner would otherwise count on a feature that does nothing.
type OptInController struct{ recorder events.Recorder }

// NewOptInController returns the controller.
func NewOptInController(recorder events.Recorder) *OptInController { return &OptInController{recorder} }

// Name is the controller's name in logs and metrics.
func (*OptInController) Name() string { return "plumbline.check.optins" }

// Register adds the controller to the manager.
func (c *OptInController) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named(c.Name()).
		For(&karpv1.NodePool{}, builder.WithPredicates(apis.AnnotationsEdited)).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile checks one pool.
func (c *OptInController) Reconcile(_ context.Context, pool *karpv1.NodePool) (result reconcile.Result, _ error) {
	if apis.OtherProvider(pool) != "" || slices.Contains(check.Ignored(pool.Annotations), string(check.Annotation)) {
		return result, nil
	}
	for _, finding := range check.OptIns(pool) {
		c.recorder.Publish(problemEvent(pool, finding))
		result.RequeueAfter = recheckInterval
	}
	return result, nil
}
