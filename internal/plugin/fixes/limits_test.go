package fixes_test

import (
	"testing"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// Karpenter counts each claim of a batch as its largest type, so it fills a tight limit over several batches.
func TestARaisedLimitIsFilledOverSeveralBatches(t *testing.T) {
	w := newWorld(t)
	w.pool.Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.xlarge", "m5.2xlarge")
	w.pool.Spec.Limits = karpv1.Limits{"cpu": resource.MustParse("2")}
	pods := []*corev1.Pod{w.waiting("a", "cpu=3"), w.waiting("b", "cpu=3"), w.waiting("c", "cpu=3")}
	for _, pod := range pods {
		pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80, Protocol: corev1.ProtocolTCP}}
	}
	r := w.try(patch(diagnose.Pool("main"), `{spec: {limits: {cpu: "8"}}}`))
	w.Expect(counts(r)).To(Equal(diagnose.Effect{PlacedPods: 2, NewNodes: 2}))
	w.Expect(w.try(patch(diagnose.Pool("main"), `{spec: {limits: {cpu: "12"}}}`)).Places(pods...)).To(BeTrue())
}
