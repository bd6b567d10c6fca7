package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// Attempt is a change given as what it stores, where a Change has manifests whose merge may be in doubt.
type Attempt struct {
	// Fix is read only for what it does to pools and classes.
	Fix diagnose.Fix
	// Workloads include PodDisruptionBudgets.
	Workloads []Revision
	// Rest has what needs no judge: Types, Settings, Reach, Narrow, Edited, Claims, Pods, and Rollouts of pods that are made again by hand.
	Rest rehearsal.Change
	// Unblocked are the StatefulSets whose waiting pods are deleted by hand, so that they do not hold up its rollout.
	Unblocked []diagnose.Object
}

func (a Attempt) revises(workload diagnose.Object) bool {
	return slices.ContainsFunc(a.Workloads, func(r Revision) bool { return objectOf(r.After) == workload })
}

// Revision is a workload before and after. Live is nil if it is new.
type Revision struct{ Live, After client.Object }

// Ending is what a plan would say of an attempt, before it is put in words.
type Ending struct {
	Cost          diagnose.Cost
	With, Without rehearsal.Outcome
	// The rest is what happens with the attempt, and not without it.
	Stranded []rehearsal.Stranded
	Stalls   []rehearsal.Stall
	Restless []Restless
	Effect   diagnose.Effect
	// Replaced has the pods that their own workload removes, and MadeBy the workload of each new pod. Both are by UID.
	Replaced map[types.UID]bool
	MadeBy   map[types.UID]diagnose.Object
}

// Attempts plays any number of them on one cluster, and shares what it can. It is for one goroutine.
type Attempts struct {
	cluster Cluster
	fleet   *fleet
	// unchanged is the comparison of no change at all. It has the verdict on each node that an attempt does not touch.
	unchanged *comparison
	series    *rehearsal.Series
	// incomplete are the StatefulSets that make no more pods while one waits.
	incomplete map[diagnose.Object]Revision
}

// NewAttempts reads the cluster, and judges its nodes as they are.
func NewAttempts(ctx context.Context, cluster Cluster) (*Attempts, error) {
	f, err := readFleet(ctx, cluster.Snapshot)
	if err == nil {
		err = f.readWorkloads(ctx)
	}
	if err != nil {
		return nil, err
	}
	possible := cluster.Controller.PossibleGates()
	verdicts, err := f.judgeUnder(ctx, possible, nil, f.claims)
	if err != nil {
		return nil, err
	}
	gates := lo.LastOrEmpty(possible)
	c, err := f.newScenario(gates, gates, nil).newComparison(ctx, cluster, played{madeBy: map[types.UID]diagnose.Object{}}, verdicts)
	if err != nil {
		return nil, err
	}
	if c.start.Recurring, err = c.nextRuns(ctx); err != nil {
		return nil, err
	}
	a := &Attempts{cluster: cluster, fleet: f, unchanged: c, incomplete: f.incompleteSets(ctx)}
	if f, err = a.fleetFor(ctx, Attempt{}); err != nil {
		return nil, err
	}
	owed, err := a.input(ctx, f, Attempt{})
	c.start.Otherwise = owed.Rollouts
	a.series = rehearsal.NewSeries(c.start)
	return a, err
}

// Cost judges the nodes, and plays nothing.
func (a *Attempts) Cost(ctx context.Context, fix diagnose.Fix) (diagnose.Cost, error) {
	return (&Estimator{fleet: a.fleet, gates: a.cluster.Controller.PossibleGates()}).Of(ctx, fix)
}

// Play returns the Cost also with an error that comes after the nodes are judged, and then sets judged.
func (a *Attempts) Play(ctx context.Context, attempt Attempt) (end Ending, judged bool, err error) {
	f, err := a.fleetFor(ctx, attempt)
	if err != nil {
		return end, false, err
	}
	edits, err := f.editsFor(ctx, attempt.Fix)
	if err != nil {
		return end, false, err
	}
	input, err := a.input(ctx, f, attempt)
	if err != nil {
		return end, false, err
	}
	touched, err := a.judgeTouched(ctx, f, edits, attempt)
	if err != nil {
		return end, false, err
	}
	end.Cost = costOf(lo.Values(touched))
	c, err := a.compare(ctx, f, edits, input, touched)
	if err != nil {
		return end, true, err
	}
	// A StatefulSet that the attempt leaves alone is no worse off for still waiting.
	stranded := lo.Reject(c.chargedPods(), func(s rehearsal.Stranded, _ int) bool {
		return s.Behind != nil && !attempt.revises(workloadOf(s.Behind, 0))
	})
	return Ending{Cost: end.Cost, With: c.with, Without: c.without, Stranded: stranded, Stalls: c.chargedStalls(), Restless: c.restless(),
		Effect: c.effect(ctx), Replaced: c.rolled, MadeBy: c.input.madeBy}, true, nil
}

