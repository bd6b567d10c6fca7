package plan

import (
	"context"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/settings"
)

// Make works out the plan. An error means that there is none: the cluster could not be read, or the change contradicts itself.
func Make(ctx context.Context, cluster Cluster, change Change) (Plan, error) {
	if cluster.Progress == nil {
		cluster.Progress = func(string) {}
	}
	f, err := readFleet(ctx, cluster.Snapshot)
	if err != nil {
		return Plan{}, err
	}
	in, err := f.readInput(ctx, change)
	if err != nil {
		return Plan{}, err
	}
	if f.others, err = f.readOthers(ctx, change, in.unplanned); err != nil {
		return Plan{}, err
	}
	cluster.Progress("Comparing nodes with their pools and classes")
	possible := cluster.Controller.PossibleGates()
	nodes, err := f.judgeWithOthers(func(f *fleet, claims []*karpv1.NodeClaim) ([]Node, error) {
		return f.judgeVariants(ctx, possible, in, claims)
	})
	if err != nil {
		return Plan{}, err
	}

	// The rest is worked out for the likeliest outcome. If the controller is not known, to assume Plumbline's view of
	// zones can only miss a stranded pod, and never invents one.
	gates := lo.LastOrEmpty(possible)
	s := f.seeing(f.others.applied(f, 0)).newScenario(gates, gates, in.variant(0))
	others, err := f.play(ctx, cluster, change)
	if err != nil {
		return Plan{}, err
	}
	edited := lo.FilterMap(in.variant(0), func(e *edit, _ int) (ObjectChange, bool) { return e.describe() })
	p := Plan{Nodes: nodes, Objects: slices.Concat(edited, others.objects), Refused: slices.Concat(in.refused, others.refused),
		Notes: slices.Concat(s.notes(ctx, in), others.notes), NotInInput: f.notInInput(in, change), Pace: s.pace(nodes, f.snapshot.Clock.Now())}
	p.Absent = f.absent(in, change, p.NotInInput)
	if p.Blocked, err = s.blocked(ctx, nodes, others); err != nil {
		return Plan{}, err
	}
	if p.Cheaper, err = s.cheaperWays(ctx, cluster, others, in.variant(0), nodes); err != nil {
		return Plan{}, err
	}
	if err := s.playToEnd(ctx, cluster, others, change.Scale, &p); err != nil {
		return Plan{}, err
	}
	if p.Fixes, err = s.remedies(ctx, cluster, others, nodes, &p); err != nil {
		return Plan{}, err
	}
	p.Summary = summarize(p.Nodes)
	return p.withoutNulls(), nil
}

// absent returns the missing pools and classes that have nodes, if the input seems meant to have them all: it is
// several files, which name at least as many live ones as they lack.
func (f *fleet) absent(in input, change Change, missing []diagnose.Object) []diagnose.Object {
	files := lo.UniqBy(slices.Concat(change.Manifests, change.Others), func(m Manifest) string { return m.File })
	missing = lo.Filter(missing, func(object diagnose.Object, _ int) bool { return len(f.claimsOf(&edit{Object: object})) > 0 })
	if len(files) < 2 || lo.CountBy(in.named, f.has) < len(missing) {
		return nil
	}
	return missing
}

// judgeVariants judges the claims under each outcome that applying the pools and classes may have.
func (f *fleet) judgeVariants(ctx context.Context, possible []settings.Gates, in input, claims []*karpv1.NodeClaim) ([]Node, error) {
	var nodes []Node
	for n := range in.variants() {
		judged, err := f.judgeUnder(ctx, possible, in.variant(n), claims)
		if err != nil {
			return nil, err
		}
		if n == 0 {
			nodes = judged
		}
		nodes = reconcile(claims, nodes, judged, in.uncertainty)
	}
	return nodes, nil
}

// withoutNulls makes every list encode as one.
func (p Plan) withoutNulls() Plan {
	p.Objects, p.Refused, p.Nodes = lo.CoalesceSliceOrEmpty(p.Objects), lo.CoalesceSliceOrEmpty(p.Refused), lo.CoalesceSliceOrEmpty(p.Nodes)
	p.StrandedPods, p.Pace, p.Blocked = lo.CoalesceSliceOrEmpty(p.StrandedPods), lo.CoalesceSliceOrEmpty(p.Pace), lo.CoalesceSliceOrEmpty(p.Blocked)
	p.Cheaper, p.NotInInput, p.Notes = lo.CoalesceSliceOrEmpty(p.Cheaper), lo.CoalesceSliceOrEmpty(p.NotInInput), lo.CoalesceSliceOrEmpty(p.Notes)
	p.NewNodes, p.Restarts, p.Stalls = lo.CoalesceSliceOrEmpty(p.NewNodes), lo.CoalesceSliceOrEmpty(p.Restarts), lo.CoalesceSliceOrEmpty(p.Stalls)
	p.Drills, p.Restless, p.Limits = lo.CoalesceSliceOrEmpty(p.Drills), lo.CoalesceSliceOrEmpty(p.Restless), lo.CoalesceSliceOrEmpty(p.Limits)
	p.Fixes = lo.CoalesceSliceOrEmpty(p.Fixes)
	return p
}
