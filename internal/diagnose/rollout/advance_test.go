package rollout_test

import (
	"fmt"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

func fiveNodes(t *testing.T) *world { return newWorld(t, apis.Careful, "a1", "a2", "a3", "a4", "a5") }

func TestOneNodeGoesFirstAndThenAsManyAsTheBudgetAllows(t *testing.T) {
	w := fiveNodes(t)
	w.Expect(w.record().Moving(w.now)).To(BeFalse(), "a roll that has begun no step has no taint")
	w.begin("a1")
	w.wait(time.Minute)
	w.Expect(w.next()).To(BeEmpty())
	w.Expect(w.record().Moving(w.now)).To(BeTrue())
	w.replace("a1", isReady)
	w.wait(9 * time.Second)
	w.Expect(w.next()).To(BeEmpty(), "the pod has to stay Ready")
	w.wait(time.Second)
	w.succeed("a2", "a3", "a4")
	w.Expect(w.record().Count(w.claims)).To(Equal(rollout.Counts{Waiting: 1, Replaced: 4}))

	w.wait(time.Minute)
	w.Expect([]bool{w.record().Moving(w.now), w.record().HoldsConsolidation(w.now)}).To(HaveEach(BeFalse()), "while it waits, as for a window")
	w.pool.Spec.Disruption.Budgets = []karpv1.Budget{{Nodes: "0", Schedule: new("@daily"), Duration: &metav1.Duration{Duration: 8 * time.Hour}}}
	w.Expect(w.record().Progress(w.pool, w.claims, w.now)).To(And(
		HaveField("Phase", rollout.WaitingForBudget), HaveField("Message", "The pool's budgets allow none before Wed 08:00 UTC (budgets[0])."), HaveField("Summary()", "4 of 5 nodes replaced")))
	w.succeed("a5")
	w.Expect(w.record()).To(BeNil())
}

func TestWhatBecomesOfTheFirstNodesPods(t *testing.T) {
	const web, job = "ReplicaSet/web", "Job/report"
	for name, c := range map[string]struct {
		// before is done before the step begins, and after when a1 is gone and n is up.
		before, after func(*world)
		wait          time.Duration
		next          int
		evidence      string
	}{
		"Ready on the new node": {after: func(w *world) { w.pod(web, "n", isReady) }, next: 3},
		"Ready on an old one":   {after: func(w *world) { w.pod(web, "a2", isReady) }, next: 1},
		"and only a DaemonSet's and a stranger's on the new one": {next: 1, after: func(w *world) {
			w.pod(web, "a2", isReady)
			w.pod("DaemonSet/logs", "n", isReady)
			w.pod("ReplicaSet/other", "n", isReady)
		}},
		"Ready on a node that the change is not for": {before: func(w *world) { w.undrift("a5") }, after: func(w *world) { w.pod(web, "a5", isReady) }, next: 1},
		"crashing":          {after: func(w *world) { w.pod(web, "n", crashes) }, evidence: "ReplicaSet shop/web has 4 of the 5 Ready pods that it had before they were moved. Its pod pod-4 is in CrashLoopBackOff on node n."},
		"crashing at first": {after: func(w *world) { w.pod(web, "n", crashes) }, wait: 50 * time.Second},
		"Ready between crashes": {after: func(w *world) {
			w.pod(web, "n", isReady).Status.ContainerStatuses = []corev1.ContainerStatus{{RestartCount: 3}}
		}},
		"slow":        {after: func(w *world) { w.pod(web, "n", isUnready) }},
		"never Ready": {after: func(w *world) { w.pod(web, "n", isUnready) }, wait: 6 * time.Minute, evidence: "is not Ready after 5 minutes"},
		"as slow as their probe says": {wait: 30 * time.Minute, after: func(w *world) {
			w.pod(web, "n", isUnready).Spec.Containers[0].StartupProbe = &corev1.Probe{PeriodSeconds: 60, FailureThreshold: 30}
		}},
		"pulling an image":   {after: func(w *world) { w.pod(web, "n", inPhase(corev1.PodPending)) }, wait: 9 * time.Minute},
		"left with no node":  {after: func(w *world) { w.pod(web, "", inPhase(corev1.PodPending)) }, wait: 11 * time.Minute, evidence: "has no node after 10 minutes"},
		"refused by a quota": {wait: 6 * time.Minute, evidence: "have not been made again"},
		"failing and made again": {wait: time.Second, evidence: "end before they are Ready", after: func(w *world) {
			for range 25 {
				pod := w.pod(web, "n", isUnready)
				w.wait(30 * time.Second)
				pod.Status.Phase = corev1.PodFailed
			}
			w.pod(web, "n", isUnready)
		}},
		"scaled down": {after: func(w *world) { w.replicas["web"] = 4 }, next: 1},
		"deleted":     {after: func(w *world) { w.replicas["web"], w.pods = 0, []*corev1.Pod{w.pod("", "a2", isReady)} }, next: 1},
		"scaled up, with no room": {wait: time.Hour, next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod(web, "", inPhase(corev1.PodPending))
		}},
		"beside a workload that was broken": {before: func(w *world) { w.pod("ReplicaSet/bad", "a1", crashes) }, next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod("ReplicaSet/bad", "n", crashes)
		}},
		"beside a replica that was broken": {before: func(w *world) { w.pod(web, "a1", crashes) }, next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod(web, "n", crashes)
		}},
		"beside a bad release": {next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod("ReplicaSet/web-2", "n", crashes)
		}},
		"beside a bare pod": {before: func(w *world) { w.pod("", "a1", isReady) }, after: func(w *world) { w.pod(web, "n", isReady) }, next: 3},
		"beside a Job that fails": {before: func(w *world) { w.pod(job, "a1", isReady) }, next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod(job, "n", inPhase(corev1.PodFailed))
		}},
		"beside a Job that ends": {before: func(w *world) { w.pod(job, "a1", isReady) }, wait: 10 * time.Second, next: 3, after: func(w *world) {
			w.pod(web, "n", isReady)
			w.pod(job, "n", inPhase(corev1.PodSucceeded))
		}},
		"all bare, with another on the new node": {next: 3, after: func(w *world) { w.pod("", "n", isReady) }, before: func(w *world) {
			for _, pod := range w.pods {
				pod.OwnerReferences = nil
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			w := fiveNodes(t)
			if c.before != nil {
				c.before(w)
			}
			w.begin("a1")
			w.node("n")
			w.drain("a1")
			if c.after != nil {
				c.after(w)
			}
			if c.wait == 0 {
				c.wait = 2 * time.Minute
			}
			w.wait(c.wait)
			w.Expect(w.next()).To(HaveLen(c.next))
			w.Expect(w.evidence()).To(ContainSubstring(c.evidence))
			if c.evidence == "" {
				w.Expect(w.evidence()).To(BeEmpty())
			}
			w.Expect(w.record().HoldsConsolidation(w.now) || c.next > 0).To(BeTrue(), "consolidation is held while the roll is")
		})
	}
}

