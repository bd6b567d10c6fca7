package nodes_test

import (
	"context"
	"net/http"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// The plugin needs nothing from our controller, so these pass on the official one too.
var _ = Describe("why, for a node", Parity, func() {
	It("says why it has its type, and names every blocker of its consolidation; without them it goes", func() {
		Start()
		pool, web, large := NodePool("e2e", "e2e"), Pods("web", 1, CPU("500m")), Pods("large", 1, CPU("6"), Selecting(corev1.LabelArchStable, "amd64"))
		CreateReady(NodeClass("e2e"), pool, large)
		node := Bound(large)[0]
		Create(web)
		Bound(web)
		name, pinning := "node/"+node.Name, "pod default/"+PodsOf(large)[0].Name
		expectWhy(name, 0, "Why this type", "spec.nodeSelector[kubernetes.io/arch] of "+pinning+" rules out", pinning+" requests 6) rules out")

		Delete(large)
		budget := protect(web)
		Edit(&node, func(node *corev1.Node) { node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" })
		Edit(pool, func(pool *karpv1.NodePool) {
			pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "100%"}, {Nodes: "0"}}
		})
		expectWhy(name, 0, "Otherwise Karpenter would replace it", "Karpenter's built-in on-demand prices", "consolidateAfter: Never",
			"has karpenter.sh/do-not-disrupt", "PodDisruptionBudget default/web", "spec.disruption.budgets[1]")
		expectWhy("nodepool/e2e", 0, node.Name+": It stays", "Set consolidateAfter to 10m", "Rehearsed: it", "Underutilized: none for as long as budgets[1] stands")

		Delete(budget)
		Edit(&node, func(node *corev1.Node) { delete(node.Annotations, karpv1.DoNotDisruptAnnotationKey) })
		Edit(pool, func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = pool.Spec.Disruption.Budgets[:1] })
		consolidateAfter(pool, "0s")
		expectGone(node)
	})

	It("names what it drifted by, what holds up its replacement, and then what holds up its deletion", func() {
		Start()
		class, web := NodeClass("e2e"), Pods("web", 1)
		CreateReady(class, NodePool("e2e", "e2e"), web)
		node, budget, claim := Bound(web)[0], protect(web), Claims()[0]
		Edit(class, func(class *awsv1.EC2NodeClass) {
			class.Spec.Tags, class.Spec.AMISelectorTerms[0].Alias = map[string]string{"team": "a"}, "al2023@v20250101"
		})
		expectWhy("nodeclaim/"+claim.Name, 1, "its replacement is held up", "EC2NodeClass e2e changed in spec.tags",
			"runs the image "+claim.Status.ImageID, "now selects ami-", "PodDisruptionBudget default/web")

		attachment := &storagev1.VolumeAttachment{
			// Its finalizer stands for a driver that does not answer.
			ObjectMeta: metav1.ObjectMeta{Name: "csi-1", Finalizers: []string{"external-attacher/ebs-csi-aws-com"}},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: "ebs.csi.aws.com", NodeName: node.Name, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new("data")}},
		}
		Create(attachment)
		Expect(Cluster.Client.Delete(context.Background(), &claim)).To(Succeed())
		expectWhy("node/"+node.Name, 1, "It is being deleted", "no terminationGracePeriod",
			"PodDisruptionBudget default/web allows no eviction of pod default/"+PodsOf(web)[0].Name, "PersistentVolume data is still attached")

		Delete(budget)
		Edit(attachment, func(attachment *storagev1.VolumeAttachment) { attachment.Finalizers = nil })
		Delete(attachment)
		expectGone(node)
	})

	It("says at which stage a new one waits, and for what", func() {
		Start()
		pool, web := NodePool("e2e", "e2e"), Pods("web", 1)
		pool.Spec.Template.Spec.StartupTaints = []corev1.Taint{{Key: "cni", Effect: corev1.TaintEffectNoSchedule}}
		CreateReady(NodeClass("e2e"), pool)
		allow, boot := AWS().Inject(func(call awssim.Call) *awssim.Error {
			return lo.Ternary(call.Action == "CreateFleet", &awssim.Error{Code: "UnauthorizedOperation", Message: "You are not authorized.", Status: http.StatusForbidden}, nil)
		}), Env().Agent.HoldBoots()
		Create(web)
		Eventually(Claims).Should(HaveLen(1))
		claim := "nodeclaim/" + Claims()[0].Name

		expectWhy(claim, 1, "The launch fails with Unauthorized", "not authorized to perform")
		allow()
		expectWhy(claim, 0, "its kubelet has not joined")
		boot()
		expectWhy(claim, 0, "the startup taint cni:NoSchedule", "spec.startupTaints[0]")
		Edit(&Nodes()[0], func(node *corev1.Node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == "cni" })
		})
		Bound(web)
	})
})
