package fastpath

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const capacityTypeKey = karpv1.CapacityTypeLabelKey

// A scenario fills an account from a seed, and notes everything that Karpenter decides there.
type scenario struct {
	*account
	*rand.Rand
	decisions []string
}

func oneOf[T any](s *scenario, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *scenario) zone() awssim.Zone { return s.Zones()[s.IntN(3)] }

func (s *scenario) addPool(name string) *karpv1.NodePool {
	requirements := []karpv1.NodeSelectorRequirementWithMinValues{environment.In(capacityTypeKey, oneOf(s,
		[]string{"on-demand"}, []string{"spot"}, []string{"spot", "on-demand"}, []string{"reserved", "on-demand"}, []string{"reserved", "spot", "on-demand"})...)}
	requirements = append(requirements, oneOf(s,
		environment.Requirement(environment.ZoneLabel, "Exists"), environment.In(environment.ZoneLabel, s.zone().Name, s.zone().Name),
		environment.Requirement(environment.ZoneIDLabel, "NotIn", s.zone().ID), environment.In(corev1.LabelArchStable, "amd64")))
	if s.IntN(3) == 0 {
		requirements = append(requirements, karpv1.NodeSelectorRequirementWithMinValues{Key: awsv1.LabelInstanceFamily, Operator: "Exists", MinValues: new(2 + s.IntN(7))})
	}
	if s.IntN(2) == 0 {
		requirements = append(requirements, environment.Requirement(awsv1.LabelInstanceCPU, "Lt", "100"))
	}
	pool := environment.NodePool(name, s.class.Name, requirements...)
	pool.Spec.Weight = new(1 + s.Int32N(100))
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeValidationSucceeded)
	pool.StatusConditions().SetTrue(karpv1.ConditionTypeNodeClassReady)
	return pool
}

func (s *scenario) addPods(app string, count int, options ...environment.PodOption) {
	template := environment.Pods(app, 1, options...).Spec.Template
	for i := range count {
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.Name, pod.UID = environment.Namespace, fmt.Sprint(app, "-", i), types.UID(fmt.Sprint(app, "-", i))
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
		lo.Must0(s.kube.Create(s.ctx, pod))
	}
}

func (s *scenario) fill() {
	s.options().MinValuesPolicy = oneOf(s, options.MinValuesPolicyStrict, options.MinValuesPolicyBestEffort)
	for i := range 1 + s.IntN(2) {
		lo.Must0(s.kube.Create(s.ctx, s.addPool(fmt.Sprint("pool-", i))))
	}
	for _, instanceType := range []string{"m5.xlarge", "c6g.2xlarge"}[:s.IntN(3)] {
		s.reserve(instanceType, s.zone(), 1+s.Int32N(2))
	}
	if len(s.class.Status.CapacityReservations) > 0 && s.IntN(2) == 0 {
		s.addPods("many", 3, environment.OnePerNode()) // They contend for the reservations.
	}
	for i := range s.IntN(4) {
		daemons := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: fmt.Sprint("daemons-", i)}}
		// The first runs everywhere. If some types have no DaemonSet, upstream's sum depends on the order of a map.
		daemons.Spec.Template = environment.Pods("daemons", 1, append(lo.Times(i, func(int) environment.PodOption { return s.selector() }), environment.CPU("300m"))...).Spec.Template
		lo.Must0(s.kube.Create(s.ctx, daemons))
	}
	for i := range 1 + s.IntN(3) {
		s.addPods(fmt.Sprint("app-", i), 1+s.IntN(3), environment.CPU(oneOf(s, "250m", "1", "3", "7")), s.selector(), oneOf(s, s.selector(), environment.OnePerNode()))
	}
	if s.IntN(2) == 0 {
		s.addOverlay()
	}
	share, code := oneOf(s, 0, 0.3, 0.95), oneOf(s, "InsufficientInstanceCapacity", "InsufficientInstanceCapacity", "InsufficientFreeAddressesInSubnet")
	s.SetFleetErrors(func(o awssim.Offering) string { return lo.Ternary(fraction(o) < share, code, "") })
}

func (s *scenario) selector() environment.PodOption {
	nothing := func(*corev1.PodTemplateSpec) {}
	return oneOf(s, nothing, nothing, nothing, environment.Selecting(environment.ZoneLabel, s.zone().Name), environment.Selecting(environment.ZoneIDLabel, s.zone().ID),
		environment.Selecting(corev1.LabelArchStable, "arm64"), environment.Selecting(awsv1.LabelInstanceCategory, "m"), environment.Selecting("beta.kubernetes.io/arch", "amd64"),
		environment.Selecting(capacityTypeKey, oneOf(s, "spot", "on-demand")))
}

// addOverlay changes a capacity, or a price, which may be that of offerings that the pool cannot use.
func (s *scenario) addOverlay() {
	var overlay v1alpha1.NodeOverlaySpec
	on := oneOf(s, [2]string{awsv1.LabelInstanceCategory, "m"}, [2]string{capacityTypeKey, "spot"}, [2]string{environment.ZoneLabel, "us-east-1f"})
	overlay.Requirements = []v1alpha1.NodeSelectorRequirement{{Key: on[0], Operator: "In", Values: on[1:]}}
	if s.IntN(3) == 0 {
		overlay.Capacity = corev1.ResourceList{"hugepages-2Mi": resource.MustParse("1Gi")}
	} else {
		overlay.PriceAdjustment = new("-40%")
	}
	s.apply(overlay)
}