func TestAnEmptyNodeProvesNothing(t *testing.T) {
	w := fiveNodes(t)
	w.pods, w.replicas["web"] = w.pods[2:], 3
	w.Expect(w.next()).To(Equal([]string{"a3"}))
	w.held = []string{"a3", "a4", "a5"}
	w.begin("a1", "a2")
	w.node("n")
	w.pod("ReplicaSet/web", "n", isReady)
	w.drain("a1")
	w.drain("a2")
	w.wait(time.Minute)
	w.held = nil
	w.Expect(w.next()).To(Equal([]string{"a3"}))

	w.pods, w.pool.Spec.Replicas = nil, new(int64(5))
	w.Expect(w.next()).To(HaveLen(1), "a static pool's empty node gets a replacement")
}

func haltedByPods(t *testing.T) (*world, *corev1.Pod) {
	w := fiveNodes(t)
	w.begin("a1")
	pod := w.replace("a1", crashes)
	w.wait(2 * time.Minute)
	w.Expect(w.record().HaltedBy(rollout.PodsNotReady)).To(BeTrue())
	w.Expect(w.record().Moving(w.now)).To(BeFalse())
	return w, pod
}

func TestAHaltLastsUntilThePodsAreBack(t *testing.T) {
	w, pod := haltedByPods(t)
	before := w.record().String()
	w.wait(72 * time.Hour)
	w.Expect(w.record().String()).To(Equal(before), "nothing is written meanwhile")

	pod.Status.Phase = corev1.PodFailed
	again := w.pod("ReplicaSet/web", "a1-new", isUnready)
	w.wait(5 * time.Second)
	w.Expect(w.evidence()).NotTo(BeEmpty(), "a pod that is made again has not recovered")
	isReady(again, w.now)
	w.wait(10 * time.Second)
	w.Expect(w.next()).To(HaveLen(3))
}

func TestALaterFailureHaltsTooAndCallsOffWhatIsQueued(t *testing.T) {
	w := fiveNodes(t)
	w.succeed("a1")
	w.begin("a2", "a3", "a4")
	pod := w.replace("a2", isUnready)
	w.wait(20 * time.Second)
	w.Expect(w.next()).To(HaveLen(1))
	w.wait(20 * time.Second)
	w.Expect(w.next()).To(BeEmpty(), "it waits for a slow pod")
	w.Expect(w.record().ToCallOff(w.facts())).To(BeEmpty())

	crashes(pod, w.now)
	w.claim("a3").DeletionTimestamp = new(metav1.NewTime(w.now))
	w.wait(30 * time.Second)
	w.Expect(w.record().ToCallOff(w.facts())).To(ConsistOf(w.claim("a4")))
}

