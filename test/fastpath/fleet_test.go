package fastpath

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// A fleet is running nodes and pods in an account. Its objects may be changed until it is opened.
type fleet struct {
	*scenario
	objects []client.Object
}

func newFleet(t testing.TB, seed uint64) *fleet {
	s := &scenario{account: newAccount(t, seed, true), Rand: rand.New(rand.NewPCG(seed, 1))}
	s.ctx = injection.WithControllerName(s.ctx, "disruption")
	return &fleet{scenario: s, objects: []client.Object{s.class}}
}

func ofType[T client.Object](f *fleet) []T {
	return lo.FilterMap(f.objects, func(object client.Object, _ int) (T, bool) { typed, ok := object.(T); return typed, ok })
}

func (f *fleet) add(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.UID, pool.Spec.Disruption.ConsolidateAfter = types.UID(pool.Name), karpv1.MustParseNillableDuration("1m")
	pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	f.objects = append(f.objects, pool)
	return pool
}

// pod adds a pod on a node, or a pending one if that is nil.
func (f *fleet) pod(on *corev1.Node, app string, options ...environment.PodOption) *corev1.Pod {
	template := environment.Pods(app, 1, options...).Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name = environment.Namespace, fmt.Sprint(app, "-", len(f.objects))
	pod.UID, pod.Status.Phase = types.UID(pod.Name), corev1.PodPending
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	if f.objects = append(f.objects, pod); on != nil {
		bind(pod, on)
	}
	return pod
}

func bind(pod *corev1.Pod, node *corev1.Node) {
	pod.Spec.NodeName, pod.Status = node.Name, corev1.PodStatus{Phase: corev1.PodRunning}
}

func (f *fleet) daemons(options ...environment.PodOption) {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: fmt.Sprint("daemons-", len(f.objects))}}
	set.Spec.Template = environment.Pods("daemons", 1, options...).Spec.Template
	f.objects = append(f.objects, set)
}

// controllerOnItsNode returns Karpenter's own pod as the official chart has it, on a full node that is not Karpenter's.
func controllerOnItsNode(zone awssim.Zone) (*corev1.Node, *corev1.Pod) {
	node := &corev1.Node{Spec: corev1.NodeSpec{ProviderID: "aws:///system"}, ObjectMeta: metav1.ObjectMeta{Name: "system", UID: "system", Labels: map[string]string{
		corev1.LabelHostname: "system", environment.ZoneLabel: zone.Name, environment.ZoneIDLabel: zone.ID,
	}}}
	template := environment.Pods("karpenter", 1, asTheController...).Spec.Template
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.UID = environment.Namespace, "karpenter", "karpenter"
	bind(pod, node)
	return node, pod
}

var asTheController = []environment.PodOption{
	environment.OnePerNode(), environment.SpreadBy(environment.ZoneLabel), requiring(term(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpDoesNotExist)),
}

func (f *fleet) controller() {
	node, pod := controllerOnItsNode(f.Zones()[0])
	f.objects = append(f.objects, node, pod)
}

// node adds an on-demand node of a type, in the zone with an index.
func (f *fleet) node(pool *karpv1.NodePool, instanceType string, zone int) *corev1.Node {
	it, _ := lo.Find(lo.Must(f.belowOverlays.GetInstanceTypes(f.ctx, pool)), func(it *cloudprovider.InstanceType) bool { return it.Name == instanceType })
	offering, _ := lo.Find(it.Offerings, func(o *cloudprovider.Offering) bool {
		return o.Zone() == f.Zones()[zone].Name && o.CapacityType() == karpv1.CapacityTypeOnDemand
	})
	return f.launch(scheduler.NewNodeClaimTemplate(pool), it, offering)
}

