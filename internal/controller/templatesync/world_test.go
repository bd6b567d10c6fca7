package templatesync

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	"sigs.k8s.io/controller-runtime/pkg/source"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	claimdisruption "sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/state/cost"

	"github.com/plumbline/plumbline/internal/controller/intercept/driftshield"
	"github.com/plumbline/plumbline/internal/controller/intercept/interlock"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/upstream"
)

// world is a cluster in memory. Karpenter's provisioner, drift check, disruption controller and queue are upstream's
// own, and take turns on one clock with the stand-ins for Kubernetes in kubernetes_test.go.
type world struct {
	ctx    context.Context
	random *rand.Rand
	clock  *clocktesting.FakeClock
	api    client.WithWatch
	// ours is false for the official controller.
	ours   bool
	passes func() context.Context
	// The hooks are the moments within one controller's turn at which others can act.
	duringValidation, beforeDisruption func()
	beforeNodeWrite                    func(*corev1.Node)

	state       *state.Cluster
	provisioner *provisioning.Provisioner
	queue       *disruption.Queue
	disruption  *disruption.Controller
	drift       reconcile.Reconciler
	sync        *Controller

	kubernetes
}

func newWorld(ctx context.Context, seed uint64, ours bool, passes func() context.Context) *world {
	w := &world{ours: ours, passes: passes, random: rand.New(rand.NewPCG(seed, 1)), clock: clocktesting.NewFakeClock(time.Now().Truncate(time.Second))}
	w.ctx, w.kubernetes = ctx, kubernetes{names: new(atomic.Int32), due: map[string]time.Time{}, preempted: map[string]bool{}}
	w.api = newStore(func(object client.Object) {
		if claim, isClaim := object.(*karpv1.NodeClaim); isClaim {
			claim.Name, claim.Finalizers = w.name("node"), []string{karpv1.TerminationFinalizer}
		}
		object.SetUID(types.UID(fmt.Sprintf("%T %s", object, object.GetName())))
		object.SetCreationTimestamp(metav1.NewTime(w.clock.Now()))
	})
	return w
}

// karpenterContext has the settings that upstream reads, and no log.
func karpenterContext(ctx context.Context) context.Context {
	return options.ToContext(log.IntoContext(ctx, logr.Discard()), &options.Options{
		BatchMaxDuration: 10 * time.Second, CPURequests: 1000, IgnoreDRARequests: true,
		PreferencePolicy: options.PreferencePolicyRespect, MinValuesPolicy: options.MinValuesPolicyStrict,
	})
}

// reconcileContexts returns a source of contexts that each have a reconcile ID, which only a running controller can give.
func reconcileContexts(ctx context.Context) func() context.Context {
	contexts := make(chan context.Context)
	endless := lo.Must(controller.NewUnmanaged("passes", controller.Options{
		SkipNameValidation: new(true), Logger: logr.Discard(),
		Reconciler: reconcile.Func(func(pass context.Context, _ reconcile.Request) (reconcile.Result, error) {
			select {
			case contexts <- pass:
			case <-ctx.Done():
			}
			return reconcile.Result{RequeueAfter: time.Nanosecond}, nil
		}),
	}))
	lo.Must0(endless.Watch(source.Func(func(_ context.Context, queue workqueue.TypedRateLimitingInterface[reconcile.Request]) error {
		queue.Add(reconcile.Request{})
		return nil
	})))
	go func() { lo.Must0(endless.Start(ctx)) }()
	return func() context.Context { return <-contexts }
}

