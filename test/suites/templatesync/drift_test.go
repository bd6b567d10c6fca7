package templatesync_test

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// frozen keeps drifted nodes in place, so that a spec can look at them.
func frozen(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
	return pool
}

const agentDaemonSet = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent}}
    spec:
      nodeSelector: {agent: "on"}
      tolerations: [{operator: Exists}]
      containers: [{name: pause, image: "registry.k8s.io/pause:3.10"}]`

var _ = Describe("An InPlace pool", Ours, func() {
	It("leaves to drift, and says why, each edit that a running node cannot take", func() {
		Start()
		pool := frozen(teamPool("e2e", "e2e", "InPlace"))
		pool.Spec.Template.Labels["agent"] = "on"
		pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, In("tier", "gold"))
		original := pool.Spec.Template.DeepCopy()
		CreateManifest(agentDaemonSet)
		node := launch(1, NodeClass("e2e"), pool)[0]
		claim := Claims()[0].Name

		for why, change := range map[string]func(*karpv1.NodeClaimTemplate){
			"would evict pods":        func(t *karpv1.NodeClaimTemplate) { t.Spec.Taints = taints("evict:NoExecute") },
			"DaemonSet default/agent": func(t *karpv1.NodeClaimTemplate) { delete(t.Labels, "agent") },
			"well-known label":        func(t *karpv1.NodeClaimTemplate) { t.Labels[corev1.LabelOSStable] = "linux" },
			"requirements also name":  func(t *karpv1.NodeClaimTemplate) { t.Labels["tier"] = "gold" },
			"startupTaints changed":   func(t *karpv1.NodeClaimTemplate) { t.Spec.StartupTaints = taints("cni:NoSchedule") },
			"expireAfter changed":     func(t *karpv1.NodeClaimTemplate) { t.Spec.ExpireAfter = karpv1.MustParseNillableDuration("100h") },
		} {
			By(why)
			editTemplate(pool, func(t *karpv1.NodeClaimTemplate) { relabel("b")(t); change(t) })
			Eventually(Messages("TemplateNeedsReplacement", claim), soon).Should(ContainElement(ContainSubstring(why)))
			Eventually(driftReasons("e2e"), soon).Should(ConsistOf("NodePoolDrifted"))
			Expect(labelsOf(node)()).To(Equal(node.Labels))
			Expect(taintsOf(node)()).To(Equal(original.Spec.Taints))
			editTemplate(pool, original.DeepCopyInto)
			Eventually(driftReasons("e2e"), soon).Should(BeEmpty())
		}
	})

	It("still drifts for its AMI, its subnets and its requirements", func() {
		Start()
		ami, subnet := NodeClass("ami"), NodeClass("subnet")
		pools := []*karpv1.NodePool{frozen(teamPool("ami", "ami", "InPlace")), frozen(teamPool("subnet", "subnet", "InPlace")), frozen(teamPool("requirements", "e2e", "InPlace"))}
		launch(1, ami, subnet, NodeClass("e2e"), pools[0], pools[1], pools[2])
		for _, pool := range pools {
			editTemplate(pool, relabel("b"))
		}
		Eventually(teams, soon).Should(ConsistOf("b", "b", "b"))

		Edit(ami, func(class *awsv1.EC2NodeClass) { class.Spec.AMISelectorTerms[0].Alias = "al2023@v20250101" })
		Edit(subnet, func(class *awsv1.EC2NodeClass) {
			class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{ID: AWS().Zones()[3].SubnetID}}
		})
		editTemplate(pools[2], func(t *karpv1.NodeClaimTemplate) {
			relabel("c")(t)
			t.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)}
		})
		Eventually(driftReasons("ami"), soon).Should(ConsistOf("AMIDrift"))
		Eventually(driftReasons("subnet"), soon).Should(ConsistOf("SubnetDrift"))
		Eventually(driftReasons("requirements"), soon).Should(ConsistOf("RequirementsDrifted"))
	})
})
