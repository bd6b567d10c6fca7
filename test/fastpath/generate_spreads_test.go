package fastpath

import (
	"fmt"
	"slices"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/test/environment"
)

// A spreadFleet has workloads that are dealt out over three zones, on nodes that are filled in turn.
type spreadFleet struct {
	*fleet
	pool *karpv1.NodePool
	// filling has each zone's latest node, and free its millicores.
	filling [3]*corev1.Node
	free    [3]int
}

// generateSpreadFleet has room to spare in some zones, so that spreads decide which nodes can go. Most fleets then get
// a few of the things that make upstream count otherwise, or give up a soft spread.
func generateSpreadFleet(t *testing.T, seed uint64) *fleet {
	f := &spreadFleet{fleet: newFleet(t, seed)}
	f.options().PreferencePolicy = rarely(f.scenario, 8, options.PreferencePolicyIgnore, options.PreferencePolicyRespect)
	f.options().FeatureGates.SpotToSpotConsolidation = f.IntN(2) == 0
	f.pool = f.poolOf("main", oneOf(f.scenario, []string{"m5.xlarge"}, []string{"m5.xlarge", "m5.large", "m5.2xlarge"})...)
	for i := range 1 + f.IntN(3) {
		f.deal(fmt.Sprint("app-", i))
	}
	for range rarely(f.scenario, 5, 2, 1) {
		f.spare(f.IntN(3))
	}
	twists := f.twists()
	for range f.IntN(4) {
		oneOf(f.scenario, twists...)()
	}
	return f.fleet
}

// rarely returns the odd value once in n times.
func rarely[T any](s *scenario, n int, odd, usual T) T { return lo.Ternary(s.IntN(n) == 0, odd, usual) }

// spreading changes the pod's last spread.
func spreading(change func(*corev1.TopologySpreadConstraint)) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		change(&pod.Spec.TopologySpreadConstraints[len(pod.Spec.TopologySpreadConstraints)-1])
	}
}

var softly = spreading(func(c *corev1.TopologySpreadConstraint) { c.WhenUnsatisfiable = corev1.ScheduleAnyway })

func skewed(by int32) environment.PodOption {
	return spreading(func(c *corev1.TopologySpreadConstraint) { c.MaxSkew = by })
}

func selectingPods(key, value string) environment.PodOption {
	return spreading(func(c *corev1.TopologySpreadConstraint) {
		c.LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{key: value}}
	})
}

// labelled does not change what a spread that came before it selects.
func labelled(key, value string) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Labels = lo.Assign(pod.Labels, map[string]string{key: value}) }
}

var (
	byRevision       = spreading(func(c *corev1.TopologySpreadConstraint) { c.MatchLabelKeys = []string{"revision"} })
	honoringTaints   = spreading(func(c *corev1.TopologySpreadConstraint) { c.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor) })
	ignoringAffinity = spreading(func(c *corev1.TopologySpreadConstraint) { c.NodeAffinityPolicy = new(corev1.NodeInclusionPolicyIgnore) })
)

func (f *spreadFleet) randomSpread(key string) []environment.PodOption {
	s := f.scenario
	domains := rarely[int32](s, 4, 4, 3)
	return []environment.PodOption{
		environment.SpreadBy(key), skewed(oneOf[int32](s, 1, 1, 1, 2, 3)),
		oneOf(s, nothing, softly, softly, spreading(func(c *corev1.TopologySpreadConstraint) { c.MinDomains = &domains })),
		oneOf(s, nothing, nothing, nothing, nothing, byRevision, selectingPods("tier", "web"), selectingPods("app", "app-0")),
		rarely(s, 4, honoringTaints, nothing), rarely(s, 4, ignoringAffinity, nothing),
	}
}

