// Package templatesync keeps registered nodes in step with their NodePool's template.
// The decisions are those of package nodetemplate; this one fetches, writes, and tells the operator.
package templatesync

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/controller/intercept/interlock"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

const (
	// Half of Karpenter's default client rate, so that a large edit leaves room for launches.
	writesPerSecond = 100
	workers         = 10
	conflictRetry   = 250 * time.Millisecond
	// harmRetry is how often a change that would cost a pod is judged again. Pods and DaemonSets do not wake a claim.
	harmRetry = 15 * time.Second
)

// Controller reconciles a NodeClaim and its Node.
type Controller struct {
	clock         clock.PassiveClock
	kubeClient    client.Client
	cloudProvider cloudprovider.CloudProvider
	recorder      events.Recorder
	nominations   Nominations
	interlock     *interlock.Interlock
	writes        *rate.Limiter
	traffic       traffic
	cordons       cordons
	// memories holds a *memory by claim name. Each is used by one reconcile at a time.
	memories sync.Map
}

// memory is about the last few minutes. Nothing that an edit needs in order to finish is kept here.
type memory struct {
	// overwritten is, for the claim and the node, the last version that we replaced.
	overwritten map[string]string
	disputes    disputes
	// relabelled are the writes that await their second look, oldest first.
	relabelled []relabelling
	// editWait and repairWait are kept apart, because one kind of write can wait for a pod while the other is made.
	editWait, repairWait wait
	// cordoned is when we cordoned the node, or found our cordon after a restart.
	cordoned time.Time
}

// NewController returns the controller. It must run together with the drift shield, package driftshield,
// and Karpenter's disruption controller must have the interlock's client.
func NewController(clk clock.PassiveClock, kubeClient client.Client, cloudProvider cloudprovider.CloudProvider, recorder events.Recorder,
	nominations Nominations, lock *interlock.Interlock) *Controller {
	return &Controller{
		clock:         clk,
		kubeClient:    kubeClient,
		cloudProvider: cloudProvider,
		recorder:      recorder,
		writes:        rate.NewLimiter(writesPerSecond, writesPerSecond),
		nominations:   nominations,
		interlock:     lock,
		cordons:       cordons{pools: map[string]string{}},
	}
}

// Name is the controller's name in logs and metrics.
func (*Controller) Name() string {
	return "nodeclaim.templatesync"
}

// Register adds the controller and its gauges to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	if err := metrics.Registry.Register(&gauges{reader: c.kubeClient, elected: m.Elected()}); err != nil {
		return fmt.Errorf("registering the gauges of %s: %w", c.Name(), err)
	}
	return builder.ControllerManagedBy(m).
		Named(c.Name()).
		For(&karpv1.NodeClaim{}, builder.WithPredicates(nodeclaimutils.IsManagedPredicateFuncs(c.cloudProvider))).
		Watches(&corev1.Node{}, nodeclaimutils.NodeEventHandler(c.kubeClient, c.cloudProvider),
			builder.WithPredicates(predicate.Funcs{UpdateFunc: nodeChanged})).
		Watches(&karpv1.NodePool{}, nodeclaimutils.NodePoolEventHandler(c.kubeClient, c.cloudProvider),
			builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, apis.AnnotationsEdited))).
		Watches(&corev1.Pod{}, handler.Funcs{DeleteFunc: func(ctx context.Context, e event.DeleteEvent, _ workqueue.TypedRateLimitingInterface[reconcile.Request]) {
			if pod, isPod := e.Object.(*corev1.Pod); isPod {
				c.podDeleted(ctx, pod)
			}
		}}).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(c)
}

// nodeChanged drops the kubelet's status updates.
func nodeChanged(e event.UpdateEvent) bool {
	before, _ := e.ObjectOld.(*corev1.Node)
	after, _ := e.ObjectNew.(*corev1.Node)
	return !maps.Equal(before.Labels, after.Labels) || !maps.Equal(before.Annotations, after.Annotations) ||
		!equality.Semantic.DeepEqual(before.Spec.Taints, after.Spec.Taints)
}

// Reconcile carries out any edit, then looks for differences.
func (c *Controller) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	wait, err := c.reconcile(injection.WithControllerName(ctx, c.Name()), request.NamespacedName)
	switch {
	case apierrors.IsConflict(err), errors.Is(err, errStaleCache):
		return reconcile.Result{RequeueAfter: conflictRetry}, nil
	case apierrors.IsNotFound(err):
		c.memories.Delete(request.Name)
		c.cordons.release(request.Name)
		return reconcile.Result{}, nil
	}
	return reconcile.Result{RequeueAfter: wait}, err
}

func (c *Controller) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	claim := &karpv1.NodeClaim{}
	if err := c.kubeClient.Get(ctx, key, claim); err != nil {
		return 0, fmt.Errorf("getting the NodeClaim: %w", err)
	}
	subject, err := fetch.Subject(ctx, c.kubeClient, claim)
	// A claim that is still joining is left alone. Its user data is already written, so it will arrive with
	// the old template, and a write now could make Karpenter's own conflict and retry.
	if err != nil || !nodetemplate.Running(claim, subject.Node) {
		c.cordons.release(key.Name)
		return 0, err
	}
	stored, _ := c.memories.LoadOrStore(key.Name, &memory{overwritten: map[string]string{}, disputes: disputes{}, cordoned: c.clock.Now()})
	remembered, _ := stored.(*memory)
	if remembered.stale(claim) || remembered.stale(subject.Node) {
		return 0, errStaleCache
	}
	began := c.clock.Now()
	if !nodetemplate.Cordoned(subject.Node) {
		c.cordons.release(key.Name)
	}
	undoErr := c.spareLatecomers(ctx, &subject, remembered)
	editWait, editErr := c.edit(ctx, &subject, remembered)
	if apierrors.IsConflict(editErr) {
		return 0, editErr
	}
	// An edit that the API server refuses must not stop repairs, or leave the node cordoned.
	repairWait, repairErr := c.repair(ctx, &subject, remembered)
	if apierrors.IsConflict(repairErr) {
		return 0, repairErr
	}
	cordonWait, err := c.uncordon(ctx, subject, remembered, began)
	if err = errors.Join(undoErr, editErr, repairErr, err); err != nil {
		return 0, err
	}
	return lo.Min(lo.Compact([]time.Duration{editWait, repairWait, cordonWait, remembered.nextLook(c.clock.Now())})), nil
}

var errStaleCache = errors.New("the cache has yet to see our last write")

func (m *memory) stale(object client.Object) bool {
	return m.overwritten[string(object.GetUID())] == object.GetResourceVersion()
}
