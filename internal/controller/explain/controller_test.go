package explain

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/controller/intercept"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// rig is a controller whose engine is a function, and whose clock and rounds the test drives.
type rig struct {
	*Controller
	ctx          context.Context
	clock        *clocktesting.FakeClock
	sink         *record.FakeRecorder
	pods, others []client.Object
	answer       func(context.Context, *corev1.Pod) podcause.Explanation
	podEvents    []podcause.Observed
	passedOn     int
}

func newRig(t *testing.T) *rig {
	podsStuck.Reset()
	r := &rig{ctx: log.IntoContext(t.Context(), logr.Discard()), clock: clocktesting.NewFakeClock(time.Now()), sink: record.NewFakeRecorder(1)}
	r.answer = func(_ context.Context, pod *corev1.Pod) podcause.Explanation { return blaming(pod.Labels["app"]) }
	r.Controller = NewController(Options{State: state.NewCluster(r.clock, nil, nil), PodEvents: intercept.NewPodEvents(r, r.clock), Refusals: intercept.NewRefusals(quotaSpent{}),
		Clock: r.clock, NewExplainer: func(context.Context) (Explainer, error) { return r, nil }})
	r.outbox = newOutbox(r.sink, r.clock)
	return r
}

type quotaSpent struct{ sdk.EC2API }

func (quotaSpent) CreateFleet(context.Context, *ec2.CreateFleetInput, ...func(*ec2.Options)) (*ec2.CreateFleetOutput, error) {
	return &ec2.CreateFleetOutput{Errors: []ec2types.CreateFleetError{{ErrorCode: new("VcpuLimitExceeded")}}}, nil
}

func blaming(statement string) podcause.Explanation {
	return podcause.Explanation{Cause: podcause.CauseTaint, NodePool: "pool", Summary: statement, Conflict: []podcause.Constraint{{Statement: statement}}}
}

func (r *rig) Publish(published ...events.Event) { r.passedOn += len(published) }

func (r *rig) Explain(ctx context.Context, pod *corev1.Pod, observed podcause.Observed) (podcause.Explanation, error) {
	r.podEvents = append(r.podEvents, observed)
	return r.answer(ctx, pod), nil
}

func (r *rig) add(app string, n int) {
	for i := range n {
		name := fmt.Sprint(app, "-", i)
		r.pods = append(r.pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), Labels: map[string]string{"app": app}, CreationTimestamp: metav1.NewTime(r.clock.Now())},
			Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}}})
	}
}

func (r *rig) karpenterSays(reason, message string) {
	for _, pod := range r.pods {
		r.PodEvents.Publish(events.Event{InvolvedObject: pod, Reason: reason, Message: message})
	}
}

// after lets time pass, runs a round, and returns the events that it makes.
func (r *rig) after(d time.Duration) (sent []string) {
	r.clock.Step(d)
	r.Pods = snapshot.Of(slices.Concat(r.pods, r.others)...)
	lo.Must0(r.round(r.ctx))
	for r.outbox.sendNext() {
		sent = append(sent, <-r.sink.Events)
	}
	r.clock.Step(time.Millisecond)
	return sent
}

func value(metric prometheus.Metric) float64 {
	var m dto.Metric
	lo.Must0(metric.Write(&m))
	return m.GetGauge().GetValue() + m.GetCounter().GetValue()
}

func TestEachShapeIsAnalysedOnceAndItsFirstPodToldFirst(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.add("many", 1500)
	r.add("few", 2)
	r.karpenterSays(events.FailedScheduling, "Failed to schedule pod, no")
	g.Expect(r.passedOn).To(Equal(1502))

	sent := r.after(time.Second)
	g.Expect(r.podEvents).To(Equal([]podcause.Observed{{Failure: "no", Alike: 1500}, {Failure: "no", Alike: 2}}))
	g.Expect(sent[:2]).To(ConsistOf(HavePrefix("Warning SchedulingExplained No node for this pod: many"), ContainSubstring("few")))
	g.Expect(sent).To(HaveLen(mostWaiting))
	g.Expect(r.after(time.Second)).To(HaveLen(1502 - mostWaiting))
	g.Expect(value(podsStuck.WithLabelValues("Taint", "pool"))).To(BeEquivalentTo(1502))

	r.pods = nil
	r.after(time.Second)
	g.Expect(value(podsStuck.WithLabelValues("Taint", "pool"))).To(BeZero())
	g.Expect([]int{len(r.members), len(r.groups), len(r.outbox.told)}).To(HaveEach(0))
	g.Expect(r.PodEvents.Of("many-0")).To(BeZero())
}

func TestAnAnswerIsRepeatedOnlyWhenItChangesOrWouldExpire(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.add("web", 1)
	r.karpenterSays(events.FailedScheduling, "no")
	g.Expect(r.after(0)).To(HaveLen(1))
	g.Expect(r.after(50 * time.Minute)).To(BeEmpty())
	g.Expect(r.podEvents).To(HaveLen(2))
	g.Expect(r.after(6 * time.Minute)).To(HaveLen(1))
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation { return blaming("100% other") }
	g.Expect(r.after(refreshInterval)).To(ConsistOf(ContainSubstring("100% other")))
}

func TestANewLeaderDoesNotRepeatTheOldOne(t *testing.T) {
	r := newRig(t)
	r.add("web", 2)
	r.outbox.recall([]corev1.Event{{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{apis.ExplanationAnnotation: blaming("web").Key()}},
		InvolvedObject: corev1.ObjectReference{UID: "web-0"}, LastTimestamp: metav1.NewTime(r.clock.Now())}})
	NewWithT(t).Expect(r.after(patience)).To(HaveLen(1))
}

