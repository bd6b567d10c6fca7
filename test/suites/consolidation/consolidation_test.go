package consolidation_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestConsolidation(t *testing.T) { Run(t, "consolidation") }

const (
	judged    = "plumbline_consolidation_candidates_total"
	decisions = "karpenter_voluntary_disruption_decisions_total"
	passes    = "karpenter_voluntary_disruption_decision_evaluation_duration_seconds"
)

// shrinks has two nodes that must stay, and one that is too large once its neighbour's pod has gone.
func shrinks(controller *Controller) {
	GinkgoHelper()
	pool := NodePool("e2e", "e2e", In(awsv1.LabelInstanceFamily, "m5"))
	web, large := Pods("web", 3, OnePerNode()), Pods("large", 1, CPU("6"))
	CreateReady(NodeClass("e2e"), pool, large)
	Bound(large)
	Create(web)
	Expect(Values(Bound(web), corev1.LabelInstanceTypeStable)).To(ConsistOf("m5.large", "m5.large", "m5.2xlarge"))
	Delete(large)
	Edit(pool, func(pool *karpv1.NodePool) {
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	})
	Eventually(func() []string { return Values(Nodes(), corev1.LabelInstanceTypeStable) }).Should(ConsistOf("m5.large", "m5.large", "m5.large"))
	Bound(web)
	Expect(Metric(controller, decisions, "decision", "replace", "reason", "underutilized")()).To(BeEquivalentTo(1))
	Expect(Metric(controller, passes, "consolidation_type", "single")()).To(BeNumerically(">", 0))
	// The account of the cluster's cost is one that we build anew.
	Eventually(Metric(controller, "karpenter_nodepools_cost_total", "nodepool", "e2e")).WithPolling(time.Second).Should(BeNumerically("~", 3*0.096, 0.001))
}

var _ = Describe("Consolidation", func() {
	It("replaces the node that is too large, and proves that the others stay", Ours, func() {
		controller := Start()
		shrinks(controller)
		Eventually(Messages("Unconsolidatable"), "60s").Should(ContainElement(MatchRegexp(`cheaper node. Pod default/web-\S+ can move to no other node`)))
		Expect(Metric(controller, judged, "judged_by", "proof")()).To(BeNumerically(">=", 2))
		Expect(Metric(controller, "plumbline_consolidation_fallbacks_total")()).To(BeZero())
	})

	It("launches nothing for pods that stay, when EC2 refuses their node's replacement", Parity, func() {
		controller := Start(Variables{"BATCH_IDLE_DURATION": "250ms"})
		class, web := NodeClass("e2e"), Pods("web", 1)
		CreateReady(class, NodePool("e2e", "e2e"), web)
		Bound(web)
		// The refusal comes just after Karpenter has looked at the replacement, which it does once a second.
		AWS().SetLatency("CreateFleet", 1100*time.Millisecond)
		AWS().SetFleetErrors(func(awssim.Offering) string { return "InsufficientInstanceCapacity" })
		Edit(class, func(class *awsv1.EC2NodeClass) { class.Spec.Tags = map[string]string{"drift": "now"} })
		Eventually(Metric(controller, "karpenter_voluntary_disruption_queue_failures_total")).Should(BeNumerically(">=", 2))
		Expect(Metric(controller, "karpenter_nodeclaims_created_total", "reason", "provisioned")()).To(BeEquivalentTo(1))
	})

	It("comes to the same with its gate off, by upstream's own path", Parity, func() {
		controller := Start(Gates("ConsolidationFastPath=false"))
		shrinks(controller)
		Expect(Metric(controller, judged)()).To(BeZero())
	})
})