func (s *scenario) apply(overlay v1alpha1.NodeOverlaySpec) {
	s.options().FeatureGates.NodeOverlay = true
	lo.Must0(s.kube.Create(s.ctx, &v1alpha1.NodeOverlay{ObjectMeta: metav1.ObjectMeta{Name: "overlay"}, Spec: overlay}))
	cluster := state.NewCluster(clock.RealClock{}, s.kube, s.provider)
	lo.Must(nodeoverlay.NewController(clock.RealClock{}, s.kube, s.belowOverlays, s.overlays, cluster).Reconcile(s.ctx, reconcile.Request{}))
}

// round schedules all the pods anew, and launches the claims.
func (s *scenario) round() {
	cluster := state.NewCluster(clock.RealClock{}, s.kube, s.provider)
	node, controller := controllerOnItsNode(s.Zones()[0])
	lo.Must0(cluster.UpdateNode(s.ctx, node))
	lo.Must0(cluster.UpdatePod(s.ctx, controller))
	provisioner := provisioning.NewProvisioner(s.decorated, silence{}, s.provider, cluster, clock.RealClock{}, nil, nil)
	ctx := injection.WithControllerName(s.ctx, provisioner.Name())
	if s.settings.Gates.FastPath {
		ctx = prune.StartProvisioningRound(ctx, s.decorated, cluster)
	}
	results := lo.Must(provisioner.Schedule(ctx))
	s.note("unschedulable", lo.MapToSlice(results.PodErrors, func(pod *corev1.Pod, err error) string {
		return fmt.Sprint(pod.Name, " deferred=", scheduler.IsReservedOfferingError(err))
	}))
	for _, planned := range results.NewNodeClaims {
		claim := planned.ToNodeClaim()
		s.note("claim", claim)
		s.note("prices", prices(planned))
		sent := len(s.fleets.requests)
		launched, err := s.provider.Create(s.ctx, claim)
		for _, request := range s.fleets.requests[sent:] {
			s.note("fleet", withoutChance(*request, prices(planned)))
		}
		if err != nil {
			s.note("refused", cloudprovider.IsInsufficientCapacityError(err))
		} else {
			s.note("launched", []any{launched.Labels, launched.Status})
		}
	}
}

// prices decide which types a claim keeps if it has too many.
func prices(planned *scheduler.NodeClaim) map[string]float64 {
	return lo.SliceToMap(planned.InstanceTypeOptions, func(it *cloudprovider.InstanceType) (string, float64) {
		usable := upstream.Launchable(it.Offerings).Compatible(planned.Requirements)
		return it.Name, lo.Min(lo.Map(usable, func(o *cloudprovider.Offering, _ int) float64 { return o.Price }))
	})
}

// note leaves out the order of lists, which upstream takes from maps.
func (s *scenario) note(kind string, decision any) {
	var render func(any) string
	render = func(value any) string {
		var parts []string
		switch value := value.(type) {
		case map[string]any:
			parts = lo.MapToSlice(value, func(key string, field any) string { return key + ":" + render(field) })
		case []any:
			parts = lo.Map(value, func(item any, _ int) string { return render(item) })
		default:
			return fmt.Sprint(value)
		}
		slices.Sort(parts)
		return "{" + strings.Join(parts, " ") + "}"
	}
	var plain any
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(decision)), &plain))
	s.decisions = append(s.decisions, kind+" "+render(plain))
}

func newScenario(t *testing.T, seed uint64, fast bool) *scenario {
	t.Helper()
	return &scenario{account: newAccount(t, seed, fast), Rand: rand.New(rand.NewPCG(seed, 0))}
}

func (s *scenario) play() []string {
	s.fill()
	s.round()
	s.round() // It must avoid what EC2 refused, and the reservations that are used up.
	s.editClass(func(class *awsv1.EC2NodeClass) { class.Status.Subnets = class.Status.Subnets[1:] })
	s.round()
	return s.decisions
}

func TestDecisionsAreTheSameWithTheGateOnAndOff(t *testing.T) {
	const scenarios = 40
	seen := make([][]string, scenarios)
	t.Run("seed", func(t *testing.T) {
		for seed := range uint64(scenarios) {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				stock, ours := newScenario(t, seed, false), newScenario(t, seed, true)
				seen[seed] = stock.play()
				ours.fleets.replay = stock.fleets.answers
				for i, pair := range lo.Zip2(ours.play(), seen[seed]) {
					NewWithT(t).Expect(pair.A).To(Equal(pair.B), "decision %d", i)
				}
			})
		}
	})
	all := strings.Join(lo.Flatten(seen), "\n")
	for _, covered := range []string{
		"capacity-type:spot", "capacity-type:on-demand", "capacity-type:reserved", "deferred=true", "refused true",
		"price-overlay-applied:true", "capacity-overlay-applied:true", "minValues:", "min-values-relaxed:true", "tiedForLast:true",
	} {
		if !strings.Contains(all, covered) {
			t.Errorf("no scenario has %s", covered)
		}
	}
	t.Logf("%d claims and %d fleet requests are the same", strings.Count(all, "\nclaim "), strings.Count(all, "\nfleet "))
}
