package rollout

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

const (
	// A roll is looked at this often while it has work under way, and otherwise while it waits. Pods are not watched.
	busyPeriod, idlePeriod = 3 * time.Second, 10 * time.Second
	// gatherTime makes one reconcile of a burst of events.
	gatherTime = time.Second
)

// Controller keeps each roll's record, taints, events and gauges up to date between Karpenter's passes.
type Controller struct{ rolls *Rolls }

// NewController returns the controller.
func NewController(rolls *Rolls) *Controller { return &Controller{rolls} }

// Name is the controller's name in logs and metrics.
func (*Controller) Name() string { return "plumbline.rollout" }

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	retries := workqueue.NewTypedItemExponentialFailureRateLimiter[reconcile.Request](time.Second, idlePeriod)
	return builder.ControllerManagedBy(m).Named(c.Name()).
		WithOptions(controller.Options{MaxConcurrentReconciles: 4, RateLimiter: retries}).
		Watches(&karpv1.NodePool{}, enqueue(c.concernedPool)).
		Watches(&karpv1.NodeClaim{}, enqueue(c.concernedPool)).
		Watches(&corev1.Node{}, enqueue(c.concernedPool)).
		Complete(c)
}

// concernedPool returns "" for nearly every object of a pool that has not opted in.
func (c *Controller) concernedPool(ctx context.Context, object client.Object) string {
	name := object.GetLabels()[karpv1.NodePoolLabelKey]
	switch object := object.(type) {
	case *karpv1.NodePool:
		if involved(object) {
			return object.Name
		}
	case *karpv1.NodeClaim:
		var pool karpv1.NodePool
		if rollout.Outdated(object) && c.rolls.Client.Get(ctx, client.ObjectKey{Name: name}, &pool, client.UnsafeDisableDeepCopy) == nil && involved(&pool) {
			return name
		}
	case *corev1.Node:
		if apis.HasDriftedTaint(object) {
			return name
		}
	}
	return ""
}

func involved(pool *karpv1.NodePool) bool {
	_, asks := pool.Annotations[apis.RolloutAnnotation]
	_, recorded := pool.Annotations[apis.RolloutRecordAnnotation]
	return (asks || recorded) && apis.ClassName(pool) != ""
}

// enqueue asks for the pool that an object concerns, or did before the event.
func enqueue(poolOf func(context.Context, client.Object) string) handler.EventHandler {
	type queue = workqueue.TypedRateLimitingInterface[reconcile.Request]
	add := func(ctx context.Context, q queue, objects ...client.Object) {
		for _, object := range objects {
			if name := poolOf(ctx, object); name != "" {
				q.AddAfter(reconcile.Request{NamespacedName: client.ObjectKey{Name: name}}, gatherTime)
				return
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, q queue) { add(ctx, q, e.Object) },
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, q queue) { add(ctx, q, e.ObjectNew, e.ObjectOld) },
		DeleteFunc: func(ctx context.Context, e event.DeleteEvent, q queue) { add(ctx, q, e.Object) },
	}
}

// Reconcile advances one pool's roll.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	defer c.rolls.lock(request.Name)()
	current, err := c.rolls.advance(ctx, request.Name)
	if apierrors.IsNotFound(err) {
		forgetGauges(request.Name)
		return reconcile.Result{}, c.rolls.setTaints(ctx, c.rolls.Client, request.Name, untainted)
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := c.rolls.syncTaints(ctx, current); err != nil || current.record == nil {
		return reconcile.Result{}, err
	}
	record, age := current.record, current.facts.Now.Sub(current.record.Started)
	if current.freed || age >= rollout.SettleTime && age < rollout.SettleTime+busyPeriod {
		c.rolls.wake()
	}
	starting := slices.ContainsFunc(record.Workloads, func(w rollout.Workload) bool { return w.State == rollout.Starting })
	switch {
	case age < rollout.SettleTime:
		return reconcile.Result{RequeueAfter: rollout.SettleTime - age}, nil
	case starting || record.Moving(current.facts.Now):
		return reconcile.Result{RequeueAfter: busyPeriod}, nil
	}
	return reconcile.Result{RequeueAfter: idlePeriod}, nil
}
