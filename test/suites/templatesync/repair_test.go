package templatesync_test

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// tamper applies a merge patch as the field manager "meddler".
func tamper(node corev1.Node, patch string) {
	GinkgoHelper()
	Expect(Cluster.Client.Patch(context.Background(), node.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(patch)), client.FieldOwner("meddler"))).To(Succeed())
}

var _ = Describe("A change on a running node", Ours, func() {
	It("is reported with its author by default and under a mistyped mode, and undone under Repair until that becomes a fight", func() {
		controller := Start()
		pool := strictPool("e2e")
		node := launch(1, NodeClass("e2e"), pool)[0]
		tamper(node, `{"metadata":{"labels":{"team":"b","theirs":"1","karpenter.sh/capacity-type":null,"topology.k8s.aws/zone-id":null}},
			"spec":{"taints":[{"key":"theirs","effect":"NoSchedule"}]}}`)

		Eventually(Messages("TemplateDiverged", node.Name), soon).Should(ConsistOf(And(
			ContainSubstring(`label team=a has the value "b" (set by "meddler")`),
			ContainSubstring("label karpenter.sh/capacity-type=on-demand is missing"),
			ContainSubstring(`taint dedicated=a:NoSchedule is missing (taints last written by "meddler")`))))
		Expect(Metric(controller, diverged, "nodepool", "e2e")()).To(Equal(1.0))

		setMode(pool, "repair")
		Eventually(Messages("ConfigurationProblem", "e2e"), soon).Should(ContainElement(ContainSubstring(`is "repair", which is treated as Report`)))
		Consistently(labelsOf(node), "2s").Should(HaveKeyWithValue("team", "b"))

		setMode(pool, "Repair")
		node.Labels["theirs"] = "1"
		Eventually(labelsOf(node), soon).Should(Equal(node.Labels))
		Expect(taintsOf(node)()).To(ConsistOf(taints("theirs:NoSchedule", "dedicated=a:NoSchedule")))
		Eventually(Messages("TemplateRepaired", node.Name), soon).Should(HaveLen(1))
		Eventually(Messages("TemplateDiverged", node.Name), soon).Should(ContainElement(HavePrefix("Node differs from NodePool e2e: taint evict:NoExecute is missing")))

		Edit(&node, func(node *corev1.Node) { node.Spec.Taints = append(node.Spec.Taints, taints("evict:NoExecute")...) })
		Eventually(Metric(controller, diverged), soon).Should(BeZero())

		By("backing off from another controller that keeps undoing the repair")
		Eventually(func() []string {
			tamper(node, `{"metadata":{"labels":{"team":"b"}}}`)
			return Messages("TemplateRepairBackOff", node.Name)()
		}, soon).Should(ConsistOf(ContainSubstring(`"meddler"`)))
		Consistently(labelsOf(node), "2s").Should(HaveKeyWithValue("team", "b"))
	})
})

var _ = Describe("An edit of a pool that is not InPlace", Parity, func() {
	It("drifts its nodes and leaves them as they are", func() {
		Running()
		pools := []*karpv1.NodePool{frozen(teamPool("report", "e2e", "")), frozen(teamPool("repair", "e2e", "Repair"))}
		launch(1, NodeClass("e2e"), pools[0], pools[1])

		for _, pool := range pools {
			editTemplate(pool, relabel("b"))
			Eventually(driftReasons(pool.Name), soon).Should(ConsistOf("NodePoolDrifted"))
			Expect(Values(Nodes(pool.Name), "team")).To(ConsistOf("a"))
		}
	})
})

var _ = Describe("Taking over from stock", Ours, func() {
	It("only reports a node that registered without its taints, and leaves a drifted claim drifted", func() {
		stock := StartStock()
		untainted, drifted := teamPool("untainted", "flag", ""), frozen(teamPool("drifted", "e2e", "InPlace"))
		node := launch(1, classWith("flag", nodeConfig("'--register-with-taints='")), NodeClass("e2e"), untainted, drifted)[0]
		editTemplate(drifted, relabel("b"))
		Eventually(driftReasons("drifted"), soon).Should(ConsistOf("NodePoolDrifted"))
		stock.Kill()
		Start()

		Eventually(Messages("TemplateDiverged", node.Name), soon).Should(ConsistOf(ContainSubstring("taint dedicated=a:NoSchedule is missing")))
		Expect(taintsOf(node)()).To(BeEmpty())
		setMode(untainted, "Repair")
		Eventually(taintsOf(node), soon).Should(Equal(taints("dedicated=a:NoSchedule")))

		Eventually(Messages("TemplateNeedsReplacement", "drifted"), soon).Should(ConsistOf(ContainSubstring("already drifted")))
		Expect(driftReasons("drifted")()).To(ConsistOf("NodePoolDrifted"))
		Expect(teams()).To(HaveEach("a"))
	})
})
