package rehearsal

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

const m5Large, m5XLarge = 0.096, 0.192

func TestASmallerSizeIsTakenUpByConsolidation(t *testing.T) {
	s := newStage(t)
	consolidating(s.pool)
	for _, pod := range s.run("db", 3, "cpu=1") {
		pod.Spec.Affinity = fleettest.Apart("db", corev1.LabelHostname)
	}
	with, without := s.compare(editing(allow(s.pool.DeepCopy(), "m5.large", "m5.xlarge")))
	s.Expect(without.Gone).To(BeEmpty())
	s.Expect(causes(with)).To(Equal(map[Cause]int{Consolidation: 3}))
	s.Expect(bought(with)).To(Equal(map[string]int{"m5.large": 3}))
	s.Expect(with.Gone[0].Successors).To(ConsistOf(HaveField("Type", "m5.large")))
	s.Expect(with.Gone[0].Pods).To(HaveLen(1))
	s.Expect([]float64{with.Today.Hourly, with.Bill.Hourly}).To(HaveExactElements(BeNumerically("~", 3*m5XLarge), BeNumerically("~", 3*m5Large)))
}

func TestNodesAreMergedAndEmptyOnesGo(t *testing.T) {
	s := newStage(t)
	s.run("web", 3, "cpu=2500m")
	s.Node(s.pool, "idle", "m5.2xlarge", fleettest.Zones[0]).Node.Spec.Taints = templatetest.Taints("other:NoSchedule")
	o := s.play(editing(consolidating(allow(s.pool.DeepCopy(), "m5.xlarge", "c5.2xlarge"))))
	s.Expect(causes(o)).To(Equal(map[Cause]int{Emptiness: 1, Consolidation: 3}))
	s.Expect(bought(o)).To(Equal(map[string]int{"c5.2xlarge": 1}))
}

func TestConsolidateAfterIsWaitedFor(t *testing.T) {
	s := newStage(t)
	s.run("web", 4, "cpu=500m")
	after := s.pool.DeepCopy()
	after.Spec.Disruption.ConsolidateAfter, after.Spec.Disruption.Budgets = karpv1.MustParseNillableDuration("1h"), []karpv1.Budget{{Nodes: "1"}}
	o := s.play(editing(after))
	s.Expect(o.Bill.Hourly).To(BeNumerically("~", m5XLarge))
	s.Expect(o.Duration).To(BeNumerically(">", time.Hour))
}

func TestAPoolThatTheChangeCannotReachIsLeftAlone(t *testing.T) {
	s := newStage(t)
	for _, pod := range s.run("web", 2, "cpu=3") {
		pod.Spec.NodeSelector = map[string]string{karpv1.NodePoolLabelKey: "main"}
	}
	other := s.Pool("other")
	other.Spec.Template.Spec.Taints = templatetest.Taints("other:NoSchedule")
	s.Node(other, "idle", "m5.large", fleettest.Zones[0])
	with, without := s.compare(s.roll())
	s.Expect(causes(with)).To(Equal(map[Cause]int{Drift: 2}))
	s.Expect([][]string{with.Played, without.Played}).To(HaveEach(ConsistOf("main")))
}

func TestAPoolThatOneSideReachesIsPlayedOnBoth(t *testing.T) {
	s := newStage(t)
	consolidating(s.pool)
	s.run("web", 1, "cpu=3")
	s.Node(s.pool, "idle", "m5.large", fleettest.Zones[0])
	with, without := s.compare(Change{Rollouts: []Rollout{{New: newPods("api", 1, "cpu=3")}}})
	s.Expect([]map[Cause]int{causes(with), causes(without)}).To(HaveEach(Equal(map[Cause]int{Emptiness: 1})))
}