func (f *spreadFleet) randomNeeds() environment.PodOption {
	return oneOf(f.scenario, environment.OnPool("main"), environment.Selecting(awsv1.LabelInstanceCategory, "m"), tolerateAll,
		requiring(term(environment.ZoneLabel, "NotIn", f.zone().Name)), requiring(term(environment.ZoneIDLabel, "In", f.zone().ID, f.zone().ID)),
		requiring(term(environment.ZoneLabel, "In", f.zone().Name), term(corev1.LabelArchStable, "Exists")), preferring(f.randomTerm()),
		f.volume(term(environment.ZoneLabel, "In", f.zone().Name)), near("app-0", environment.ZoneLabel), environment.OnePerNode())
}

func (f *spreadFleet) deal(app string) {
	s := f.scenario
	milliCPU := oneOf(s, 750, 950, 1300, 1900, 2600)
	key := rarely(s, 4, oneOf(s, environment.ZoneIDLabel, environment.ZoneIDLabel, corev1.LabelHostname, capacityTypeKey, "rack"), environment.ZoneLabel)
	all := f.randomSpread(key)
	if second := oneOf(s, corev1.LabelHostname, corev1.LabelHostname, environment.ZoneLabel, capacityTypeKey); second != key && f.IntN(4) == 0 {
		all = append(all, f.randomSpread(second)...)
	}
	all = append(rarely(s, 8, nil, all), rarely(s, 4, f.randomNeeds(), nothing), rarely(s, 2, labelled("tier", "web"), nothing))
	// A workload that is being rolled has pods of two templates.
	rolling, changed := f.IntN(5) == 0, oneOf(s, nothing, environment.CPU("300m"), f.randomNeeds())
	first := f.IntN(3)
	for i := range 2 + f.IntN(7) {
		options := slices.Concat(all, []environment.PodOption{environment.CPU(fmt.Sprint(milliCPU, "m")), labelled("revision", "1")})
		if rolling && f.IntN(2) == 0 {
			options = append(options, labelled("revision", "2"), changed)
		}
		f.pod(f.place(rarely(s, 8, f.IntN(3), (first+i)%3), milliCPU), app, options...)
	}
}

// place returns a node in the zone, and takes the room on it.
func (f *spreadFleet) place(zone, milliCPU int) *corev1.Node {
	if f.free[zone] < milliCPU {
		f.filling[zone], f.free[zone] = f.node(f.pool, "m5.xlarge", zone), 3900
		f.filling[zone].Labels["rack"] = fmt.Sprint("rack-", zone)
	}
	f.free[zone] -= milliCPU
	return f.filling[zone]
}

// spare adds an empty node, which is no candidate for these methods.
func (f *spreadFleet) spare(zone int) *corev1.Node {
	node := f.node(f.pool, oneOf(f.scenario, "m5.large", "m5.2xlarge", "m5.2xlarge"), zone)
	node.Labels["rack"] = fmt.Sprint("rack-", zone)
	return node
}

