package packing_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestPacking(t *testing.T) { Run(t, "packing") }

// Nine pods of one CPU need an m5.4xlarge to share a node, and fit on three quarters of that in smaller ones.
const pods, whole, split = 9, 0.768, 0.576

func m5(name string) *karpv1.NodePool {
	return NodePool(name, "e2e", In(awsv1.LabelInstanceFamily, "m5"))
}

func optIn(pool *karpv1.NodePool) {
	pool.Annotations = lo.Assign(pool.Annotations, map[string]string{apis.PackingAnnotation: apis.Cheapest})
}

func bill() float64 {
	return lo.SumBy(AWS().Instances(), func(instance awssim.Instance) float64 { return AWS().Price(instance.Offering) })
}

var _ = Describe("Packing", func() {
	It("launches a cheaper fleet in the pool that asks, and the official one in the pool beside it", Ours, func() {
		controller := Start()
		packed, plain := m5("packed"), m5("plain")
		optIn(packed)
		web, batch := Pods("web", pods, OnPool("packed")), Pods("batch", pods, OnPool("plain"))
		CreateReady(NodeClass("e2e"), packed, plain, web, batch)
		Expect(Values(Bound(batch), corev1.LabelInstanceTypeStable)).To(HaveEach("m5.4xlarge"))
		Bound(web)
		Expect(bill()).To(BeNumerically("~", whole+split, 0.001))
		Expect(Metric(controller, "plumbline_packing_launches_total", "outcome", "packed")()).To(BeEquivalentTo(1))
	})

	It("splits a node once its pool opts in, with the replacements up first, and a rollback keeps them", Ours, func() {
		controller := Start()
		pool, web := m5("e2e"), Pods("web", pods)
		CreateReady(NodeClass("e2e"), pool, web)
		large := Bound(web)[0]
		Expect(bill()).To(BeNumerically("~", whole, 0.001))

		release := Env().Agent.HoldBoots()
		Edit(pool, func(pool *karpv1.NodePool) {
			optIn(pool)
			pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		})
		Eventually(Messages(apis.ReasonRepacking), "2m").Should(ConsistOf(ContainSubstring(large.Name + ", at $0.768 an hour, with ")))
		Expect(Messages(apis.ReasonRepacking)()).To(ConsistOf(ContainSubstring("That saves $0.192 an hour")))
		Eventually(bill).Should(BeNumerically("~", whole+split, 0.001))
		Consistently(func() []corev1.Pod { return PodsOf(web) }, "3s").Should(HaveEach(HaveField("Spec.NodeName", large.Name)))
		release()
		Eventually(bill, "2m").Should(BeNumerically("~", split, 0.001))
		Bound(web)
		Eventually(Messages(apis.ReasonNodeRemoved)).Should(ConsistOf(ContainSubstring("was removed: Consolidated")))

		controller.Kill()
		stock := StartStock()
		Eventually(Metric(stock, "karpenter_voluntary_disruption_decision_evaluation_duration_seconds", "consolidation_type", "single"), "2m").WithPolling(2 * time.Second).Should(BeNumerically(">=", 2))
		Expect(Metric(stock, "karpenter_voluntary_disruption_decisions_total")()).To(BeZero())
		Expect(Drifted()).To(BeEmpty())
	})
})
