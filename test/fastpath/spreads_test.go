package fastpath

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/test/environment"
)

// A spreadScene has a candidate in the first zone, and an empty node in the second. The pool has only m5.xlarge, with
// 3.92 CPUs for pods.
type spreadScene struct {
	*fleet
	t                *testing.T
	pool             *karpv1.NodePool
	candidate, spare *corev1.Node
}

// run puts pods of the app "a" on the candidate, and that many more in each zone, on nodes that have no room.
func (s *spreadScene) run(onCandidate int, elsewhere [3]int, options ...environment.PodOption) {
	for range onCandidate {
		s.pod(s.candidate, "a", options...)
	}
	for zone, count := range elsewhere {
		full := s.node(s.pool, "m5.xlarge", zone)
		full.Annotations = map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"}
		s.pod(full, "filler", environment.CPU("3900m"))
		for range count {
			s.pod(full, "a", environment.CPU("0"), labelled("revision", "1"))
		}
	}
}

func (s *spreadScene) allow(requirement karpv1.NodeSelectorRequirementWithMinValues) {
	s.pool.Spec.Template.Spec.Requirements = append(s.pool.Spec.Template.Spec.Requirements, requirement)
}

func (s *spreadScene) allowHalfTheSize() {
	s.pool.Spec.Template.Spec.Requirements[0].Values = []string{"m5.xlarge", "m5.large"}
}

