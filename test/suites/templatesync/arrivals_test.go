package templatesync_test

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// editDuringReplacement starts a disruption of the workload's node, and edits the pool while the replacement boots.
// It returns the replacement, once the workload runs there.
func editDuringReplacement(pool *karpv1.NodePool, workload *appsv1.Deployment, disrupt func(), change func(*karpv1.NodeClaimTemplate)) corev1.Node {
	GinkgoHelper()
	old, release := Bound(workload)[0], Env().Agent.HoldBoots()
	disrupt()
	Eventually(Claims, "90s").Should(And(HaveLen(2), HaveEach(HaveField("Status.ProviderID", Not(BeEmpty())))))
	editTemplate(pool, change)
	release()
	Eventually(PodsOf, "60s").WithArguments(workload).Should(ConsistOf(HaveField("Spec.NodeName", Not(BeElementOf("", old.Name)))))
	return Bound(workload)[0]
}

var _ = Describe("An edit while a pod is on its way to a replacement", Ours, func() {
	It("adds a taint only once the pod of a drifted node has arrived", func() {
		Start()
		class, pool, web := NodeClass("e2e"), teamPool("e2e", "e2e", "InPlace"), Pods("web", 1, Tolerating("dedicated"))
		CreateReady(class, pool, web)
		node := editDuringReplacement(pool, web, func() {
			Edit(class, func(class *awsv1.EC2NodeClass) { class.Spec.Tags = map[string]string{"new": "tag"} })
		}, func(t *karpv1.NodeClaimTemplate) { t.Spec.Taints = taints("dedicated=a:NoSchedule", "new:NoSchedule") })
		Eventually(taintsOf(node), soon).Should(ConsistOf(taints("dedicated=a:NoSchedule", "new:NoSchedule")))
	})

	It("keeps the label that the pod of a consolidated node selects", func() {
		Start()
		pool, web := teamPool("e2e", "e2e", "InPlace"), Pods("web", 1, CPU("1"), Selecting("team", "a"), Tolerating("dedicated"))
		pool.Spec.Template.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
			In(corev1.LabelInstanceTypeStable, "m5.2xlarge"), In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeOnDemand),
		}
		CreateReady(NodeClass("e2e"), pool, web)
		node := editDuringReplacement(pool, web, func() {
			Edit(pool, func(pool *karpv1.NodePool) {
				pool.Spec.Template.Spec.Requirements[0].Values = []string{"m5.2xlarge", "m5.large"}
				pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
				pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
			})
		}, relabel("b"))
		Eventually(Messages("TemplateNeedsReplacement", claimOf(node).Name), soon).Should(ContainElement(ContainSubstring(`label "team"`)))
		Expect(labelsOf(node)()).To(HaveKeyWithValue("team", "a"))
	})
})
