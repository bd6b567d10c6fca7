package templatesync_test

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// smallPool is a frozen InPlace teamPool of nodes with two CPUs.
func smallPool() *karpv1.NodePool {
	pool := frozen(teamPool("e2e", "e2e", "InPlace"))
	pool.Spec.Template.Spec.Requirements = append(pool.Spec.Template.Spec.Requirements, In(corev1.LabelInstanceTypeStable, "m5.large"))
	return pool
}

func daemonSet(name string, options ...PodOption) *appsv1.DaemonSet {
	like := Pods(name, 0, options...)
	return &appsv1.DaemonSet{ObjectMeta: like.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template}}
}

func critical(pod *corev1.PodTemplateSpec) { pod.Spec.PriorityClassName = "system-node-critical" }

// pair runs two workloads of one pod, each on a node of its own, and returns those nodes.
func pair(pool *karpv1.NodePool, first, second *appsv1.Deployment) (corev1.Node, corev1.Node) {
	GinkgoHelper()
	for _, workload := range []*appsv1.Deployment{first, second} {
		anyTaint(&workload.Spec.Template)
		workload.Spec.Template.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
	}
	CreateReady(NodeClass("e2e"), pool, first, second)
	return Bound(first)[0], Bound(second)[0]
}

func claimOf(node corev1.Node) *karpv1.NodeClaim {
	GinkgoHelper()
	claim, found := lo.Find(Claims(), func(claim karpv1.NodeClaim) bool { return claim.Status.NodeName == node.Name })
	Expect(found).To(BeTrue(), "the claim of %s", node.Name)
	return &claim
}

// expectLeftToDrift waits for the node's claim to drift with an event that has all the words, and checks that the node is as it was.
func expectLeftToDrift(node corev1.Node, words ...string) {
	GinkgoHelper()
	claim := claimOf(node).Name
	for _, word := range words {
		Eventually(Messages("TemplateNeedsReplacement", claim), soon).Should(ContainElement(ContainSubstring(word)))
	}
	Eventually(Drifted, soon).Should(ConsistOf(claim))
	Expect(labelsOf(node)()).To(Equal(node.Labels))
}

var _ = Describe("An edit that would cost a pod", Ours, func() {
	It("is left to drift on the node where the DaemonSet that it attracts would preempt one, and goes in place on the other", func() {
		Start()
		pool, big, scanner := smallPool(), Pods("big", 1, CPU("1500m")), daemonSet("scanner", CPU("900m"), Selecting("scan", "yes"), anyTaint, critical)
		full, roomy := pair(pool, big, Pods("small", 1, CPU("500m")))
		scanned := NodePool("scanned", "e2e")
		scanned.Spec.Template.Labels = map[string]string{"scan": "yes"}
		Create(scanner)
		launch(1, scanned)
		pod := PodsOf(big)[0]

		editTemplate(pool, func(t *karpv1.NodeClaimTemplate) { t.Labels["scan"] = "yes" })
		Eventually(Messages("TemplateNeedsReplacement", claimOf(roomy).Name), soon).Should(ContainElement(ContainSubstring("has no new pod in this pool")))
		Expect(labelsOf(roomy)()).NotTo(HaveKey("scan"), "its pod in another pool is from before the edit")

		By("going by its pod on the pool's first new node")
		Create(Pods("late", 1, CPU("500m"), Selecting("scan", "yes"), Selecting(karpv1.NodePoolLabelKey, pool.Name), anyTaint))
		Eventually(func() int32 { return Get(scanner).Status.NumberReady }, soon).Should(BeEquivalentTo(3))
		Eventually(Nodes, soon).Should(HaveEach(HaveField("Spec.Unschedulable", false)))
		Expect(labelsOf(roomy)()).To(HaveKeyWithValue("scan", "yes"))
		Consistently(PodsOf, "3s").WithArguments(big).Should(ConsistOf(HaveField("UID", pod.UID)))
		expectLeftToDrift(full, "DaemonSet default/scanner", `label "scan"`, "default/"+pod.Name)
	})

	It("is left to drift if a LimitRange could make the DaemonSet that it attracts preempt one", func() {
		Start()
		pool, big, scanner := smallPool(), Pods("big", 1, CPU("1700m"), anyTaint), daemonSet("scanner", Selecting("scan", "yes"), anyTaint, critical)
		scanner.Spec.Template.Spec.Containers[0].Resources = corev1.ResourceRequirements{}
		limits := &corev1.LimitRange{ObjectMeta: metav1.ObjectMeta{Namespace: scanner.Namespace, Name: "defaults"}}
		limits.Spec.Limits = []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: templatetest.Resources("cpu=500m")}}
		Create(limits, scanner)
		DeferCleanup(func() {
			Expect(client.IgnoreNotFound(Cluster.Client.Delete(context.Background(), limits))).To(Succeed())
		})
		CreateReady(NodeClass("e2e"), pool, big)
		node, pod := Bound(big)[0], PodsOf(big)[0]

		editTemplate(pool, func(t *karpv1.NodeClaimTemplate) { t.Labels["scan"] = "yes" })
		Consistently(PodsOf, "5s").WithArguments(big).Should(ConsistOf(HaveField("UID", pod.UID)))
		expectLeftToDrift(node, "DaemonSet default/scanner has no pod yet")
	})

	It("is left to drift on the node where a pod selects the old label, and goes in place on the other", func() {
		Start()
		pool, picky := smallPool(), Pods("picky", 1, Selecting("tier", "old"))
		pool.Spec.Template.Labels["tier"] = "old"
		needed, free := pair(pool, picky, Pods("easy", 1))
		pod := PodsOf(picky)[0]

		editTemplate(pool, func(t *karpv1.NodeClaimTemplate) { t.Labels["tier"] = "new" })
		Eventually(labelsOf(free), soon).Should(HaveKeyWithValue("tier", "new"))
		Consistently(labelsOf(needed), "2s").Should(HaveKeyWithValue("tier", "old"))
		Expect(RestartKubelet(needed)).To(BeEmpty())
		expectLeftToDrift(needed, "default/"+pod.Name, `label "tier"`)

		By("going in place after all, once the pod has left")
		Delete(picky)
		Eventually(labelsOf(needed), soon).Should(HaveKeyWithValue("tier", "new"))
		Eventually(Drifted, soon).Should(BeEmpty())
	})

	It("is taken off the claim again if the pod lands between the two writes, so that stock also drifts the node", func() {
		controller := Start()
		pool := smallPool()
		node := launch(1, NodeClass("e2e"), pool)[0]
		hash, lift := Get(pool).Hash(), refuseSteps(node)
		editTemplate(pool, relabel("no-nodes"))
		Eventually(Claims, soon).Should(HaveEach(HaveField("Labels", HaveKeyWithValue("team", "no-nodes"))))
		picky := Pods("picky", 1, CPU("100m"), Selecting("team", "a"), anyTaint)
		Create(picky)
		Bound(picky)
		lift()

		expectLeftToDrift(node, "default/"+PodsOf(picky)[0].Name, `label "team"`)
		Expect(claimOf(node)).To(And(HaveField("Labels", HaveKeyWithValue("team", "a")),
			HaveField("Annotations", HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, hash))))
		Eventually(Metric(controller, unconverged), soon).Should(BeZero())

		controller.Kill()
		stock := StartStock()
		Eventually(Metric(stock, "controller_runtime_reconcile_total", "controller", "nodeclaim.disruption")).ShouldNot(BeZero())
		Consistently(driftReasons("e2e"), "2s").Should(ConsistOf("NodePoolDrifted"))
	})
})

