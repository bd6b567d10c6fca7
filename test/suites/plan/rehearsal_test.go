package plan_test

import (
	"context"
	"regexp"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// The on-demand prices of an hour in us-east-1.
const m5Large, r6iLarge, r6i2XLarge = 0.096, 0.126, 0.504

// running starts the official controller on a few types and with no delays, so that a spec's set-up takes seconds.
func running(pools []*karpv1.NodePool, workloads ...*appsv1.Deployment) {
	GinkgoHelper()
	AWS().KeepInstanceTypes(regexp.MustCompile(`^(m5|r6i)\.`))
	AWS().SetDelays(awssim.Delays{})
	apply(NodeClass("main"))
	for _, pool := range pools {
		apply(pool)
	}
	StartStockDeployed(Variables{"FEATURE_GATES": "StaticCapacity=true", "BATCH_MAX_DURATION": "5s"})
	for _, pool := range pools {
		Eventually(func() bool { return Get(pool).StatusConditions().Root().IsTrue() }).Should(BeTrue())
		Eventually(func() []corev1.Node { return Nodes(pool.Name) }).Should(HaveLen(int(lo.FromPtr(pool.Spec.Replicas))))
	}
	Eventually(allInitialized).Should(BeTrue())
	for _, workload := range workloads {
		apply(workload)
	}
	for _, workload := range workloads {
		Bound(workload)
		Eventually(func() int32 { return Get(workload).Status.AvailableReplicas }).Should(Equal(*workload.Spec.Replicas))
	}
	Eventually(allInitialized).Should(BeTrue())
}

func allInitialized() bool {
	return lo.EveryBy(Claims(), func(claim karpv1.NodeClaim) bool {
		return claim.StatusConditions().IsTrue(karpv1.ConditionTypeInitialized)
	})
}

func apply(object client.Object) {
	GinkgoHelper()
	output, code := kubectl(Manifest(object), "apply", "--validate=false", "-f", "-")
	Expect(code).To(BeZero(), output)
}

func poolOf(name string, types ...string) *karpv1.NodePool {
	return NodePool(name, "main", In(corev1.LabelInstanceTypeStable, types...))
}

func limited(pool *karpv1.NodePool, cpus string) *karpv1.NodePool {
	pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse(cpus)}
	return pool
}

// stranded counts the plan's pods in a state, by workload.
func (r report) stranded(state string) map[string]int {
	inState := lo.Filter(r.StrandedPods, func(pod strandedPod, _ int) bool { return pod.State == state })
	return lo.CountValuesBy(inState, func(pod strandedPod) string { return pod.Workload.Name })
}

// expectPending waits until just the pods that the plan foretold have no node, and no node is on its way.
func expectPending(planned report) {
	GinkgoHelper()
	pending := func() map[string]int {
		var pods corev1.PodList
		Expect(Cluster.Client.List(context.Background(), &pods, client.InNamespace(Namespace), client.MatchingFields{"spec.nodeName": ""})).To(Succeed())
		if !allInitialized() {
			return nil
		}
		return lo.CountValuesBy(pods.Items, func(pod corev1.Pod) string { return pod.Labels["app"] })
	}
	// Karpenter makes its claims a second after the last pod came.
	Eventually(pending).MustPassRepeatedly(10).Should(Equal(planned.stranded("Pending")))
}

func dollars(amount float64) OmegaMatcher { return BeNumerically("~", amount, 0.0005) }