func TestABudgetSetsThePace(t *testing.T) {
	took := func(nodes string) time.Duration {
		s := newStage(t)
		s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: nodes}}
		s.run("web", 6, "cpu=3")
		o := s.play(s.roll())
		s.Expect(causes(o)).To(Equal(map[Cause]int{Drift: 6}))
		s.Expect(o.Stalls).To(BeEmpty())
		return o.Duration
	}
	NewWithT(t).Expect([]time.Duration{took("100%"), took("2"), took("1")}).To(Equal([]time.Duration{90 * time.Second, 270 * time.Second, 540 * time.Second}))
}

func TestWhatStallsARoll(t *testing.T) {
	pool, now := diagnose.Pool("main"), time.Now()
	for name, c := range map[string]struct {
		arrange func(*stage, []*corev1.Pod)
		hold    Hold
		source  diagnose.Source
		// until is roughly how long the stall lasts, or 0.
		until    time.Duration
		stranded int
	}{
		"a closed budget": {arrange: func(s *stage, _ []*corev1.Pod) {
			s.pool.Spec.Disruption.Budgets = append(s.pool.Spec.Disruption.Budgets, karpv1.Budget{Nodes: "0"})
		}, hold: ByBudget, source: pool.At("spec.disruption.budgets[1]")},
		"a window": {arrange: func(s *stage, _ []*corev1.Pod) {
			began := now.UTC().Add(-time.Hour)
			s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Schedule: new(fmt.Sprintf("%d %d * * *", began.Minute(), began.Hour())), Duration: &metav1.Duration{Duration: 6 * time.Hour}}}
		}, hold: ByBudget, source: pool.At("spec.disruption.budgets[0]"), until: 5 * time.Hour},
		"a PDB": {arrange: func(s *stage, _ []*corev1.Pod) { s.Budget("strict", "web", 0) },
			hold: ByBlocker, source: diagnose.Object{Kind: "PodDisruptionBudget", Namespace: "shop", Name: "strict"}.At("spec.maxUnavailable")},
		"a PDB that a grace period overrides": {arrange: func(s *stage, _ []*corev1.Pod) {
			s.Budget("strict", "web", 0)
			s.nodes[0].Claim.Spec.TerminationGracePeriod = &metav1.Duration{Duration: 2 * time.Hour}
		}, hold: ByBlocker, source: diagnose.Object{Kind: "PodDisruptionBudget", Namespace: "shop", Name: "strict"}.At("spec.maxUnavailable"), until: 2 * time.Hour},
		"do-not-disrupt": {arrange: func(_ *stage, pods []*corev1.Pod) { pods[0].Annotations[karpv1.DoNotDisruptAnnotationKey] = "true" },
			hold: ByBlocker, source: diagnose.Object{Kind: "Pod", Namespace: "shop", Name: "web-0"}.At(doNotDisruptField)},
		"do-not-disrupt for a while": {arrange: func(_ *stage, pods []*corev1.Pod) {
			pods[0].Annotations[karpv1.DoNotDisruptAnnotationKey], pods[0].Status.StartTime = "3h", new(metav1.NewTime(now))
		}, hold: ByBlocker, source: diagnose.Object{Kind: "Pod", Namespace: "shop", Name: "web-0"}.At(doNotDisruptField), until: 3 * time.Hour},
		"a limit that the replacement is over": {arrange: func(s *stage, _ []*corev1.Pod) {
			allow(s.pool, "m5.2xlarge").Spec.Limits = limits("cpu=6", "memory=1Ti")
		},
			hold: ByLimit, source: pool.At("spec.limits.cpu"), stranded: 1},
		"a limit that the pool is over": {arrange: func(s *stage, _ []*corev1.Pod) { allow(s.pool, "c5.xlarge").Spec.Limits = limits("memory=10Gi") },
			hold: ByLimit, source: pool.At("spec.limits.memory")},
		"a pod that no type holds": {arrange: func(s *stage, _ []*corev1.Pod) { allow(s.pool, "m5.large") },
			hold: ByPod, source: diagnose.Object{Kind: "Pod", Namespace: "shop", Name: "web-0"}.At("spec"), stranded: 1},
		"a static pool at its limit": {arrange: func(s *stage, _ []*corev1.Pod) {
			s.pool.Spec.Replicas, s.pool.Spec.Limits = new(int64(1)), limits("nodes=1")
		},
			hold: ByLimit, source: pool.At("spec.limits.nodes")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t)
			c.arrange(s, s.run("web", 1, "cpu=3"))
			o := s.play(s.roll())
			s.Expect(o.Stalls).To(ConsistOf(And(HaveField("Hold", c.hold), HaveField("Source", c.source), HaveField("NodeClaims", s.claims()))))
			s.Expect(states(o)[Running]).To(Equal(c.stranded))
			if c.until == 0 {
				s.Expect(o.Stalls[0].Until).To(BeZero())
				s.Expect(o.Gone).To(BeEmpty())
				return
			}
			s.Expect(o.Stalls[0].Until).To(BeTemporally("~", now.Add(c.until), 30*time.Minute))
			s.Expect(causes(o)).To(Equal(map[Cause]int{Drift: 1}))
			s.Expect(o.Duration).To(BeNumerically("~", c.until, 30*time.Minute))
		})
	}
}

