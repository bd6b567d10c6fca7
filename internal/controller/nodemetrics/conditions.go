package nodemetrics

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// conditionWorkers is upstream's number.
const conditionWorkers = 10

// Conditions replaces one of upstream's controllers of the metrics and events about status conditions, under its
// name. Those handle every change at once, and so does this. They also come back to each object every ten seconds, only
// to advance the gauges of how long it has been as it is.
type Conditions struct {
	upstream reconcile.Reconciler
	name     string
	kind     client.Object
}

// OfNodes paces upstream's controller for Nodes.
func OfNodes(upstream reconcile.Reconciler) Conditions {
	return Conditions{upstream, "operatorpkg.node.status", &corev1.Node{}}
}

// OfClaims paces upstream's controller for NodeClaims.
func OfClaims(upstream reconcile.Reconciler) Conditions {
	return Conditions{upstream, "operatorpkg.nodeclaim.status", &karpv1.NodeClaim{}}
}

// Register adds the controller to the manager.
func (c Conditions) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.name).For(c.kind).
		WithOptions(controller.Options{MaxConcurrentReconciles: conditionWorkers}).Complete(c)
}

// Reconcile puts off the next visit, if upstream asks for one.
func (c Conditions) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	result, err := c.upstream.Reconcile(ctx, request)
	if result.RequeueAfter > 0 {
		result.RequeueAfter = max(result.RequeueAfter, longestRest)
	}
	return result, err
}