// restart starts the controller with nothing in memory.
func (w *world) restart() {
	kube, claims, lock := client.Client(w.api), client.Client(w.api), interlock.New(w.clock)
	w.state = state.NewCluster(w.clock, kube, cloud{})
	if w.ours {
		kube, claims = lock.Decorate(kube), driftshield.Client(claims)
		w.sync = NewController(w.clock, beforeNodePatch{w.api, w.beforeNodeWrite}, cloud{}, w, w.state, lock)
	}
	// Karpenter taints nodes side by side.
	var oneAtATime sync.Mutex
	kube = beforeNodePatch{kube, func(*corev1.Node) {
		oneAtATime.Lock()
		defer oneAtATime.Unlock()
		w.beforeDisruption()
	}}
	w.provisioner = provisioning.NewProvisioner(kube, w, cloud{}, w.state, w.clock, nil, nil)
	w.queue = disruption.NewQueue(kube, w, w.state, w.clock, w.provisioner)
	methods := upstream.DisruptionMethods(w.ctx, validationClock{w.clock, w}, w.state, kube, w.provisioner, cloud{}, w, w.queue)
	w.disruption = upstream.NewDisruptionController(w.ctx, w.clock, w.state, kube, w.provisioner, cloud{}, w, w.queue, cost.NewClusterCost(w.ctx, cloud{}, kube), methods)
	w.drift = reconcile.AsReconciler(claims, claimdisruption.NewController(w.clock, w.api, cloud{}))
}

func (*world) Publish(...events.Event) {}

type beforeNodePatch struct {
	client.Client
	hook func(*corev1.Node)
}

func (c beforeNodePatch) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	if node, isNode := object.(*corev1.Node); isNode {
		c.hook(node)
	}
	return c.Client.Patch(ctx, object, patch, options...)
}

// validationClock lets the rest of the world go on while a consolidation waits to be validated.
type validationClock struct {
	*clocktesting.FakeClock
	world *world
}

func (c validationClock) After(time.Duration) <-chan time.Time {
	c.world.duringValidation()
	c.world.inform()
	return time.After(0)
}

// cloud has two instance types, which hold two and four pods of one CPU.
type cloud struct{ templatetest.Cloud }

func (cloud) RepairPolicies() []cloudprovider.RepairPolicy { return nil }

func (cloud) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return lo.Map([]int{2, 4}, func(cpus, _ int) *cloudprovider.InstanceType {
		name, offered := fmt.Sprint("cpu", cpus), map[string]string{corev1.LabelTopologyZone: "a", karpv1.CapacityTypeLabelKey: karpv1.CapacityTypeOnDemand}
		return &cloudprovider.InstanceType{
			Name: name, Capacity: templatetest.Resources(fmt.Sprint("cpu=", cpus), "pods=10"), Overhead: &cloudprovider.InstanceTypeOverhead{},
			Requirements: scheduling.NewLabelRequirements(lo.Assign(offered, map[string]string{corev1.LabelInstanceTypeStable: name})),
			Offerings:    cloudprovider.Offerings{{Available: true, Price: float64(cpus), Requirements: scheduling.NewLabelRequirements(offered)}},
		}
	}), nil
}

// inform does the work of upstream's informers.
func (w *world) inform() {
	for _, claim := range w.claims() {
		w.state.UpdateNodeClaim(claim)
	}
	for _, node := range w.nodes() {
		lo.Must0(w.state.UpdateNode(w.ctx, node))
	}
	for _, set := range lo.ToSlicePtr(listAll(w, &appsv1.DaemonSetList{}).Items) {
		lo.Must0(w.state.UpdateDaemonSet(w.ctx, set))
	}
}

func (w *world) provision() {
	if !lo.SomeBy(w.pods(), func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" }) && !lo.SomeBy(w.nodes(), leaving) {
		return
	}
	w.inform()
	results := lo.Must(w.provisioner.Schedule(w.ctx))
	for _, claim := range results.NewNodeClaims {
		lo.Must(w.provisioner.Create(w.ctx, claim))
	}
	w.launch()
}

func (w *world) disrupt() {
	w.inform()
	lo.Must(w.disruption.Reconcile(w.passes()))
	w.launch()
}

func (w *world) runQueue() {
	for _, command := range w.queue.GetCommands() {
		lo.Must(w.queue.Reconcile(w.ctx, command.Candidates[0].NodeClaim))
	}
}

func (w *world) checkDrift() { w.reconcileClaims(w.drift) }

func (w *world) syncTemplates() {
	if w.ours {
		w.reconcileClaims(w.sync)
	}
}

func (w *world) reconcileClaims(reconciler reconcile.Reconciler) {
	for _, claim := range w.claims() {
		lo.Must(reconciler.Reconcile(w.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(claim)}))
	}
}