func TestALikeForLikeRollGoesOnAtTheLimit(t *testing.T) {
	s := newStage(t)
	s.pool.Spec.Limits = limits("cpu=12")
	s.run("web", 3, "cpu=3")
	s.Expect(bought(s.play(s.roll()))).To(Equal(map[string]int{"m5.xlarge": 3}))
}

func TestAHeldNodeExpiresAllTheSame(t *testing.T) {
	for lifetime, expired := range map[string]int{"25h": 1, "720h": 0} {
		s := newStage(t)
		s.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0"}}
		s.run("db", 1, "cpu=1")
		claim := s.nodes[0].Claim
		claim.Spec.ExpireAfter = karpv1.MustParseNillableDuration(lifetime)
		o := s.play(s.roll())
		s.Expect(o.Stalls).To(ConsistOf(And(HaveField("Hold", ByBudget), HaveField("FirstExpiry", claim.CreationTimestamp.Add(*claim.Spec.ExpireAfter.Duration)))))
		s.Expect([]int{causes(o)[Expiry], len(o.Come)}).To(HaveEach(expired))
	}
}

func TestADeletedPoolFillsItsFallbackToTheLimit(t *testing.T) {
	deleting := func(pdbs map[types.NamespacedName]*policyv1.PodDisruptionBudget) Outcome {
		s := newStage(t)
		s.run("web", 5, "cpu=3")
		allow(s.Pool("fallback"), "m5.xlarge").Spec.Limits = limits("cpu=8")
		return s.play(Change{Pools: map[string]*karpv1.NodePool{"main": nil}, Removed: s.claims(), PDBs: pdbs})
	}
	g, o := NewWithT(t), deleting(nil)
	g.Expect(causes(o)).To(Equal(map[Cause]int{Deletion: 5}))
	g.Expect(states(o)).To(Equal(map[PodState]int{Pending: 3}))
	g.Expect(o.Bill.Hourly).To(BeNumerically("~", 2*m5XLarge))

	key := types.NamespacedName{Namespace: "shop", Name: "web"}
	o = deleting(map[types.NamespacedName]*policyv1.PodDisruptionBudget{key: {Namespace: key.Namespace, Name: key.Name,
		Spec: policyv1.PodDisruptionBudgetSpec{MaxUnavailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}}}})
	g.Expect(states(o)).To(Equal(map[PodState]int{Pending: 1, Running: 2}), "the first pod that waits uses the budget up")
	g.Expect(o.Stalls).To(ConsistOf(And(HaveField("Hold", ByBlocker), HaveField("NodeClaims", HaveLen(2)), HaveField("Until", BeZero()))))
	g.Expect(o.Bill.Hourly).To(BeNumerically("~", 4*m5XLarge))
}

