package rollout_test

import (
	"testing"
	"time"

	"github.com/awslabs/operatorpkg/status"
	. "github.com/onsi/gomega"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

func TestNodesThatDoNotStart(t *testing.T) {
	for evidence, c := range map[string]struct {
		conditions []status.Condition
		after      time.Duration
	}{
		"NodeClaim n does not launch: not authorized.": {[]status.Condition{{Type: karpv1.ConditionTypeLaunched, Reason: "Unauthorized", Message: "not authorized"}}, time.Minute},
		"has not joined the cluster in 5 minutes":      {[]status.Condition{{Type: karpv1.ConditionTypeLaunched, Status: "True"}}, 5 * time.Minute},
		"is not ready after 5 minutes: Node status is NotReady.": {[]status.Condition{
			{Type: karpv1.ConditionTypeLaunched, Status: "True"}, {Type: karpv1.ConditionTypeRegistered, Status: "True"}, {Type: karpv1.ConditionTypeInitialized, Message: "Node status is NotReady"},
		}, 5 * time.Minute},
	} {
		w := fiveNodes(t)
		w.begin("a1")
		w.launch("n").Status.Conditions = c.conditions
		w.wait(c.after)
		w.Expect(w.evidence()).To(BeEmpty())
		w.wait(time.Second)
		w.Expect(w.evidence()).To(ContainSubstring(evidence))
		w.Expect(w.record().ToCallOff(w.facts())).To(BeEmpty(), "the command waits for the node anyway")

		w.queued = map[string]bool{}
		w.wait(time.Hour)
		w.wait(time.Hour)
		w.Expect(w.next()).To(BeEmpty(), "nothing more is launched beside the claim that fails")
		w.claims = w.claims[:5]
		w.wait(time.Second)
		w.Expect(w.evidence()).To(ContainSubstring(evidence), "the halt outlives the claim")
		w.Expect(w.turn().MustLaunch).To(BeTrue())
		w.succeed("a1")
		w.Expect(w.next()).To(HaveLen(3))
	}
}

func TestARollIsHaltedWhileItsPoolIsNotReady(t *testing.T) {
	w := fiveNodes(t)
	w.wait(time.Hour)
	w.notReady, w.notReadySince = "ValidationSucceeded=False", w.now
	w.wait(2 * time.Second)
	w.Expect(w.evidence()).To(BeEmpty(), "any edit of a class makes it so for a moment")
	w.Expect(w.next()).To(BeEmpty())
	w.wait(time.Hour)
	w.Expect(w.evidence()).To(ContainSubstring("can launch no node: ValidationSucceeded=False."))
	w.Expect(w.next()).To(BeEmpty())
	w.notReady = ""
	w.wait(0)
	w.Expect(w.next()).To(HaveLen(1))
}

func TestOneBadMachineHaltsNothing(t *testing.T) {
	w := fiveNodes(t)
	w.succeed("a1")
	w.set(w.launch("dud"), karpv1.ConditionTypeLaunched)
	w.node("good")
	w.wait(10 * time.Minute)
	w.Expect(w.next()).To(HaveLen(3))
}

func TestReplacementsThatAreGivenUpSlowTheRollAndThenHaltIt(t *testing.T) {
	w := fiveNodes(t)
	w.succeed("a1")
	w.wait(time.Minute)
	for _, nodes := range [][]string{{"a2", "a3", "a4"}, {"a2"}, {"a2"}} {
		w.Expect(w.evidence()).To(BeEmpty())
		w.begin(nodes...)
		w.queued = map[string]bool{}
		w.wait(15 * time.Second)
		w.Expect(w.record().Progress(w.pool, w.claims, w.now).Message).To(ContainSubstring("gave up"))
		w.Expect(w.turn().OffDrifted || w.evidence() != "").To(BeTrue())
	}
	w.Expect(w.evidence()).To(ContainSubstring("gave up 3 replacements in a row"))
	w.Expect(w.next()).To(BeEmpty())
	w.wait(5 * time.Minute)
	w.succeed("a2")
	w.Expect(w.next()).To(HaveLen(3))
}

func TestACommandThatARestartLostGetsNoSecondReplacement(t *testing.T) {
	w := fiveNodes(t)
	w.begin("a1")
	replacement := w.launch("n")
	w.queued = map[string]bool{}
	w.wait(time.Minute)
	w.Expect(w.next()).To(BeEmpty())
	w.set(replacement, karpv1.ConditionTypeInitialized)
	w.wait(0)
	w.Expect(w.next()).To(Equal([]string{"a1"}))
	w.Expect(w.record().Failures).To(BeZero())
}

func TestProgressTellsOfAFailureBeforeAnyProof(t *testing.T) {
	w := fiveNodes(t)
	w.begin("a1")
	w.queued = map[string]bool{}
	w.wait(15 * time.Second)
	w.Expect(w.record().Progress(w.pool, w.claims, w.now).Message).To(ContainSubstring("gave up 1 replacement"))
}