func TestAPodWithNoVerdictIsLookedAtAfterAWhile(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.add("web", 1)
	g.Expect(r.after(time.Second)).To(BeEmpty())
	g.Expect(r.after(firstLook)).To(HaveLen(1))
}

func TestAVerdictThatMayBeStaleMustBeRepeated(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation {
		return podcause.Explanation{Cause: podcause.CauseContention, FitsAlone: true}
	}
	r.add("web", 1)
	r.karpenterSays(events.FailedScheduling, "no")
	g.Expect(r.after(time.Second)).To(BeEmpty())
	g.Expect(r.after(time.Minute)).To(BeEmpty())
	r.karpenterSays(events.FailedScheduling, "no")
	g.Expect(r.after(time.Second)).To(HaveLen(1))
}

func TestOnlyARunOfRefusalsCounts(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.add("web", 1)
	lo.Must(r.Refusals.CreateFleet(r.ctx, nil))
	const refusal = "failed to launch: with fleet error(s), VcpuLimitExceeded: no"
	r.karpenterSays(events.InsufficientCapacityError, refusal)
	g.Expect(r.after(time.Second)).To(BeEmpty())
	r.karpenterSays(events.InsufficientCapacityError, refusal)
	g.Expect(r.after(time.Second)).To(HaveLen(1))
	g.Expect(r.podEvents).To(Equal([]podcause.Observed{{LaunchError: "VcpuLimitExceeded", Alike: 1}}))
}

func TestAPanicCostsOneShapeItsAnswer(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.answer = func(ctx context.Context, pod *corev1.Pod) podcause.Explanation {
		if pod.Labels["app"] == "poison" {
			panic("oops")
		}
		end, _ := ctx.Deadline()
		g.Expect(end).To(BeTemporally("~", time.Now(), deadline))
		return blaming("fine")
	}
	r.add("poison", 2)
	r.add("web", 1)
	r.karpenterSays(events.FailedScheduling, "its own words")
	before := value(failures)
	g.Expect(append(r.after(0), r.after(0)...)).To(ConsistOf(
		ContainSubstring("Karpenter says: its own words"), ContainSubstring("Karpenter says: its own words"), ContainSubstring("fine")))
	g.Expect(value(failures) - before).To(BeEquivalentTo(1))
}

func TestAPodThatIsTooLargeToAnalyseIsToldSoOnlyOnceKarpenterFailsIt(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation {
		return podcause.Explanation{Cause: podcause.CauseUnknown, Unexamined: true, Summary: "too large"}
	}
	r.add("huge", 1)
	g.Expect(r.after(patience)).To(BeEmpty())
	r.karpenterSays(events.FailedScheduling, "no")
	g.Expect(r.after(time.Second)).To(ConsistOf(ContainSubstring("too large")))
}

func TestARoundStopsAtItsBudgetAndDearAnswersAreRefreshedLessOften(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation {
		r.clock.Step(3 * time.Second)
		return blaming("slow")
	}
	for _, app := range []string{"a", "b", "c"} {
		r.add(app, 1)
	}
	g.Expect(r.after(patience)).To(HaveLen(2))
	g.Expect(r.after(0)).To(HaveLen(1))
	r.after(5 * time.Minute)
	g.Expect(r.podEvents).To(HaveLen(3))
}

func TestAnAnswerIsCheckedAgainAfterAnEditAndBeforeANewPodIsToldIt(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", UID: "pool"}}
	r.others = []client.Object{pool}
	says := func(statement string) {
		r.answer = func(context.Context, *corev1.Pod) podcause.Explanation { return blaming(statement) }
	}
	r.add("web", 1)
	g.Expect(r.after(patience)).To(HaveLen(1))

	says("edited")
	pool.Status.Nodes = new(int64(3))
	g.Expect(r.after(time.Second)).To(BeEmpty())
	pool.Generation++
	g.Expect(r.after(time.Second)).To(ConsistOf(ContainSubstring("edited")))

	says("later")
	r.pods = nil
	r.add("web", 2)
	g.Expect(r.after(2 * freshFor)).To(And(HaveLen(2), HaveEach(ContainSubstring("later"))))
}

func TestWhatWasTooEarlyIsLookedAtInTheNextRound(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	blame := r.answer
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation {
		return podcause.Explanation{Cause: podcause.CauseNone, TooEarly: true}
	}
	r.add("web", 1)
	g.Expect(r.after(firstLook)).To(BeEmpty())
	r.answer = blame
	g.Expect(r.after(shortestRest)).To(HaveLen(1))
}

func TestALoopIsToldToItsPoolOnceAndItsDeletedNodesAreCounted(t *testing.T) {
	g, r := NewWithT(t), newRig(t)
	r.others = []client.Object{&karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "pool", UID: "pool"}}, &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "b"}}}
	r.answer = func(context.Context, *corev1.Pod) podcause.Explanation {
		return podcause.Explanation{Cause: podcause.CauseLaunchLoop, NodePool: "pool", Summary: "again.", UnusedNodeClaims: []string{"a", "b"}}
	}
	r.add("web", 1)
	g.Expect(r.after(patience)).To(ConsistOf(HavePrefix("Warning LaunchLoop Nodes are launched in a loop for pod /web-0: again."), HavePrefix("Warning SchedulingExplained")))
	g.Expect(value(loopNodes.WithLabelValues("pool"))).To(BeEquivalentTo(2))
	g.Expect(r.after(refreshInterval)).To(BeEmpty())
	g.Expect(r.podEvents).To(Equal([]podcause.Observed{{Alike: 1}, {Alike: 1, EarlierLaunches: 1}}))
	r.pods = nil
	r.after(time.Second)
	g.Expect(value(loopNodes.WithLabelValues("pool"))).To(BeZero())
}
