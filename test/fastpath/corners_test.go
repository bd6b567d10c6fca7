package fastpath

import (
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
)

// poolOf adds a pool of just these types.
func (f *fleet) poolOf(name string, types ...string) *karpv1.NodePool {
	return f.add(environment.NodePool(name, f.class.Name, environment.In(corev1.LabelInstanceTypeStable, types...)))
}

// Each case is at the edge of one rule of the proof or of the narrow catalogue, where random fleets seldom are. The
// candidate is an m5.large, with 1.93 CPUs for pods, unless the case replaces it.
func TestConsolidationDecidesAsUpstreamDoesAtTheEdges(t *testing.T) {
	cpu := environment.CPU
	type scene struct {
		*fleet
		pool             *karpv1.NodePool
		candidate, other *corev1.Node
	}
	larger := func(s *scene, types ...string) {
		s.pool.Spec.Template.Spec.Requirements[0].Values = append(types, "m5.xlarge")
		s.other.Spec.Taints = []corev1.Taint{{Key: "closed", Effect: corev1.TaintEffectNoSchedule}}
		s.candidate.Spec.Taints = s.other.Spec.Taints
		s.candidate = s.node(s.pool, "m5.xlarge", 0)
	}
	for name, c := range map[string]struct {
		arrange func(*scene)
		want    string
	}{
		"a pod that fits to the last millicore": {func(s *scene) { s.pod(s.other, "b", cpu("1")); s.pod(s.candidate, "a", cpu("930m")) }, "delete"},
		"one that does not":                     {func(s *scene) { s.pod(s.other, "b", cpu("1")); s.pod(s.candidate, "a", cpu("931m")) }, "proven"},
		"pods that fit each but not together": {func(s *scene) {
			s.pod(s.other, "b", cpu("1"))
			s.pod(s.candidate, "a", cpu("500m"))
			s.pod(s.candidate, "a", cpu("500m"))
		}, "proven: Can't replace with a cheaper node. The other nodes have no room for all"},
		"an anti-affinity for a pod that has ended": {func(s *scene) {
			s.pod(s.other, "a", cpu("100m")).Status.Phase = corev1.PodSucceeded
			s.pod(s.candidate, "a", environment.OnePerNode())
		}, "delete"},
		"an anti-affinity for another namespace's pod": {func(s *scene) {
			s.pod(s.other, "a", cpu("100m")).Namespace = "other"
			s.pod(s.candidate, "a", environment.OnePerNode())
		}, "delete"},
		"an anti-affinity that holds": {func(s *scene) {
			s.pod(s.other, "a", cpu("100m"))
			s.pod(s.candidate, "a", environment.OnePerNode())
		}, "proven"},
		"a second term of node affinity": {func(s *scene) {
			s.pod(s.candidate, "a", requiring(term("team", "In", "a"), term("team", "DoesNotExist")))
		}, "delete"},
		"a taint that is only a preference": {func(s *scene) {
			taints := []corev1.Taint{{Key: "rather", Effect: corev1.TaintEffectPreferNoSchedule}}
			s.pool.Spec.Template.Spec.Taints, s.other.Spec.Taints = taints, taints
			s.pod(s.candidate, "a")
		}, "delete"},
		"a label that upstream takes for present after a NotIn": {func(s *scene) {
			s.pod(s.candidate, "a", cpu("600m"), requiring(term("team", "NotIn", "b")))
			s.pod(s.candidate, "c", cpu("500m"), environment.Selecting("team", "a"))
		}, "delete"},
		"a neighbour that has yet to settle": {func(s *scene) {
			ofType[*karpv1.NodeClaim](s.fleet)[1].Status.LastPodEventTime = metav1.NewTime(s.clock.Now())
			s.pod(s.candidate, "a")
		}, "proven"},
		"a cheaper type that the DaemonSets just leave room on": {func(s *scene) {
			larger(s, "m5.large")
			s.daemons(cpu("430m"))
			s.pod(s.candidate, "a", cpu("1500m"))
		}, "replace"},
		"one that they do not": {func(s *scene) {
			larger(s, "m5.large")
			s.daemons(cpu("431m"))
			s.pod(s.candidate, "a", cpu("1500m"))
		}, "proven"},
		"a type that is only a little cheaper": {func(s *scene) {
			larger(s, "c7i.xlarge")
			s.pod(s.candidate, "a", cpu("3"))
		}, "replace"},
		"an on-demand node for which only spot is cheaper": {func(s *scene) {
			larger(s, "r5.xlarge")
			s.pool.Spec.Template.Spec.Requirements[1] = environment.In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot, karpv1.CapacityTypeOnDemand)
			s.pod(s.candidate, "a", cpu("3"))
		}, "replace"},
		"a DaemonSet that is not for the cheaper type": {func(s *scene) {
			larger(s, "c5.large")
			s.daemons(cpu("1"), environment.Selecting(awsv1.LabelInstanceFamily, "m5"))
			s.pod(s.candidate, "a", cpu("1500m"))
		}, "replace"},
		"a DaemonSet whose first term upstream drops at a type of a pool that no pod wants": {func(s *scene) {
			larger(s, "m5.large")
			closed := s.poolOf("closed", "m5.large", "m5.xlarge", "m6g.large", "m6g.xlarge", "m6i.large", "m6i.xlarge", "m7a.large", "m7a.xlarge", "r5.large")
			closed.Spec.Weight, closed.Spec.Template.Spec.Taints = new(int32(10)), s.other.Spec.Taints
			s.daemons(cpu("1"), environment.Tolerating("closed"), requiring(term(awsv1.LabelInstanceCategory, "In", "m"), term("team", "Exists")))
			s.pod(s.candidate, "a", cpu("1500m"))
		}, "replace"},
		"a pod that rules out the cheapest type by a label of the pool's": {func(s *scene) {
			larger(s, "c5.large", "m5.large")
			s.pod(s.candidate, "a", environment.Selecting(awsv1.LabelInstanceCategory, "m"))
		}, "replace"},
		"a spread whose other domain is in a pool that the pod cannot use": {func(s *scene) {
			larger(s, "m5.large")
			s.poolOf("closed", "c6g.large").Spec.Template.Spec.Taints = s.other.Spec.Taints
			s.pod(s.other, "a", cpu("100m"))
			s.pod(s.candidate, "a", environment.SpreadOver(2, corev1.LabelArchStable))
		}, "proven"},
		"a spread whose other domain is of types that the pool excludes": {func(s *scene) {
			larger(s, "m5.large")
			s.pod(s.other, "a", cpu("100m"))
			s.pod(s.candidate, "a", environment.SpreadBy(corev1.LabelArchStable))
		}, "proven"},
		"a pending pod that needs the largest type of a pool that no other pod wants": {func(s *scene) {
			closed := s.poolOf("closed", "c5.large", "c6g.large", "c7i.large", "m7a.large", "m6g.large", "m6i.large", "r5.large", "r6g.large", "r5.4xlarge")
			closed.Spec.Template.Spec.Taints = []corev1.Taint{{Key: "closed", Effect: corev1.TaintEffectNoSchedule}}
			s.pod(nil, "b", cpu("10"), environment.Tolerating("closed"))
			s.pod(s.candidate, "a", cpu("100m"))
		}, keep},
		"minValues in a pool that no pod wants": {func(s *scene) {
			larger(s, "m5.large")
			closed := s.poolOf("closed", "c5.large", "r5.large", "m6g.large")
			closed.Spec.Template.Spec.Taints, closed.Spec.Template.Spec.Requirements[0].MinValues = s.other.Spec.Taints, new(3)
			s.pod(s.candidate, "a")
		}, "replace"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &scene{fleet: newFleet(t, 1)}
			s.pool = s.poolOf("main", "m5.large")
			s.candidate, s.other = s.node(s.pool, "m5.large", 0), s.node(s.pool, "m5.large", 0)
			c.arrange(s)
			decision, _, _ := strings.Cut(s.open().compare(t)[s.candidate.Name], "\n")
			NewWithT(t).Expect(decision).To(HavePrefix(c.want))
		})
	}
}