func TestAStaticPoolShrinksGrowsAndRolls(t *testing.T) {
	s := newStage(t)
	s.pool.Spec.Replicas = new(int64(4))
	s.run("web", 3, "cpu=3")
	s.nodes = append(s.nodes, s.Node(s.pool, "z-idle", "m5.xlarge", fleettest.Zones[0]))
	resized := func(replicas int64) Outcome {
		pool := s.pool.DeepCopy()
		pool.Spec.Replicas = &replicas
		return s.play(editing(pool))
	}
	s.Expect(resized(3).Gone).To(ConsistOf(HaveField("NodeClaim", "z-idle-claim")))
	s.Expect(states(resized(1))).To(Equal(map[PodState]int{Pending: 2}))
	s.Expect(bought(resized(6))).To(Equal(map[string]int{"m5.xlarge": 2}))

	rolled := s.play(s.roll())
	s.Expect(causes(rolled)).To(Equal(map[Cause]int{Drift: 4}))
	s.Expect(rolled.Come).To(HaveLen(4))
	s.Expect(rolled.Stranded).To(BeEmpty())
}

func TestMinValuesHoldsAReplacementBack(t *testing.T) {
	for minValues, replaced := range map[int]int{1: 1, 2: 0} {
		s := newStage(t)
		s.run("web", 1, "cpu=1")
		pool := consolidating(allow(s.pool.DeepCopy(), "m5.large", "m5.xlarge"))
		pool.Spec.Template.Spec.Requirements[1].MinValues = &minValues
		s.Expect(s.play(editing(pool)).Gone).To(HaveLen(replaced))
	}
}

func TestAFleetThatNeverRestsIsReported(t *testing.T) {
	s := newStage(t)
	s.run("web", 1, "cpu=1")
	pool := s.pool.DeepCopy()
	pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("10m")
	s.Expect(s.play(editing(pool)).Restless).To(HaveKeyWithValue("main", ContainSubstring("expires after 10m")))

	ctx, from := s.cluster()
	w := lo.Must(newWorld(withSettings(ctx), from, Change{}, time.Now()))
	for range mostReturns + 1 {
		s.Expect(w.restless()).To(BeEmpty())
		w.watchForCircles(w.nodes)
	}
	s.Expect(w.restless()).To(HaveKeyWithValue("main", ContainSubstring("keeps replacing")))
}

func TestWhatTheTimeDoesNotSufficeForIsUnfinished(t *testing.T) {
	s := newStage(t)
	s.run("web", 3, "cpu=3")
	s.limit = time.Nanosecond
	with, _ := s.compare(s.roll())
	s.Expect(with.Unfinished).To(ConsistOf("main"))
	s.Expect(with.Stalls).To(BeEmpty())
}

func TestWhatARollRestsOnIsSaid(t *testing.T) {
	s := newStage(t)
	pod := s.run("web", 1, "cpu=1")[0]
	s.Budget("strict", "web", 0)
	pod.CreationTimestamp, pod.Status.Conditions = metav1.Now(), []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse}}
	s.pool.Spec.Template.Spec.StartupTaints = templatetest.Taints("agent:NoExecute")
	s.Expect(s.play(s.roll()).Assumed).To(ConsistOf(ContainSubstring("PodDisruptionBudget shop/strict"), ContainSubstring("startup taint agent")))

	s.nodes[0].Claim.Spec.StartupTaints = s.pool.Spec.Template.Spec.StartupTaints
	s.Expect(s.play(s.roll()).Assumed).To(ConsistOf(ContainSubstring("PodDisruptionBudget")))

	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 2}}
	s.Expect(s.play(s.roll()).Stalls).To(ConsistOf(HaveField("Source.Name", "strict")), "a pod that has crashed is not starting")
}
