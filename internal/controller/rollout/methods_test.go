package rollout

import (
	"context"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

func TestAPoolThatHasNotOptedInGetsUpstreamsCommandAndCostsNoCall(t *testing.T) {
	for _, annotations := range []map[string]string{{}, {apis.RolloutAnnotation: "careful"}} {
		w := newWorld(t)
		w.pool.Annotations = annotations
		w.old(1, "a", "b")
		w.Expect(lo.Values(describe(w.open().pass()))).To(ConsistOf(ConsistOf(BeElementOf("a", "b"))), "it uses the other drifted node")
		w.Expect(w.calls).To(BeZero())
		w.Expect(w.exit).To(BeNil())
	}
}

func TestPoolsOfBothKindsTakeTurns(t *testing.T) {
	w := newWorld(t)
	w.old(3, "a", "b")
	w.pool.Spec.Disruption.Budgets[0].Nodes = "1"
	w.node(w.Pool("other"), "theirs", 3).Drift("AMIDrift")
	w.open().started(proven)
	w.Expect(lo.Times(4, func(int) []string { return lo.Keys(describe(w.pass())) })).To(Equal([][]string{{"a"}, {"theirs"}, {"b"}, {"theirs"}}))
}

func TestTheTaintIsOnOnlyWhileTheRollMoves(t *testing.T) {
	w := newWorld(t)
	w.old(2, "a", "b", "c")
	w.node(w.pool, "fresh", 3)
	w.open().started(unproven)
	w.Expect(w.tainted()).To(BeEmpty())
	w.Expect(w.pass()).To(HaveLen(1))
	w.Expect(w.tainted()).To(ConsistOf("b", "c"), "before the command starts")
	w.Expect(w.pass()).To(BeEmpty())

	w.exit()
	w.Expect(w.reconcile()).To(Succeed())
	w.Expect(w.tainted()).To(BeEmpty())
	w.leaving.Store(false)
	w.Expect(w.reconcile()).To(Succeed())
	w.Expect(w.tainted()).To(HaveLen(2), "under the next leader")

	for range 2 {
		w.clock.Step(time.Minute)
		w.Expect(w.reconcile()).To(Succeed())
	}
	w.Expect(w.wakes).To(HaveLen(1))
	w.Expect(w.tainted()).To(BeEmpty(), "once the command is given up, and no other follows")
}

func haltedByNodes(r *rollout.Record) {
	r.Proven, r.Halt = true, &rollout.Halt{Cause: rollout.NodesNotStarting, Since: r.Started, Evidence: "They do not launch."}
}

func TestNoFailedCallStartsACommandOrLiftsAHalt(t *testing.T) {
	for _, call := range []string{"get *v1.NodePool", "get *v1.EC2NodeClass", "list *v1.NodeClaimList", "list *v1.PodList", "patch *v1.NodePool", "panic"} {
		w := newWorld(t)
		w.old(2, "a", "b")
		w.open().started(proven)
		refuse := func(verb string, object any) bool {
			if call == "panic" {
				panic("on purpose")
			}
			return fmt.Sprintf("%s %T", verb, object) == call
		}
		w.refuse = refuse
		w.Expect(w.pass()).To(BeEmpty(), call)

		w.refuse = nil
		w.started(func(r *rollout.Record) {
			r.Halt = &rollout.Halt{Cause: rollout.PodsNotReady}
			r.Workloads = []rollout.Workload{{Owner: rollout.Owner{Kind: "Job", Namespace: "shop", Name: "web"}, Ready: 4, State: rollout.Slow, Left: r.Started}}
		})
		w.refuse = refuse
		w.Expect(w.pass()).To(BeEmpty(), call)
		w.refuse = nil
		w.Expect(rollout.RecordOf(w.stored()).Halt).NotTo(BeNil(), call)
	}
}

func TestOnlyAChangeOfTheNewNodesResumesAHaltedRoll(t *testing.T) {
	editClass := func(edit func(*awsv1.EC2NodeClass)) func(*world) {
		return func(w *world) {
			class := new(awsv1.EC2NodeClass)
			lo.Must0(w.Client.Get(w.ctx, client.ObjectKey{Name: "main"}, class))
			edit(class)
			lo.Must0(w.Client.Update(w.ctx, class))
		}
	}
	editPool := func(edit func(*karpv1.NodePool)) func(*world) { return func(w *world) { w.editPool(edit) } }
	for name, c := range map[string]struct {
		change  func(*world)
		resumes bool
	}{
		"a budget":              {editPool(func(p *karpv1.NodePool) { p.Generation, p.Spec.Disruption.Budgets = 9, nil }), false},
		"the mode":              {editPool(func(p *karpv1.NodePool) { p.Annotations[apis.RolloutAnnotation] = string(apis.ByZone) }), false},
		"a class with no image": {editClass(func(c *awsv1.EC2NodeClass) { c.Status.AMIs = nil }), false},
		"the template":          {editPool(func(p *karpv1.NodePool) { p.Spec.Template.Labels = map[string]string{"a": "b"} }), true},
		"the class":             {editClass(func(c *awsv1.EC2NodeClass) { c.Generation++ }), true},
		"a new image":           {editClass(func(c *awsv1.EC2NodeClass) { c.Status.AMIs[0].ID = "ami-new" }), true},
		"the record's removal":  {editPool(func(p *karpv1.NodePool) { delete(p.Annotations, apis.RolloutRecordAnnotation) }), true},
	} {
		w := newWorld(t)
		w.old(2, "a", "b")
		w.open().started(haltedByNodes)
		c.change(w)
		w.Expect(w.reconcile()).To(Succeed())
		w.clock.Step(rollout.SettleTime)
		w.Expect(w.pass()).To(HaveLen(lo.Ternary(c.resumes, 1, 0)), name)
		_, halted := lo.Find(w.published, func(e events.Event) bool { return e.Reason == apis.ReasonRolloutHalted })
		w.Expect(halted).To(Equal(!c.resumes), name)
	}
}

func TestAHaltedRollTriesAgainOnlyWithACommandThatWaitsForANewNode(t *testing.T) {
	w := newWorld(t)
	w.old(1, "a")
	w.old(3, "b")
	w.node(w.pool, "fresh", 2)
	w.open().started(haltedByNodes)
	w.clock.Step(5 * time.Minute)
	w.Expect(describe(w.pass())).To(Equal(places{"b": {"fresh", "new main for 2"}}))
	w.Expect(w.tainted()).To(BeEmpty())
}

func TestAnEditTakesACommandOutOfTheQueue(t *testing.T) {
	w := newWorld(t)
	w.old(2, "a", "b")
	command := w.open().started(unproven).pass()[0]
	id := command.Candidates[0].ProviderID()
	w.Queue.ProviderIDToCommand[id] = &command
	w.Cluster.MarkForDeletion(id)
	w.Expect(w.reconcile()).To(Succeed())
	w.Expect(w.Queue.HasAny(id)).To(BeTrue())

	w.editPool(func(pool *karpv1.NodePool) { pool.Spec.Template.Labels = map[string]string{"a": "b"} })
	w.Expect(w.reconcile()).To(Succeed())
	w.Expect(w.Queue.HasAny(id)).To(BeFalse())
	w.Expect(w.Cluster.DeepCopyNodes().Deleting()).To(BeEmpty())
}

func TestAStaticPoolIsPacedAndKeepsNoShareOfItsLimitForADroppedCommand(t *testing.T) {
	w := newWorld(t)
	w.pool.Spec.Replicas, w.pool.Spec.Limits = new(int64(3)), karpv1.Limits{"nodes": resource.MustParse("4")}
	w.old(1, "a", "b", "c")
	w.open().started(unproven)
	w.refuse = func(verb string, _ any) bool { return verb == "patch" }
	w.Expect(w.pass()).To(BeEmpty())
	w.refuse = nil
	w.Expect(describe(w.pass())).To(Equal(places{"a": {"new main for 0"}}))
}

// proposing is a method of consolidation that has a command for its first candidate.
type proposing struct {
	disruption.Method
	replacements []*disruption.Replacement
}

func (p proposing) ComputeCommands(_ context.Context, _ map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	first := lo.MinBy(candidates, func(a, b *disruption.Candidate) bool { return a.Name() < b.Name() })
	return []disruption.Command{{Candidates: []*disruption.Candidate{first}, Replacements: p.replacements}}, nil
}

func TestWhatConsolidationMayTake(t *testing.T) {
	moving := func(r *rollout.Record) { r.Proven, r.Steps = true, []rollout.Step{{Claim: "x"}} }
	for name, c := range map[string]struct {
		record       func(*rollout.Record)
		replacements int
		// want is what two passes take.
		want []string
	}{
		"nothing of a halted pool":                   {haltedByNodes, 0, []string{"c-other", "c-other"}},
		"nor of one that moves":                      {moving, 0, []string{"c-other", "c-other"}},
		"while a roll waits, a drifted node's room":  {unproven, 0, []string{"a-old", "a-old"}},
		"but not for an untried image, and moves on": {unproven, 1, []string{"b-fresh"}},
		"unless that is proven":                      {proven, 1, []string{"a-old", "a-old"}},
	} {
		w := newWorld(t)
		w.old(1, "a-old")
		w.node(w.pool, "b-fresh", 1)
		w.node(w.Pool("other"), "c-other", 1)
		w.open().started(c.record)
		w.pool.Annotations = w.stored().Annotations
		single := w.methods[len(w.methods)-1].(*consolidation)
		method := newConsolidation(proposing{single.Method, make([]*disruption.Replacement, c.replacements)}, w.Rolls)
		var taken []string
		for range 2 {
			for _, command := range lo.Must(method.ComputeCommands(w.ctx, nil, w.candidates(method)...)) {
				taken = append(taken, command.Candidates[0].Name())
			}
		}
		w.Expect(taken).To(Equal(c.want), name)
	}
}

func TestAClaimDriftsAtItsMaxAge(t *testing.T) {
	w := newWorld(t)
	w.pool.Annotations[apis.MaxAgeAnnotation] = "25h"
	claim := w.node(w.pool, "a", 0).Claim
	controller := NewAgeController(w.open().Client, w.clock)
	drifted := func() bool {
		lo.Must0(w.Client.Get(w.ctx, client.ObjectKeyFromObject(claim), claim))
		return rollout.Outdated(claim)
	}
	wait := lo.Must(controller.Reconcile(w.ctx, w.pool)).RequeueAfter
	w.Expect(wait).To(BeNumerically("~", time.Hour, time.Minute))
	w.Expect(drifted()).To(BeFalse())
	w.clock.Step(wait)
	lo.Must(controller.Reconcile(w.ctx, w.pool))
	w.Expect(drifted()).To(BeTrue())
}