// fleetFor has the attempt's workloads as its others, and its NodeClaims in place of the cluster's.
func (a *Attempts) fleetFor(ctx context.Context, attempt Attempt) (_ *fleet, err error) {
	if len(attempt.Workloads)+len(a.incomplete) > 0 && a.fleet.liveControllers == nil {
		if a.fleet.liveControllers, err = a.fleet.controllers(ctx); err != nil {
			return nil, err
		}
	}
	f := *a.fleet
	f.others = &others{}
	for _, r := range attempt.Workloads {
		faults := slices.Concat(workloads.Validate(r.Live, r.After), workloads.BrokenRules(r.Live, r.After, r.After))
		// What is stored has been taken, though a snapshot may lack the fields that make it valid.
		if r.Live != nil {
			faults = lo.Without(faults, slices.Concat(workloads.Validate(nil, r.Live), workloads.BrokenRules(nil, r.Live, r.Live))...)
		}
		if len(faults) > 0 {
			return nil, fmt.Errorf("%w: %s: %s", ErrRefused, objectOf(r.After), faults[0].Message)
		}
	}
	for _, r := range a.withIncomplete(attempt.Workloads) {
		f.others.add(&workload{Object: objectOf(r.After), live: r.Live, outcomes: []client.Object{r.After}})
	}
	if len(f.others.controllers) > 0 {
		return nil, fmt.Errorf("it changes %s, which is Karpenter itself", f.others.controllers[0])
	}
	f.claims = lo.Map(f.claims, func(claim *karpv1.NodeClaim, _ int) *karpv1.NodeClaim {
		return lo.ValueOr(attempt.Rest.Claims, claim.Name, claim)
	})
	return &f, nil
}

func (a *Attempts) input(ctx context.Context, f *fleet, attempt Attempt) (played, error) {
	p, err := f.play(ctx, a.cluster, Change{})
	if err != nil {
		return p, err
	}
	if refusal, found := lo.Find(p.refused, func(r Refusal) bool { return attempt.revises(r.Object) }); found {
		return p, fmt.Errorf("%w: %s: %s", ErrRefused, refusal.Object, refusal.Message)
	}
	for i, r := range p.Rollouts {
		if len(r.Behind) > 0 && slices.Contains(attempt.Unblocked, workloadOf(r.Behind[0], 0)) {
			p.Rollouts[i].Behind = nil
		}
	}
	change := attempt.Rest
	for _, r := range change.Rollouts {
		for _, pod := range r.New {
			p.madeBy[pod.UID] = workloadOf(pod, 0)
		}
	}
	change.Rollouts, change.DaemonSets, change.PDBs = slices.Concat(p.Rollouts, change.Rollouts), p.DaemonSets, p.PDBs
	p.Change = change
	return p, nil
}

// judgeTouched returns, by NodeClaim, the verdicts that may differ from today's.
func (a *Attempts) judgeTouched(ctx context.Context, f *fleet, edits []*edit, attempt Attempt) (map[string]Node, error) {
	pools := lo.Keyify(lo.Map(slices.Concat(f.claimsOf(edits...), lo.Values(attempt.Rest.Claims)), func(claim *karpv1.NodeClaim, _ int) string { return apis.PoolName(claim) }))
	part := *f
	part.claims = lo.Filter(f.claims, func(claim *karpv1.NodeClaim, _ int) bool { return lo.HasKey(pools, apis.PoolName(claim)) })
	nodes, err := part.judgeWithOthers(func(f *fleet, claims []*karpv1.NodeClaim) ([]Node, error) {
		return f.judgeUnder(ctx, a.cluster.Controller.PossibleGates(), edits, claims)
	})
	return lo.KeyBy(nodes, func(node Node) string { return node.NodeClaim }), err
}

func (a *Attempts) compare(ctx context.Context, f *fleet, edits []*edit, input played, touched map[string]Node) (*comparison, error) {
	verdicts := lo.Map(a.unchanged.verdicts, func(node Node, _ int) Node { return lo.ValueOr(touched, node.NodeClaim, node) })
	gates := a.unchanged.to
	c, err := f.seeing(f.others.applied(f, 0)).newScenario(gates, gates, edits).newComparison(ctx, a.cluster, input, verdicts)
	if err != nil {
		return nil, err
	}
	// The series starts from today's verdicts, so each new one is spelled out, and no other.
	c.change.Drifted = lo.MapValues(lo.OmitBy(touched, func(_ string, node Node) bool { return node.Action == Delete }),
		func(node Node, _ string) bool { return slices.ContainsFunc(node.Reasons, Reason.drifts) })
	maps.Copy(c.change.Edited, input.Edited)
	// A CronJob that is edited has its next run among the rollouts.
	if slices.ContainsFunc(f.others.all, func(w *workload) bool { return w.Kind == "CronJob" }) {
		c.start = a.unchanged.start
		return c, c.runWithCronJobs(ctx)
	}
	c.with, c.without, err = a.series.Compare(ctx, c.change)
	return c, err
}