func TestAnEditAfterAHaltReplacesTheBrokenNodeFirst(t *testing.T) {
	edit := func() *world {
		w, _ := haltedByPods(t)
		w.revision = "2"
		w.wait(5 * time.Second)
		w.Expect(w.evidence()).To(BeEmpty())
		w.Expect(w.next()).To(BeEmpty(), "Karpenter has yet to judge the claims anew")
		w.set(w.claim("a1-new"), karpv1.ConditionTypeDrifted)
		w.wait(5 * time.Second)
		return w
	}
	w := edit()
	w.undrift("a2", "a3", "a4", "a5")
	w.succeed("a1-new")
	w.wait(time.Minute)
	w.Expect(w.record()).To(BeNil(), "a revert")

	w = edit()
	w.succeed("a1-new")
	w.Expect(w.next()).To(HaveLen(3), "a mend")

	w = edit()
	w.begin("a1-new")
	w.replace("a1-new", crashes)
	w.wait(2 * time.Minute)
	w.Expect(w.evidence()).To(ContainSubstring("4 of the 5"), "another bad image costs no good node")
}

func TestAnEditCallsOffTheCommandsOfTheLastRevision(t *testing.T) {
	w := fiveNodes(t)
	w.begin("a1")
	w.wait(time.Second)
	w.revision = "2"
	w.wait(0)
	w.Expect(w.record().ToCallOff(w.facts())).To(ConsistOf(w.claim("a1")))
	w.queued = map[string]bool{}
	w.wait(15 * time.Second)
	w.Expect(w.record()).To(And(HaveField("Steps", BeEmpty()), HaveField("Failures", BeZero())))
}

func TestARecordThatCannotBeReadHoldsTheRoll(t *testing.T) {
	for _, value := range []string{"", "{", `{"version":2,"proven":true}`} {
		w := fiveNodes(t)
		w.pool.Annotations[apis.RolloutRecordAnnotation] = value
		w.Expect(rollout.Advance(w.record(), w.facts()).HaltedBy(rollout.RecordUnreadable)).To(BeTrue())
		w.Expect(w.next()).To(BeEmpty())
	}
}

func TestADrainThatIsBlockedHoldsOnlyItself(t *testing.T) {
	w := fiveNodes(t)
	leaves := w.pod("", "a1", isReady)
	w.begin("a1")
	w.claim("a1").DeletionTimestamp = new(metav1.NewTime(w.now))
	w.wait(10 * time.Minute)
	leaves.Status.Phase = corev1.PodFailed
	w.wait(10 * time.Minute)
	w.Expect(w.next()).To(BeEmpty(), "it is slow, but has lost a pod")
	w.wait(6 * time.Minute)
	w.Expect(w.record().Moving(w.now)).To(BeFalse())
	w.Expect(w.next()).To(Equal([]string{"a2"}))
}

func TestByZone(t *testing.T) {
	w := newWorld(t, apis.ByZone, "c1", "b1", "b2", "a1", "a2", "a3")
	w.succeed("a1")
	w.begin("a2", "a3")
	w.replace("a2", isReady)
	w.wait(time.Minute)
	w.Expect(w.next()).To(BeEmpty(), "a node of the zone is still going")
	pod := w.replace("a3", isUnready)
	w.wait(5 * time.Second)
	w.Expect(w.next()).To(BeEmpty(), "a pod of the zone is still starting")
	isReady(pod, w.now)
	w.wait(10 * time.Second)

	w.held = []string{"b2"}
	w.succeed("b1")
	w.Expect(w.next()).To(BeEmpty(), "the node may be held only for a moment")
	w.wait(30 * time.Second)
	w.begin("c1")
	w.Expect(w.record().Passed).To(Equal([]string{"b"}))
	w.held = nil
	w.Expect(w.next()).To(BeEmpty(), "the zone that was passed waits for the present one")
	w.replace("c1", isReady)
	w.wait(10 * time.Second)
	w.succeed("b2")
	w.Expect(w.record()).To(BeNil())
}

func TestTheRecordStaysSmall(t *testing.T) {
	w := fiveNodes(t)
	for i := range 1000 {
		w.pod(fmt.Sprintf("ReplicaSet/%063d", i), "a1", isReady)
	}
	w.begin("a1")
	w.Expect(len(w.record().String())).To(BeNumerically("<", 100<<10))
}