var _ = Describe("A repair that would cost a pod", Ours, func() {
	It("is withheld and reported, while a harmless one is made", func() {
		Start()
		pool := teamPool("e2e", "e2e", "")
		node := launch(1, NodeClass("e2e"), pool)[0]
		tamper(node, `{"metadata":{"labels":{"team":"b"}},"spec":{"taints":null}}`)
		picky := Pods("picky", 1, CPU("100m"), Selecting("team", "b"))
		Create(picky)
		Bound(picky)

		setMode(pool, "Repair")
		Eventually(taintsOf(node), soon).Should(Equal(taints("dedicated=a:NoSchedule")))
		Expect(labelsOf(node)()).To(HaveKeyWithValue("team", "b"))
		Eventually(Messages("TemplateRepairWithheld", node.Name), soon).Should(ConsistOf(
			And(ContainSubstring("default/"+PodsOf(picky)[0].Name), ContainSubstring(`label "team"`))))
	})
})

var _ = Describe("A taint that was dropped in place", Ours, func() {
	var pool *karpv1.NodePool
	var node corev1.Node
	var early *karpv1.NodeClaim

	// The taints go in the second of three edits. With this class, registration copies a claim's taints to its node.
	// It is a step of each spec, because it is where the official controller fails them.
	dropTaints := func() {
		Start()
		pool = strictPool("e2e")
		pool.Annotations = map[string]string{modeAnnotation: "InPlace"}
		node = launch(1, customClass("e2e", "--register-with-taints="+unregistered), frozen(pool))[0]
		for i := range 3 {
			team := fmt.Sprint("t", i)
			editTemplate(pool, func(t *karpv1.NodeClaimTemplate) {
				relabel(team)(t)
				t.Spec.Taints = lo.Ternary(i == 0, t.Spec.Taints, nil)
			})
			Eventually(teams, soon).Should(ConsistOf(team))
			early = lo.Ternary(i == 0, claimOf(node), early)
		}
		Expect(taintsOf(node)()).To(BeEmpty())
	}

	It("stays away when the claim is restored from a backup", func() {
		dropTaints()
		By("with its status, from before the edit, into a pool that now only repairs")
		setMode(pool, "Repair")
		late := claimOf(node)
		restore := func(backup *karpv1.NodeClaim) {
			Edit(backup, func(claim *karpv1.NodeClaim) { claim.Labels, claim.Annotations = backup.Labels, backup.Annotations })
		}
		restore(early)
		Consistently(taintsOf(node), "3s").Should(BeEmpty())
		restore(late)

		By("with a status that makes Karpenter register the node again")
		Eventually(func() error {
			claim := Get(late)
			claim.StatusConditions().SetUnknown(karpv1.ConditionTypeRegistered)
			return Cluster.Client.Status().Update(context.Background(), claim)
		}, soon).Should(Succeed())
		Eventually(func() bool { return Get(late).StatusConditions().IsTrue(karpv1.ConditionTypeRegistered) }, soon).Should(BeTrue())
		Expect(taintsOf(node)()).To(BeEmpty())
	})

	It("is not on the new node of a claim that is restored without its status", func() {
		dropTaints()
		backup := claimOf(node)
		// As if the cluster were lost: nothing drains the node, and nothing needs another.
		Delete(Pods("e2e", 0))
		Expect(Cluster.Client.Patch(context.Background(), backup.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"finalizers":null}}`)))).To(Succeed())
		Delete(backup.DeepCopy())
		restored := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: backup.Name, Labels: backup.Labels, Annotations: backup.Annotations}, Spec: backup.Spec}
		Create(restored)

		Eventually(func() string { return Get(restored).Status.NodeName }).ShouldNot(BeEmpty())
		Expect(taintsOf(corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: Get(restored).Status.NodeName}})()).To(BeEmpty())
	})
})
