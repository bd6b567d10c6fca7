package parity_test

import (
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

func TestParity(t *testing.T) { Run(t, "Parity with stock") }

// replaced waits until a node has gone and the workload runs on another, which it returns.
func replaced(old corev1.Node, workload *appsv1.Deployment) corev1.Node {
	GinkgoHelper()
	Eventually(func() []string { return Values(Nodes(), corev1.LabelHostname) }).ShouldNot(ContainElement(old.Labels[corev1.LabelHostname]))
	return Bound(workload)[0]
}

var _ = Describe("A node", Parity, func() {
	var (
		class *awsv1.EC2NodeClass
		pool  *karpv1.NodePool
		web   *appsv1.Deployment
	)
	BeforeEach(func() {
		class, pool, web = NodeClass("e2e"), NodePool("e2e", "e2e"), Pods("web", 1, OnPool("e2e"))
		Running()
	})

	It("is launched for a pending pod, with the pool's labels and taints", func() {
		taint := corev1.Taint{Key: "team", Value: "web", Effect: corev1.TaintEffectNoSchedule}
		pool.Spec.Template.Labels, pool.Spec.Template.Spec.Taints = map[string]string{"team": "web"}, []corev1.Taint{taint}
		web = Pods("web", 1, OnPool("e2e"), Tolerating("team"))
		CreateReady(class, pool, web)

		node := Bound(web)[0]
		Expect(node.Labels).To(And(HaveKeyWithValue("team", "web"), HaveKey(ZoneIDLabel), HaveKey(corev1.LabelInstanceTypeStable)))
		Expect(node.Spec.Taints).To(ConsistOf(taint))
		Expect(Claims("e2e")).To(ConsistOf(HaveField("Status.ProviderID", node.Spec.ProviderID)))
	})

	It("is consolidated into a smaller one when most of its pods go", func() {
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		web = Pods("web", 7, OnPool("e2e"))
		CreateReady(class, pool, web)
		large := Bound(web)[0]

		Edit(web, func(web *appsv1.Deployment) { web.Spec.Replicas = new(int32(1)) })
		small := replaced(large, web)
		Expect(small.Status.Capacity.Cpu().Value()).To(BeNumerically("<", large.Status.Capacity.Cpu().Value()))
	})

	It("is replaced when its EC2NodeClass drifts", func() {
		CreateReady(class, pool, web)
		old := Bound(web)[0]

		Edit(class, func(class *awsv1.EC2NodeClass) { class.Spec.Tags = map[string]string{"edited": "true"} })
		Expect(replaced(old, web).Annotations[awsv1.AnnotationEC2NodeClassHash]).To(And(Not(BeEmpty()), Not(Equal(old.Annotations[awsv1.AnnotationEC2NodeClassHash]))))
	})

	It("is replaced when it expires", func() {
		Env() // A real node does not boot this quickly.
		pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("15s")
		CreateReady(class, pool, web)
		old := Bound(web)[0]
		born := Claims("e2e")[0].CreationTimestamp

		Expect(replaced(old, web).CreationTimestamp.Sub(born.Time)).To(BeNumerically(">=", 15*time.Second))
	})

	It("is drained and terminated when it is deleted, and leaves nothing behind with its pool and class", func() {
		account := AWS()
		CreateReady(class, pool, web)
		old := Bound(web)[0]

		Delete(&old)
		successor := Bound(web)[0]
		Expect(lo.Map(account.Instances(), func(i awssim.Instance, _ int) string { return i.ProviderID() })).To(ConsistOf(successor.Spec.ProviderID))

		Delete(web)
		Delete(&successor)
		Delete(pool)
		Delete(class)
		Expect(account.Instances()).To(BeEmpty())
		Expect(account.Templates()).To(BeEmpty())
	})

	It("is launched in another zone when the preferred one has no capacity", func() {
		full := AWS().Zones()[0].Name
		AWS().SetFleetErrors(func(o awssim.Offering) string {
			return lo.Ternary(o.Zone.Name == full, "InsufficientInstanceCapacity", "")
		})
		pool = NodePool("e2e", "e2e", In(corev1.LabelInstanceTypeStable, "m5.large"))
		web.Spec.Template.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 1, Preference: corev1.NodeSelectorTerm{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: ZoneLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{full}}},
			}}},
		}}
		CreateReady(class, pool, web)

		Expect(Bound(web)[0].Labels[ZoneLabel]).NotTo(Equal(full))
		Eventually(Messages("InsufficientCapacityError")).Should(ContainElement(ContainSubstring(full)))
	})
})
