package rollout_test

import (
	"os"
	"slices"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

var _ = Describe("A roll", func() {
	It("loses one node to an image that breaks pods, stays halted through a restart, and is undone by a revert", Ours, func() {
		controller := start()
		class, pool, web := NodeClass("e2e"), rollingPool("e2e", apis.Careful), Pods("web", 4, CPU("2"))
		CreateReady(class, pool, web)
		old := Bound(web)
		Env().Agent.CrashPods(brokenImage)
		setImage(class, brokenImage)

		Eventually(Messages(apis.ReasonRolloutHalted, "e2e")).WithPolling(time.Second).Should(ContainElement(
			MatchRegexp(`Deployment default/web has 3 of the 4 Ready pods .* is in CrashLoopBackOff on node i-`)))
		Expect(Metric(controller, halted, "nodepool", "e2e")()).To(BeEquivalentTo(1))
		Expect(left(old)()).To(HaveLen(3))
		Eventually(tainted).Should(BeEmpty())

		By("holding no launch for a pending pod")
		extra := Pods("extra", 1, CPU("3"))
		Create(extra)
		Bound(extra)
		Delete(extra)

		By("restarting, with a new budget")
		controller.Kill()
		Edit(pool, func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "4"}} })
		controller = Start(quick)
		Eventually(Metric(controller, halted, "nodepool", "e2e")).WithPolling(time.Second).Should(BeEquivalentTo(1))
		Consistently(left(old), "25s", "1s").Should(HaveLen(3))

		By("reverting")
		setImage(class, "")
		Eventually(readyPods(web)).WithPolling(time.Second).Should(Equal(4))
		Eventually(Drifted).WithPolling(time.Second).Should(BeEmpty())
		Expect(left(old)()).To(HaveLen(3))
		Expect(Metric(controller, halted, "nodepool", "e2e")()).To(BeZero())
	})

	It("goes by AZ ID, moves each pod once, passes a held zone, and finishes at the pool's limit", Ours, func() {
		start()
		class, pool := NodeClass("e2e"), rollingPool("e2e", apis.ByZone)
		pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("24")}
		filler, web := Pods("filler", 6, CPU("3"), SpreadOver(3, ZoneLabel)), Pods("web", 12, CPU("1200m"))
		CreateReady(class, pool, filler)
		old := Bound(filler)
		Delete(filler)
		Eventually(PodsOf).WithArguments(filler).Should(BeEmpty())
		time.Sleep(2 * time.Second) // The filler's grace period.
		Create(web)
		Bound(web)
		zones := slices.Compact(slices.Sorted(slices.Values(Values(old, ZoneIDLabel))))
		held, _ := lo.Find(old, func(node corev1.Node) bool { return node.Labels[ZoneIDLabel] == zones[1] })
		Edit(&held, func(node *corev1.Node) { node.Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" })

		var order []string
		pods := sets.New[string]()
		watch := func() []string {
			going := lo.Uniq(lo.FilterMap(Claims(), func(claim karpv1.NodeClaim, _ int) (string, bool) {
				return claim.Labels[ZoneIDLabel], apis.Holds(&claim, karpv1.ConditionTypeDisruptionReason) && !apis.Holds(&claim, karpv1.ConditionTypeInstanceTerminating)
			}))
			Expect(len(going)).To(BeNumerically("<=", 1), "zones in which nodes are going")
			order = slices.Compact(append(order, going...))
			pods.Insert(lo.Map(PodsOf(web), func(pod corev1.Pod, _ int) string { return pod.Name })...)
			return left(old)()
		}
		setImage(class, "echo new")
		Eventually(watch, "6m", "500ms").Should(ConsistOf(held.Name))
		Expect(order).To(Equal(zones))
		Expect(Messages(apis.ReasonRolloutZonePassed, "e2e")()).To(ConsistOf(ContainSubstring("left in " + zones[1])))

		Edit(&held, func(node *corev1.Node) { delete(node.Annotations, karpv1.DoNotDisruptAnnotationKey) })
		Eventually(watch).WithPolling(500 * time.Millisecond).Should(BeEmpty())
		Eventually(recordOn(pool)).WithPolling(time.Second).Should(BeEmpty())
		watch()
		Expect(pods).To(HaveLen(2*12), "the pods before the roll, and one successor of each")
		Expect(len(Nodes())).To(BeNumerically("<=", 6))
	})

	It("drifts a static pool's nodes at their max-age, and leaves nothing in the official controller's way", Ours, func() {
		controller := start()
		pool := rollingPool("e2e", apis.Careful)
		pool.Spec.Replicas, pool.Spec.Disruption.Budgets = new(int64(3)), []karpv1.Budget{{Nodes: "3"}}
		pool.Annotations[apis.MaxAgeAnnotation] = "1m"
		CreateReady(NodeClass("e2e"), pool)
		Eventually(Nodes).Should(HaveLen(3))
		old := Nodes()
		web := Pods("web", 3)
		Create(web)
		Bound(web)
		release := Env().Agent.HoldBoots()
		Expect(Drifted()).To(BeEmpty())

		Eventually(Drifted, "80s", "1s").Should(HaveLen(3))
		Eventually(Messages(apis.ReasonDriftExplained)).WithPolling(time.Second).Should(ContainElement(ContainSubstring("plumbline/max-age")))
		Eventually(tainted).WithPolling(time.Second).Should(HaveLen(2))
		Eventually(Claims).Should(HaveLen(4))
		Consistently(Claims, "12s", "1s").Should(HaveLen(4), "one node goes first")

		By("taking the annotation off and putting it back")
		Edit(pool, func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "1"}} })
		record := recordOn(pool)()
		Edit(pool, func(pool *karpv1.NodePool) { delete(pool.Annotations, apis.RolloutAnnotation) })
		Eventually(tainted).Should(BeEmpty())
		Expect(recordOn(pool)()).To(BeEmpty())
		Edit(pool, func(pool *karpv1.NodePool) {
			pool.Annotations[apis.RolloutAnnotation], pool.Annotations[apis.RolloutRecordAnnotation] = string(apis.Careful), record
		})
		Eventually(tainted).Should(HaveLen(2))

		By("going back to the official controller")
		Edit(pool, func(pool *karpv1.NodePool) { pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}} })
		Expect(lo.Must(os.FindProcess(controller.PID())).Signal(syscall.SIGTERM)).To(Succeed())
		Eventually(controller.Exited).Should(BeTrue())
		Expect(tainted()).To(BeEmpty())
		Expect(controller.Log()).To(ContainSubstring("taking the taint off before stopping"))
		StartStock(quick)
		release()
		Eventually(Drifted).WithPolling(time.Second).Should(BeEmpty())
		Expect(len(left(old)())).To(BeNumerically(">=", 2), "the replacement that was under way leaves the pool one node to shed")
	})
})