func (f *spreadFleet) twists() []func() {
	s, spec := f.scenario, &f.pool.Spec.Template.Spec
	pods, nodes, claims := ofType[*corev1.Pod](f.fleet), ofType[*corev1.Node](f.fleet), ofType[*karpv1.NodeClaim](f.fleet)
	taint := func() []corev1.Taint {
		return []corev1.Taint{{Key: "closed", Effect: oneOf(s, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule)}}
	}
	inZones := func(pool *karpv1.NodePool, zones ...string) {
		pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, environment.In(environment.ZoneLabel, zones...))
	}
	return []func(){
		func() { // More of a workload are pending.
			like := oneOf(s, pods...)
			for range 1 + f.IntN(3) {
				pod := f.pod(nil, "late")
				pod.Labels, pod.Spec = like.Labels, *like.Spec.DeepCopy()
				pod.Spec.NodeName = ""
			}
		},
		func() {
			f.pod(nil, "app-0", environment.CPU("100m"), environment.Selecting(environment.ZoneLabel, f.zone().Name))
		},
		func() { oneOf(s, claims...).DeletionTimestamp = new(metav1.NewTime(f.clock.Now())) },
		func() { delete(oneOf(s, claims...).Labels, karpv1.NodeInitializedLabelKey) },
		func() { oneOf(s, pods...).DeletionTimestamp = new(metav1.NewTime(f.clock.Now())) },
		func() {
			pod := oneOf(s, pods...)
			pod.Namespace, pod.Spec.Volumes = "other", nil
		},
		func() { oneOf(s, nodes...).Spec.Taints = taint() },
		func() { spec.Taints = taint() },
		func() { inZones(f.pool, f.Zones()[0].Name, f.Zones()[1+f.IntN(3)].Name) },
		func() { spec.Requirements[0].MinValues = new(min(2, len(spec.Requirements[0].Values))) },
		func() {
			other := f.poolOf(fmt.Sprint("other-", len(f.objects)), oneOf(s, "c5.xlarge", "m5.2xlarge"))
			other.Spec.Template.Spec.Taints = oneOf(s, nil, taint())
			inZones(other, f.Zones()[f.IntN(4)].Name)
		},
		func() {
			used := lo.SumBy(nodes, func(node *corev1.Node) int { return int(node.Status.Capacity.Cpu().Value()) })
			f.pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(fmt.Sprint(used + oneOf(s, -4, 0, 4, 8, 100)))}
		},
		func() { f.daemons(environment.CPU(oneOf(s, "100m", "1500m", "3"))) },
		func() { f.pod(oneOf(s, nodes...), "shy", environment.CPU("10m"), shunning("app-0")) },
		func() { f.foreignNode(oneOf(s, "", f.Zones()[3].Name, f.zone().Name)) },
		func() { f.defaultSpreads(oneOf(s, corev1.DoNotSchedule, corev1.ScheduleAnyway), "app-0", "app-1") },
		f.turnToSpot,
	}
}

// shunning keeps an app out of the pod's zone.
func shunning(app string) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		affinityOf(pod).PodAntiAffinity = &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: environment.ZoneLabel, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}},
		}}
	}
}

// foreignNode adds an empty node that is not Karpenter's, in a zone or in none.
func (f *fleet) foreignNode(zone string) *corev1.Node {
	name := fmt.Sprint("foreign-", len(f.objects))
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.OmitByValues(map[string]string{corev1.LabelHostname: name, environment.ZoneLabel: zone}, []string{""})},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///" + name},
		Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("8Gi"), corev1.ResourcePods: resource.MustParse("20"),
		}},
	}
	f.objects = append(f.objects, node)
	return node
}

// defaultSpreads has the cluster spread the apps by zone in place of their own spreads, on a line that can.
func (f *fleet) defaultSpreads(when corev1.UnsatisfiableConstraintAction, apps ...string) (supported bool) {
	for _, app := range apps {
		f.objects = append(f.objects, &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: environment.Namespace, Name: fmt.Sprint(app, "-", len(f.objects))},
			Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": app}},
		})
	}
	for _, pod := range ofType[*corev1.Pod](f) {
		if slices.Contains(apps, pod.Labels["app"]) {
			pod.Spec.TopologySpreadConstraints = nil
		}
	}
	return upstream.SetSchedulerConfig(f.options(), fmt.Sprintf(
		`{"podTopologySpread": {"defaultConstraints": [{"maxSkew": 1, "topologyKey": %q, "whenUnsatisfiable": %q}]}}`, environment.ZoneLabel, when))
}

// turnToSpot makes the zone of a replacement matter, as spot prices differ by zone. The nodes stay on demand.
func (f *spreadFleet) turnToSpot() {
	for i, requirement := range f.pool.Spec.Template.Spec.Requirements {
		if requirement.Key == capacityTypeKey {
			f.pool.Spec.Template.Spec.Requirements[i] = environment.In(capacityTypeKey, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)
		}
	}
}
