package rollout

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A world is a fleet, and once it is open, Karpenter's state of it and its methods, wrapped. Simulations see the fleet as
// it was opened. The rolls read and write a fake API server.
type world struct {
	*WithT
	*fleettest.Fleet
	*Rolls
	ctx       context.Context
	clock     *clocktesting.FakeClock
	pool      *karpv1.NodePool
	methods   []disruption.Method
	published []events.Event
	// refuse makes the rolls' calls fail, and calls counts them.
	refuse func(verb string, object any) bool
	calls  int
	// exit is what the rolls would do when told to stop.
	exit func()
}

func newWorld(t testing.TB) *world {
	w := &world{WithT: NewWithT(t), Fleet: fleettest.New(fleettest.Catalog()), ctx: instancetypes.WithDefaults(t.Context()), clock: clocktesting.NewFakeClock(time.Now())}
	w.pool = w.Pool("main")
	w.pool.Annotations[apis.RolloutAnnotation] = string(apis.Careful)
	w.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(awsv1.LabelInstanceFamily, "m5")
	return w
}

// node adds an m5.xlarge with pods of one CPU, of which it can hold three.
func (w *world) node(pool *karpv1.NodePool, name string, pods int) fleettest.Machine {
	machine := w.Node(pool, name, "m5.xlarge", fleettest.Zones[0])
	for i := range pods {
		pod := w.Pod(machine, fmt.Sprint(name, "-", i), "cpu=1")
		pod.Labels["app"], pod.OwnerReferences = "web", []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "web", Controller: new(true)}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	}
	return machine
}

// old adds drifted nodes to the pool.
func (w *world) old(pods int, names ...string) {
	for _, name := range names {
		w.node(w.pool, name, pods).Drift("AMIDrift")
	}
}

func (w *world) Publish(published ...events.Event) { w.published = append(w.published, published...) }

type shop struct {
	cloudprovider.CloudProvider
	types []*cloudprovider.InstanceType
}

func (s shop) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return s.types, nil
}

func (shop) GetSupportedNodeClasses() []status.Object { return []status.Object{&awsv1.EC2NodeClass{}} }

func (w *world) call(verb string, object any, do func() error) error {
	if w.calls++; w.refuse != nil && w.refuse(verb, object) {
		return errors.New("refused")
	}
	return do()
}

func (w *world) open() *world {
	return w.simulated(fake.NewClientBuilder().WithStatusSubresource(&karpv1.NodeClaim{}).
		WithObjects(lo.Map(w.Objects, func(o client.Object, _ int) client.Object { return o.DeepCopyObject().(client.Object) })...).
		WithIndex(&corev1.Pod{}, ownerIndex, ownerKeys).
		WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).
		WithInterceptorFuncs(interceptor.Funcs{
			Get: func(ctx context.Context, c client.WithWatch, key client.ObjectKey, o client.Object, opts ...client.GetOption) error {
				return w.call("get", o, func() error { return c.Get(ctx, key, o, opts...) })
			},
			List: func(ctx context.Context, c client.WithWatch, l client.ObjectList, opts ...client.ListOption) error {
				return w.call("list", l, func() error { return c.List(ctx, l, opts...) })
			},
			Patch: func(ctx context.Context, c client.WithWatch, o client.Object, p client.Patch, opts ...client.PatchOption) error {
				return w.call("patch", o, func() error { return c.Patch(ctx, o, p, opts...) })
			},
		}).Build())
}

func (w *world) simulated(api client.Client) *world {
	view := snapshot.Of(w.Objects...)
	types := lo.Filter(lo.Must(fleettest.Catalog().InstanceTypes(w.ctx, w.Class)), func(it *cloudprovider.InstanceType, _ int) bool {
		return it.Requirements.Get(awsv1.LabelInstanceFamily).Has("m5")
	})
	from := Sources{Client: api, Live: api, StartRound: func(ctx context.Context) context.Context { return ctx }, BeforeExit: func(work func()) { w.exit = work }}
	from.Clock, from.Kube, from.Cluster, from.Provider, from.Recorder = w.clock, view, lo.Must(view.State(w.ctx)), shop{types: types}, w
	from.Provisioner = provisioning.NewProvisioner(view, w, from.Provider, from.Cluster, w.clock, nil, nil)
	from.Queue = disruption.NewQueue(view, w, from.Cluster, w.clock, from.Provisioner)
	w.Rolls = NewRolls(from)
	w.indexed = true
	w.methods = lo.Must(w.Wrap(upstream.DisruptionMethods(w.ctx, w.clock, from.Cluster, view, from.Provisioner, from.Provider, w, from.Queue)))
	return w
}

func (w *world) reconcile() error {
	_, err := NewController(w.Rolls).Reconcile(w.ctx, reconcile.Request{NamespacedName: client.ObjectKeyFromObject(w.pool)})
	return err
}

func (w *world) stored() *karpv1.NodePool {
	pool := new(karpv1.NodePool)
	lo.Must0(w.Client.Get(w.ctx, client.ObjectKeyFromObject(w.pool), pool))
	return pool
}

func (w *world) editPool(edit func(*karpv1.NodePool)) {
	pool := w.stored()
	edit(pool)
	lo.Must0(w.Client.Update(w.ctx, pool))
}

// started begins the roll, and then edits its record.
func (w *world) started(edit func(*rollout.Record)) *world {
	lo.Must0(w.reconcile())
	w.clock.Step(2 * time.Minute)
	w.editPool(func(pool *karpv1.NodePool) {
		record := rollout.RecordOf(pool)
		edit(record)
		pool.Annotations[apis.RolloutRecordAnnotation] = record.String()
	})
	return w
}

func unproven(*rollout.Record) {}
func proven(r *rollout.Record) { r.Proven = true }

func (w *world) candidates(method disruption.Method) []*disruption.Candidate {
	return lo.Must(disruption.GetCandidates(w.ctx, w.Cluster, w.Kube, w, w.clock, w.Provider, method.ShouldDisrupt, method.Class(), w.Queue))
}

// pass runs the methods of drift, and returns the first one's commands.
func (w *world) pass() []disruption.Command {
	for _, method := range w.methods {
		if method.Reason() == karpv1.DisruptionReasonDrifted {
			budgets := lo.Must(disruption.BuildDisruptionBudgetMapping(w.ctx, w.Cluster, w.clock, w.Kube, w.Provider, w, method.Reason()))
			if commands := lo.Must(method.ComputeCommands(w.ctx, budgets, w.candidates(method)...)); len(commands) > 0 {
				return commands
			}
		}
	}
	return nil
}

// describe gives, for each node that goes, where its pods go: to a node, or to a new one with so many of them.
func describe(commands []disruption.Command) map[string][]string {
	return lo.SliceToMap(commands, func(c disruption.Command) (string, []string) {
		places := []string{}
		for _, node := range c.Results.ExistingNodes {
			places = append(places, lo.Map(node.Pods, func(*corev1.Pod, int) string { return node.Name() })...)
		}
		for _, replacement := range c.Replacements {
			places = append(places, fmt.Sprintf("new %s for %d", replacement.NodePoolName, len(replacement.Pods)))
		}
		return c.Candidates[0].Name(), places
	})
}

func (w *world) tainted() []string {
	var nodes corev1.NodeList
	lo.Must0(w.Client.List(w.ctx, &nodes))
	return lo.FilterMap(nodes.Items, func(node corev1.Node, _ int) (string, bool) { return node.Name, apis.HasDriftedTaint(&node) })
}
