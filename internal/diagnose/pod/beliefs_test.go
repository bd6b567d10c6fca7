package pod_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

const overheadSetting = "VM_MEMORY_OVERHEAD_PERCENT"

func TestABeliefAboutNodesNeedsANodeToBearItOut(t *testing.T) {
	g, lowers := NewWithT(t), HaveField("Settings", HaveKey(overheadSetting))
	beside := func(memory string) []podcause.Candidate {
		w := newWorld()
		on("m5.8xlarge", func(w *world) { w.request("memory", "120Gi") })(w)
		if memory != "" {
			w.others = append(w.others, &corev1.Node{Name: "other", Labels: map[string]string{typeKey: "m5.8xlarge"},
				Spec: corev1.NodeSpec{ProviderID: "other"}, Status: corev1.NodeStatus{Capacity: quantities("memory", memory)}})
		}
		return w.explain(t).Candidates
	}
	g.Expect(lo.LastOrEmpty(beside(""))).To(And(lowers, HaveField("Unrehearsed", ContainSubstring("in a loop")), HaveField("Text", ContainSubstring("First check"))))
	g.Expect(beside("124518Mi")).To(And(Not(BeEmpty()), Not(ContainElement(lowers))), "a real node loses 5%")
	g.Expect(beside("124Gi")).To(ContainElement(And(lowers, HaveField("Unrehearsed", BeEmpty()))))
}

func TestALoopIsBlamedOnCapacityOrOnReservations(t *testing.T) {
	loop := func(capacity string) func(*world) {
		return func(w *world) {
			w.vmOverhead = 0.04
			w.request("memory", "7000Mi")
			for _, age := range []time.Duration{time.Minute, 50 * time.Second} {
				node, claim := w.launch(age)
				claim.Labels[awsv1.LabelInstanceMemory], claim.Status.Capacity = "8192", quantities("memory", "7864Mi")
				node.Status.Capacity, node.Status.Allocatable = quantities("memory", capacity), quantities("cpu", "2", "memory", "6912Mi", "pods", "29")
			}
		}
	}
	runObserved(t, map[string]observedCase{
		"capacity":     {cause: podcause.CauseLaunchLoop, given: loop("7608Mi"), says: []string{"gap is in its capacity", "from 0.04 to 0.072", "will not help"}, omits: []string{"reserv"}},
		"reservations": {cause: podcause.CauseLaunchLoop, given: loop("7864Mi"), says: []string{"reserves 952Mi"}, omits: []string{overheadSetting, "may help"}},
	})
}