// launch adds a claim and its node, which have been up for a day and share one map of labels.
func (f *fleet) launch(from *scheduler.NodeClaimTemplate, it *cloudprovider.InstanceType, offering *cloudprovider.Offering) *corev1.Node {
	from.IsStaticNodeClaim = true
	claim, name, born := from.ToNodeClaim(), fmt.Sprint("node-", len(f.objects)), metav1.NewTime(f.clock.Now().Add(-24*time.Hour))
	claim.Name, claim.UID, claim.CreationTimestamp = name, types.UID(name), born
	for _, requirements := range []scheduling.Requirements{it.Requirements, offering.Requirements} {
		for key, requirement := range requirements {
			if requirement.Len() == 1 {
				claim.Labels[key] = requirement.Values()[0]
			}
		}
	}
	maps.Copy(claim.Labels, map[string]string{corev1.LabelHostname: name, karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"})
	claim.Status = karpv1.NodeClaimStatus{NodeName: name, ProviderID: "aws:///" + name, Capacity: it.Capacity, Allocatable: it.Allocatable()}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized, karpv1.ConditionTypeConsolidatable} {
		claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{Type: condition, Reason: condition, Status: metav1.ConditionTrue, LastTransitionTime: born})
	}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: claim.Labels},
		Spec:       corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status:     corev1.NodeStatus{Capacity: it.Capacity, Allocatable: it.Allocatable(), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	f.objects = append(f.objects, claim, node)
	return node
}

// running is Karpenter's state of a fleet, and what it has published.
type running struct {
	proof.Sources
	ctx   context.Context
	queue *disruption.Queue
	// stored is the client beneath the decorators. A test may put another cluster in it.
	stored    *struct{ client.Client }
	published []events.Event
}

func (r *running) Publish(published ...events.Event) { r.published = append(r.published, published...) }

// impatient does not wait for a validation.
type impatient struct{ *clocktesting.FakeClock }

func (impatient) After(time.Duration) <-chan time.Time { return time.After(0) }

func (f *fleet) open() *running {
	r := &running{ctx: f.ctx, stored: &struct{ client.Client }{snapshot.Of(f.objects...)}}
	r.Clock, r.Recorder, r.Provider, r.Kube = impatient{f.clock}, r, f.provider, f.chainOver(r.stored).Client
	r.Cluster = state.NewCluster(r.Clock, r.Kube, r.Provider)
	for _, claim := range ofType[*karpv1.NodeClaim](f) {
		r.Cluster.UpdateNodeClaim(claim.DeepCopy())
	}
	for _, node := range ofType[*corev1.Node](f) {
		lo.Must0(r.Cluster.UpdateNode(f.ctx, node.DeepCopy()))
	}
	for _, stored := range ofType[*corev1.Pod](f) {
		ctx, pod := injection.WithControllerName(f.ctx, "state.pod"), &corev1.Pod{}
		lo.Must0(r.Kube.Get(ctx, client.ObjectKeyFromObject(stored), pod))
		lo.Must0(r.Cluster.UpdatePod(ctx, pod))
	}
	r.Provisioner = provisioning.NewProvisioner(r.Kube, r, r.Provider, r.Cluster, r.Clock, nil, nil)
	r.queue = disruption.NewQueue(r.Kube, r, r.Cluster, r.Clock, r.Provisioner)
	return r
}

// candidates are in the order of their names. The method is told the pools' totals, as the controller would tell it.
func (r *running) candidates(method disruption.Method) []*disruption.Candidate {
	candidates, totals := lo.Must2(disruption.GetCandidatesWithTotals(r.ctx, r.Cluster, r.Kube, r, r.Clock, r.Provider, method.ShouldDisrupt, method.Class(), r.queue, nil))
	method.(disruption.NodePoolTotalsSetter).SetNodePoolTotals(totals)
	return slices.SortedFunc(slices.Values(candidates), func(a, b *disruption.Candidate) int { return strings.Compare(a.Name(), b.Name()) })
}

func (r *running) budgets() map[string]int {
	return lo.Must(disruption.BuildDisruptionBudgetMapping(r.ctx, r.Cluster, r.Clock, r.Kube, r.Provider, r, karpv1.DisruptionReasonUnderutilized))
}
