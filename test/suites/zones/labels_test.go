package zones_test

import (
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// checkedForDrift waits until a controller has looked at that many claims.
func checkedForDrift(controller *Controller, claims int) {
	GinkgoHelper()
	Eventually(Metric(controller, "controller_runtime_reconcile_total", "controller", "nodeclaim.disruption")).Should(BeNumerically(">=", claims))
}

var _ = Describe("Running nodes", func() {
	It("do not drift when ZoneIDTopology is turned on or off", Parity, func() {
		controller := Start(Gates("ZoneIDTopology=false"))
		before, after := Pods("before", 1, Selecting(ZoneIDLabel, AWS().ZoneID(a))), Pods("after", 1, Selecting(ZoneIDLabel, AWS().ZoneID(b)))
		CreateReady(NodeClass("main"), NodePool("default", "main", Requirement(ZoneIDLabel, corev1.NodeSelectorOpNotIn, AWS().ZoneID(c))), before)
		Bound(before)
		controller.Kill()
		controller = Start()
		Create(after)
		Bound(after)
		controller.Kill()
		checkedForDrift(Start(Gates("ZoneIDTopology=false")), 2)
		Consistently(Drifted, "2s").Should(BeEmpty())
		Expect(AWS().Instances()).To(HaveLen(2))
	})

	It("get the ID that they lack, even in a zone that their class has lost, unless it would drift them", Ours, func() {
		stock := StartStock()
		lost, moved, excluding := NodeClass("lost"), NodePool("moved", "lost"), NodePool("excluding", "main")
		lost.Spec.SubnetSelectorTerms = AllZones()
		moved.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
		const d = "us-east-1d"
		inD, inA := Pods("moved", 1, OnPool("moved"), Selecting(ZoneLabel, d)), Pods("excluding", 1, OnPool("excluding"), Selecting(ZoneLabel, a))
		CreateReady(lost, NodeClass("main"), moved, excluding, inD, inA)
		nodes := append(Bound(inD), Bound(inA)...)
		stock.Kill()
		for _, node := range nodes {
			Edit(&node, func(node *corev1.Node) { delete(node.Labels, ZoneIDLabel) })
		}
		for _, claim := range Claims() {
			Edit(&claim, func(claim *karpv1.NodeClaim) { delete(claim.Labels, ZoneIDLabel) })
		}
		Edit(lost, func(class *awsv1.EC2NodeClass) {
			class.Spec.SubnetSelectorTerms = NodeClass("").Spec.SubnetSelectorTerms
		})
		Edit(excluding, func(pool *karpv1.NodePool) {
			pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, Requirement(ZoneIDLabel, corev1.NodeSelectorOpNotIn, AWS().ZoneID(a)))
		})
		stock = StartStock()
		Eventually(func() []awsv1.Subnet { return Get(lost).Status.Subnets }).Should(HaveLen(3))
		stock.Kill()

		controller := Start()
		Eventually(Claims).WithArguments("moved").Should(ConsistOf(HaveField("Labels", HaveKeyWithValue(ZoneIDLabel, AWS().ZoneID(d)))))
		Expect(Values(Nodes("moved"), ZoneIDLabel)).To(ConsistOf(AWS().ZoneID(d)))
		withheld := Claims("excluding")[0].Name
		Eventually(Messages("ZoneIDWithheld", withheld)).Should(ConsistOf(ContainSubstring(AWS().ZoneID(a))))
		checkedForDrift(controller, 2)
		Consistently(Drifted, "2s").ShouldNot(ContainElement(withheld))
		for _, zone := range []string{a, b, c, d} {
			Expect(Metric(controller, "plumbline_zone_info", "zone", zone, "zone_id", AWS().ZoneID(zone))()).To(Equal(1.0))
		}
	})
})

var _ = Describe("The annotation plumbline/zone-ids", func() {
	It("narrows a class at once, and a typo in it changes nothing, even after a restart", Ours, func() {
		controller := Start()
		class, workload := NodeClass("main"), Pods("web", 2, SpreadOver(2, ZoneLabel))
		annotate := func(value string) {
			Edit(class, func(class *awsv1.EC2NodeClass) {
				class.Annotations = lo.Assign(class.Annotations, map[string]string{"plumbline/zone-ids": value})
			})
		}
		zones := func() []string {
			return lo.Map(Get(class).Status.Subnets, func(s awsv1.Subnet, _ int) string { return s.Zone })
		}
		CreateReady(class, NodePool("default", "main"))
		annotate(" " + strings.ToUpper(AWS().ZoneID(a)) + " , " + AWS().ZoneID(b) + ",")
		Eventually(zones, "20s").Should(ConsistOf(a, b))
		Create(workload)
		Expect(zonesOf(workload)).To(ConsistOf(a, b))

		annotate(AWS().ZoneID(a) + ",use1-az22")
		Eventually(Messages("ConfigurationProblem", "main")).Should(ContainElement(And(ContainSubstring(`"use1-az22"`), ContainSubstring(AWS().ZoneID(c)))))
		controller.Kill()
		controller = Start()
		Eventually(Metric(controller, "controller_runtime_reconcile_total", "controller", "nodeclass")).ShouldNot(BeZero())
		checkedForDrift(controller, 2)
		Expect(zones()).To(ConsistOf(a, b))
		Expect(Drifted()).To(BeEmpty())

		By("drifting the nodes outside a valid narrowing")
		outside := lo.Filter(Claims(), func(claim karpv1.NodeClaim, _ int) bool { return claim.Labels[ZoneLabel] == b })
		annotate(AWS().ZoneID(a))
		Eventually(Drifted).Should(ConsistOf(outside[0].Name))
	})
})