var _ = Describe("plan plays a change to its end", Parity, func() {
	It("when a pool allows a smaller size, and consolidation takes the node", func() {
		pool := poolOf("db", "r6i.2xlarge")
		pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
		running([]*karpv1.NodePool{pool}, Pods("pg", 1))

		pool.Spec.Template.Spec.Requirements[0].Values = []string{"r6i.2xlarge", "r6i.large"}
		planned, code := plan(Manifest(pool), "-f", "-")
		Expect(planned.Nodes).To(ConsistOf(And(HaveField("Action", "Replace"), HaveField("Estimated", true))))
		Expect(planned.Bill).To(And(HaveField("Before", dollars(r6i2XLarge)), HaveField("After", dollars(r6iLarge))))
		Expect(code).To(Equal(1))

		// Karpenter spares a node that it nominated in the last 10 s, and then looks again in five minutes, or when a pool
		// changes. So the weight keeps changing.
		Eventually(func() []string {
			pool.Spec.Weight = new(lo.FromPtr(pool.Spec.Weight)%100 + 1)
			Edit(pool, func(live *karpv1.NodePool) { live.Spec = pool.Spec })
			return Values(Nodes("db"), corev1.LabelInstanceTypeStable)
		}).WithPolling(time.Second).Should(ContainElement("r6i.large"))
	})

	It("when a new DaemonSet does not fit the nodes that are full, and when a Deployment asks for 40 CPUs", func() {
		api := Pods("api", 1, CPU("200m"), Selecting(ZoneLabel, "us-east-1b"))
		running([]*karpv1.NodePool{poolOf("web", "m5.large")}, Pods("full", 2, CPU("1800m"), Selecting(ZoneLabel, "us-east-1a")), api)

		CPU("40")(&api.Spec.Template)
		huge, code := plan(Manifest(api), "-f", "-")
		Expect(huge.stranded("Pending")).To(Equal(map[string]int{"api": 1}))
		Expect(code).To(Equal(1))

		from := Pods("agent", 0, CPU("500m"))
		agent := &appsv1.DaemonSet{ObjectMeta: from.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: from.Spec.Selector, Template: from.Spec.Template}}
		planned, code := plan(Manifest(agent), "-f", "-")
		Expect(planned.stranded("Pending")).To(Equal(map[string]int{"agent": 2}))
		Expect(planned.Nodes).To(HaveEach(HaveField("Action", "Keep")))
		Expect(code).To(Equal(1))

		apply(agent)
		apply(api)
		expectPending(report{StrandedPods: append(planned.StrandedPods, huge.StrandedPods...)})
	})

	It("when a pool is deleted, and its fallback has a limit", func() {
		first := poolOf("first", "m5.large")
		first.Spec.Weight = new(int32(10))
		running([]*karpv1.NodePool{first, limited(poolOf("fallback", "m5.large"), "2")}, Pods("web", 3, CPU("1500m")))

		planned, code := plan("", "--delete", "nodepool/first")
		Expect(planned.stranded("Pending")).To(Equal(map[string]int{"web": 2}))
		Expect(planned.Bill).To(And(HaveField("Before", dollars(3*m5Large)), HaveField("After", dollars(m5Large))))
		Expect(code).To(Equal(1))

		Delete(first)
		expectPending(planned)
	})

	It("when a static pool shrinks", func() {
		pool := poolOf("fixed", "m5.large")
		pool.Spec.Replicas = new(int64(3))
		running([]*karpv1.NodePool{pool}, Pods("web", 3, CPU("1500m")))

		pool.Spec.Replicas = new(int64(1))
		planned, code := plan(Manifest(pool), "-f", "-")
		Expect(planned.stranded("Pending")).To(Equal(map[string]int{"web": 2}))
		Expect(planned.Bill.After).To(dollars(m5Large))
		Expect(code).To(Equal(1))

		apply(pool)
		expectPending(planned)
	})

	It("when expireAfter becomes Never under a closed budget, and the node expires all the same", func() {
		pool := poolOf("db", "m5.large")
		pool.Spec.Template.Spec.ExpireAfter, pool.Spec.Disruption.Budgets = karpv1.MustParseNillableDuration("12h"), []karpv1.Budget{{Nodes: "0"}}
		running([]*karpv1.NodePool{pool}, Pods("pg", 1))
		claim := Claims()[0]

		pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("Never")
		planned, code := plan(Manifest(pool), "-f", "-")
		Expect(planned.Stalls).To(ConsistOf(And(HaveField("NodePool", "db"), HaveField("NodeClaims", ConsistOf(claim.Name)),
			HaveField("Field", ContainSubstring("budgets[0]")), HaveField("FirstExpiry", BeTemporally("==", claim.CreationTimestamp.Add(12*time.Hour))))))
		Expect(code).To(Equal(1))

		apply(pool)
		Eventually(Drifted).Should(ConsistOf(claim.Name))
		Expect(Get(&claim).Spec.ExpireAfter.Duration).To(HaveValue(Equal(12 * time.Hour)))
	})

	It("in a drill that loses a zone, and in one that triples the load", func() {
		// The controller's own pod is in zone a.
		pinned, web := Pods("pinned", 1, CPU("1500m"), Selecting(ZoneLabel, "us-east-1b")), Pods("web", 2, CPU("1500m"), OnPool("web"))
		OnPool("zonal")(&pinned.Spec.Template)
		running([]*karpv1.NodePool{poolOf("zonal", "m5.large"), limited(poolOf("web", "m5.large"), "8")}, pinned, web)

		for _, zone := range []string{"us-east-1b", AWS().ZoneID("us-east-1b")} {
			lost, code := plan("", "--lose-zone", zone)
			Expect(lost.stranded("Pending")).To(Equal(map[string]int{"pinned": 1}))
			Expect(lost.Bill.After).To(dollars(2 * m5Large))
			Expect(code).To(Equal(1))
		}

		planned, code := plan("", "--scale", "3x")
		Expect(planned.stranded("Pending")).To(Equal(map[string]int{"web": 2}))
		Expect(planned.StrandedPods).To(ContainElement(HaveField("Message", ContainSubstring("limit"))))
		Expect(planned.Bill.After).To(dollars(7 * m5Large))
		Expect(code).To(Equal(1))

		for _, workload := range []*appsv1.Deployment{pinned, web} {
			Edit(workload, func(live *appsv1.Deployment) { *live.Spec.Replicas *= 3 })
		}
		expectPending(planned)
		Expect(Claims()).To(HaveLen(7))
	})
})
