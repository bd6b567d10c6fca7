package parity_test

import (
	"context"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/agent"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func readyCondition(status corev1.ConditionStatus) OmegaMatcher {
	return HaveField("Status.Conditions", ContainElement(And(HaveField("Type", corev1.PodReady), HaveField("Status", status))))
}

// The other suites rely on these faults being there to find.
var _ = Describe("The environment", Parity, func() {
	It("initializes a node late, probes its pods, gives them their grace, and admits them again at a restart", func(ctx context.Context) {
		Start()
		release := Env().Agent.HoldCloudController()
		pool := NodePool("e2e", "e2e", In(corev1.LabelInstanceTypeStable, "m5.2xlarge"))
		pool.Spec.Template.Labels = map[string]string{"tier": "old"}
		picky, unready := Pods("picky", 1, Selecting("tier", "old")), Pods("unready", 1, NeverReady(), Grace(3600))
		CreateReady(NodeClass("e2e"), pool, picky)

		Eventually(Nodes).Should(ConsistOf(HaveField("Labels", HaveKey(karpv1.NodeRegisteredLabelKey))))
		node := Nodes()[0]
		Expect(node.Spec.Taints).To(ContainElement(agent.Uninitialized))
		Edit(&node, func(node *corev1.Node) {
			node.Labels[ZoneIDLabel] = "kept"
			delete(node.Labels, corev1.LabelTopologyRegion)
		})
		release()
		Expect(Bound(picky)[0].Labels).To(And(HaveKeyWithValue(ZoneIDLabel, "kept"), HaveKeyWithValue(corev1.LabelTopologyRegion, awssim.Region)))

		Create(unready)
		Eventually(PodsOf).WithArguments(picky).Should(ConsistOf(readyCondition(corev1.ConditionTrue)))
		Eventually(PodsOf).WithArguments(unready).Should(ConsistOf(readyCondition(corev1.ConditionFalse)))
		slow := &PodsOf(unready)[0]
		Expect(Cluster.Client.Delete(ctx, slow)).To(Succeed())
		Consistently(func() corev1.PodPhase { return Get(slow).Status.Phase }, "2s").Should(Equal(corev1.PodRunning))

		Expect(RestartKubelet(node)).To(BeEmpty())
		pod := &PodsOf(picky)[0]
		Edit(&node, func(node *corev1.Node) { node.Labels["tier"] = "new" })
		Expect(RestartKubelet(node)).To(ContainElement(pod.Name))
		Expect(Get(pod).Status).To(And(HaveField("Phase", corev1.PodFailed), HaveField("Reason", "NodeAffinity")))
	})

	It("does not boot a kubelet with a label that it may not set", func() {
		Start()
		class := NodeClass("e2e")
		class.Spec.UserData = new(`{apiVersion: node.eks.aws/v1alpha1, kind: NodeConfig, spec: {kubelet: {flags: ["--node-labels=node-role.kubernetes.io/web="]}}}`)
		class.Spec.AMIFamily, class.Spec.AMISelectorTerms = &awsv1.AMIFamilyCustom, []awsv1.AMISelectorTerm{{ID: awssim.ImageAMD64}}
		CreateReady(class, NodePool("e2e", "e2e"), Pods("web", 1))
		Eventually(Env().Agent.BootFailures).Should(ContainElement(MatchError(ContainSubstring("node-role.kubernetes.io/web"))))
		Expect(Nodes()).To(BeEmpty())
	})

	It("interrupts a spot instance, whose pod moves before the notice is up", func() {
		Start()
		web := Pods("web", 1)
		CreateReady(NodeClass("e2e"), NodePool("e2e", "e2e", In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)), web)
		old := Bound(web)[0]

		Expect(AWS().Interrupt(lo.FirstOrEmpty(AWS().Instances()).ID, time.Hour)).To(Succeed())
		replaced(old, web)
		Eventually(Messages("SpotInterrupted")).ShouldNot(BeEmpty())
		Eventually(AWS().QueueLength).Should(BeZero())
	})
})