// Where a case expects a command, a proof that overlooked its point would have said that the node stays.
func TestConsolidationDecidesAsUpstreamDoesAtTheEdgesOfSpreads(t *testing.T) {
	const zone = environment.ZoneLabel
	byZone, byHost, cpu := environment.SpreadBy(zone), environment.SpreadBy(corev1.LabelHostname), environment.CPU
	even := [3]int{0, 1, 1} // With one on the candidate.
	for name, c := range map[string]struct {
		arrange func(*spreadScene)
		want    string
	}{
		"an even spread":           {func(s *spreadScene) { s.run(1, even, byZone) }, bySpreads},
		"one by AZ ID":             {func(s *spreadScene) { s.run(1, even, environment.SpreadBy(environment.ZoneIDLabel)) }, bySpreads},
		"the odd pod of a spread":  {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, byZone) }, "delete"},
		"a skew that can grow":     {func(s *spreadScene) { s.run(1, even, byZone, skewed(2)) }, "delete"},
		"one that is at its limit": {func(s *spreadScene) { s.run(1, [3]int{0, 2, 2}, byZone, skewed(2)) }, bySpreads},
		"three pods, of which any one could leave the zone": {func(s *spreadScene) {
			s.allowHalfTheSize()
			s.run(3, [3]int{0, 2, 2}, byZone)
		}, bySpreads},
		"the same, where the other two fit a cheaper node": {func(s *spreadScene) {
			s.allowHalfTheSize()
			s.run(3, [3]int{0, 2, 2}, byZone, cpu("900m"))
		}, "replace"},
		"two workloads that each fit the room in their zone, but not both": {func(s *spreadScene) {
			s.run(1, even, byZone)
			s.pod(s.candidate, "b", byZone)
			s.pod(s.spare, "b", cpu("0"))
			s.pod(s.node(s.pool, "m5.xlarge", 2), "b", cpu("0"))
			s.node(s.pool, "m5.large", 0)
		}, bySpreads},
		"pods that need new nodes in two zones": {func(s *spreadScene) {
			s.allowHalfTheSize()
			s.run(2, [3]int{0, 1, 0}, byZone, cpu("500m"))
		}, bySpreads},
		"a pending pod that lifts the least count": {func(s *spreadScene) {
			s.run(1, even, byZone)
			s.pod(nil, "a", cpu("1100m"), tolerateAll, environment.Selecting(zone, s.Zones()[0].Name))
			s.node(s.pool, "m5.large", 0).Spec.Taints = []corev1.Taint{{Key: "closed", Effect: corev1.TaintEffectNoSchedule}}
		}, "delete"},
		"a counted pod on a node that is going": {func(s *spreadScene) {
			s.run(1, [3]int{0, 0, 1}, byZone)
			s.pod(s.node(s.pool, "m5.xlarge", 1), "a", cpu("0"), environment.Selecting(zone, s.Zones()[1].Name))
			claims := ofType[*karpv1.NodeClaim](s.fleet)
			claims[len(claims)-1].DeletionTimestamp = new(metav1.NewTime(s.clock.Now()))
		}, "delete"},
		"a selector that leaves out the pod itself": {func(s *spreadScene) { s.run(1, even, byZone, selectingPods("revision", "1")) }, "delete"},
		"matchLabelKeys of the same revision":       {func(s *spreadScene) { s.run(1, even, byZone, byRevision, labelled("revision", "1")) }, bySpreads},
		"and of another":                            {func(s *spreadScene) { s.run(1, even, byZone, byRevision, labelled("revision", "2")) }, "delete"},
		"minDomains that the zones meet":            {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, environment.SpreadOver(3, zone)) }, "delete"},
		"minDomains that they do not":               {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, environment.SpreadOver(4, zone)) }, bySpreads},
		"an empty zone that the pod excludes": {func(s *spreadScene) {
			s.run(1, [3]int{1, 1, 0}, byZone, requiring(term(zone, "NotIn", s.Zones()[2].Name)))
		}, "delete"},
		"counted pods on nodes that the pod does not select": {func(s *spreadScene) {
			s.run(1, [3]int{0, 0, 1}, byZone, environment.Selecting(awsv1.LabelInstanceFamily, "m5"))
			s.pod(s.foreignNode(s.Zones()[1].Name), "a")
		}, "delete"},
		"the same under nodeAffinityPolicy Ignore": {func(s *spreadScene) {
			s.run(1, [3]int{0, 0, 1}, byZone, ignoringAffinity, environment.Selecting(awsv1.LabelInstanceFamily, "m5"))
			s.pod(s.foreignNode(s.Zones()[1].Name), "a")
		}, bySpreads},
		"an empty zone that only a tainted pool names": {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, byZone); s.closedPool() }, bySpreads},
		"the same under nodeTaintsPolicy Honor":        {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, byZone, honoringTaints); s.closedPool() }, "delete"},
		"a pod that upstream holds to another pod's node selector": {func(s *spreadScene) {
			s.run(1, even, byZone, environment.Selecting(awsv1.LabelInstanceFamily, "m5"))
			s.pod(nil, "b", byZone, selectingPods("app", "a"), environment.Selecting(awsv1.LabelInstanceFamily, "none"))
		}, "delete"},
		"a second term of node affinity": {func(s *spreadScene) {
			s.run(1, even, byZone, requiring(term(awsv1.LabelInstanceFamily, "In", "none"), term(zone, "In", s.Zones()[1].Name)))
		}, "delete"},
		"room on a node in no zone": {func(s *spreadScene) { s.run(1, even, byZone); s.foreignNode("") }, bySpreads},
		"the same for a pod with a NotIn": {func(s *spreadScene) {
			s.run(1, even, byZone, requiring(term(zone, "NotIn", "none")))
			s.foreignNode("")
		}, "delete"},
		"a spread by hostname":     {func(s *spreadScene) { s.run(1, even, byHost); s.pod(s.spare, "a") }, bySpreads},
		"one with a skew to spare": {func(s *spreadScene) { s.run(1, even, byHost, skewed(2)); s.pod(s.spare, "a") }, "delete"},
		"a default spread": {func(s *spreadScene) {
			if s.run(1, even); !s.defaultSpreads(corev1.ScheduleAnyway, "a") {
				s.t.Skip("this line has none")
			}
		}, bySpreads},

		"a soft spread":                 {func(s *spreadScene) { s.run(1, even, byZone, softly) }, bySpreads},
		"a soft one by hostname":        {func(s *spreadScene) { s.run(1, even, byHost, softly); s.pod(s.spare, "a") }, bySpreads},
		"soft ones by zone and host":    {func(s *spreadScene) { s.run(1, even, byZone, softly, byHost, softly) }, bySpreads},
		"a soft one, well below limits": {func(s *spreadScene) { s.run(1, even, byZone, softly); s.limit("100") }, bySpreads},
		"a soft one, at the limits":     {func(s *spreadScene) { s.run(1, even, byZone, softly); s.limit("16") }, "delete"},
		"soft ones, with limits that allow one new node": {func(s *spreadScene) {
			s.allowHalfTheSize()
			s.run(2, [3]int{0, 1, 0}, byZone, softly, cpu("500m"))
			s.limit("20")
		}, "replace"},
		"a soft one that is ignored": {func(s *spreadScene) {
			s.run(1, even, byZone, softly)
			s.options().PreferencePolicy = options.PreferencePolicyIgnore
		}, "delete"},
		"a soft one whose zone the pool has left": {func(s *spreadScene) {
			s.run(1, even, byZone, softly)
			s.allow(environment.In(zone, s.Zones()[1].Name, s.Zones()[2].Name))
		}, "delete"},
		"a soft one with a pool for each zone": {func(s *spreadScene) {
			s.run(1, even, byZone, softly)
			s.allow(environment.In(zone, s.Zones()[0].Name))
			s.pool = s.poolOf("rest", "m5.xlarge")
			s.allow(environment.In(zone, s.Zones()[1].Name, s.Zones()[2].Name))
		}, bySpreads},
		"a soft one with an empty zone where nothing launches": {func(s *spreadScene) { s.run(1, [3]int{1, 1, 1}, byZone, softly); s.closedPool() }, "delete"},
		"a soft one whose pod DaemonSets leave no new node for": {func(s *spreadScene) {
			s.run(1, even, byZone, softly)
			s.daemons(cpu("3"), environment.Selecting("new", "true"))
			s.pool.Spec.Template.Labels = map[string]string{"new": "true"}
		}, "delete"},
		"a soft one in a pool that cannot meet its minValues": {func(s *spreadScene) {
			s.allowHalfTheSize()
			s.run(1, even, byZone, softly, cpu("3"))
			s.pool.Spec.Template.Spec.Requirements[0].MinValues = new(2)
		}, "delete"},
		"a soft one against a volume": {func(s *spreadScene) {
			s.run(1, even, byZone, softly, s.volume(term(zone, "In", s.Zones()[1].Name)))
		}, "delete"},
		"a soft one against another pod's anti-affinity": {func(s *spreadScene) {
			s.run(1, even, byZone, softly)
			s.pod(s.node(s.pool, "m5.xlarge", 0), "shy", cpu("3900m"), shunning("a"))
		}, "delete"},
		"a soft one against an affinity": {func(s *spreadScene) {
			s.run(1, even, byZone, softly, near("b", zone))
			s.pod(s.spare, "b")
		}, "delete"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &spreadScene{fleet: newFleet(t, 1), t: t}
			s.pool = s.poolOf("main", "m5.xlarge")
			s.candidate, s.spare = s.node(s.pool, "m5.xlarge", 0), s.node(s.pool, "m5.xlarge", 1)
			c.arrange(s)
			NewWithT(t).Expect(kindOf(s.open().compare(t)[s.candidate.Name])).To(Equal(c.want))
		})
	}
}

// closedPool adds a tainted pool in a fourth zone.
func (s *spreadScene) closedPool() {
	spec := &s.poolOf("closed", "m5.xlarge").Spec.Template.Spec
	spec.Taints = []corev1.Taint{{Key: "closed", Effect: corev1.TaintEffectNoSchedule}}
	spec.Requirements = append(spec.Requirements, environment.In(environment.ZoneLabel, s.Zones()[3].Name))
}

func (s *spreadScene) limit(cpus string) {
	s.pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(cpus)}
}
