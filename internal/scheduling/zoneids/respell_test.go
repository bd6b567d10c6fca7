package zoneids_test

import (
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
)

const (
	a, b, c, d    = "us-east-1a", "us-east-1b", "us-east-1c", "us-east-1d"
	idA, idB, idC = "use1-az6", "use1-az1", "use1-az2"
)

func threeZones() *world {
	return newWorld(awsv1.Subnet{ID: "a", Zone: a, ZoneID: idA}, awsv1.Subnet{ID: "b", Zone: b, ZoneID: idB}, awsv1.Subnet{ID: "c", Zone: c, ZoneID: idC})
}

func repelling(app, key string) PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		ApartBy(key)(pod)
		pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"app": app}}
	}
}

func TestWherePodsGo(t *testing.T) {
	for name, test := range map[string]struct {
		given func(*world)
		want  []string
	}{
		"a node in the right zone is no use without the ID": {func(w *world) {
			w.addPool("default")
			w.addNode(a, "", 8)
			w.addPods("web", 1, Selecting(idKey, idA))
		}, []string{a}},
		"pods on a node with no ID do not count in a spread by ID": {func(w *world) {
			w.addPool("default", In(nameKey, a, b))
			w.addRunning("web", w.addNode(a, "", 8))
			w.addRunning("web", w.addNode(b, idB, 1))
			w.addPods("web", 1, SpreadBy(idKey))
		}, []string{a}},
		"a running pod's anti-affinity by ID holds against a selector by name": {func(w *world) {
			w.addPool("default")
			w.addRunning("db", w.addNode(a, idA, 8), repelling("web", idKey))
			w.addPods("web", 1, Selecting(nameKey, a))
			w.addPods("web", 1)
		}, []string{"nowhere", b + "|" + c}},
		"a running pod's anti-affinity by name holds against a selector by ID": {func(w *world) {
			w.addPool("default")
			w.addRunning("db", w.addNode(a, idA, 8), repelling("web", nameKey))
			w.addPods("web", 1, Selecting(idKey, idA))
			w.addPods("web", 1)
		}, []string{"nowhere", b + "|" + c}},
		"anti-affinity by ID repels nothing from a node with no ID": {func(w *world) {
			w.addPool("default")
			w.addRunning("db", w.addNode(a, "", 1), repelling("web", idKey))
			w.addPods("web", 1, Selecting(nameKey, a))
		}, []string{a}},
		"an unknown ID selects no zone": {func(w *world) {
			w.addPool("default")
			w.addPods("web", 1, Selecting(idKey, "use1-az9"))
		}, []string{"nowhere"}},
		"an unknown ID in a pool leaves the others": {func(w *world) {
			w.addPool("default", In(idKey, idA, "use1-az9"))
			w.addPods("web", 2, SpreadBy(nameKey))
		}, []string{a, a}},
		"a name and another zone's ID exclude each other": {func(w *world) {
			w.addPool("default")
			w.addPods("web", 1, Selecting(nameKey, a), Selecting(idKey, idB))
		}, []string{"nowhere"}},
		"a spread by ID does not wait for a zone that a pool only names": {func(w *world) {
			w.addPool("default", In(nameKey, a, d))
			w.addPods("web", 2, SpreadBy(idKey))
		}, []string{a, a}},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeZones()
			test.given(w)
			NewWithT(t).Expect(places(w.provisioner(t, respelled)())).To(ConsistOf(lo.Map(test.want, func(place string, _ int) string { return "web: " + place })))
		})
	}
}

func TestAClaimHasTheHashOfTheStoredPool(t *testing.T) {
	w := threeZones()
	pool := w.addPool("default", In(idKey, idA, idB))
	pool.Spec.Template.Labels = map[string]string{idKey: idA}
	hash := pool.Hash()
	w.addPods("web", 1)
	claim := w.provisioner(t, respelled)().NewNodeClaims[0].ToNodeClaim()
	NewWithT(t).Expect(claim.Annotations).To(HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, hash))
}
