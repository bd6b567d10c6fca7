package whynode

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// move is what Karpenter would do with a node if no annotation, budget or setting held it.
type move struct {
	verdict Verdict
	// reasons are set for Keep and Undecided, and for a move of packing's.
	reasons []nodecause.Reason
	empty   bool
	// replacement is the cheapest type that would do, and saving is nil if it is not known.
	replacement string
	saving      *float64
	// pricedPools are those whose prices the verdict turns on.
	pricedPools []string
}

func kept(reasons ...nodecause.Reason) move {
	return move{verdict: Keep, reasons: reasons, saving: new(0.0)}
}

func undecided(cause nodecause.Cause, source diagnose.Source, format string, args ...any) move {
	return move{verdict: Undecided, reasons: []nodecause.Reason{{Cause: cause, Source: source, Message: fmt.Sprintf(format, args...)}}}
}

// judge finds the move for a drift, or else for consolidation. held says that the node has blockers, which it looks past.
func (s *simulation) judge(ctx context.Context, m *fleetNode, drifted, held bool) (move, error) {
	if m.Pool.Spec.Replicas != nil {
		return lo.Ternary(drifted, s.replaceStatic(m.Pool), kept()), nil
	}
	found, err := s.judgeAlone(ctx, m, drifted, held)
	if err != nil {
		return found, err
	}
	if found = s.doubt(drifted, found); found.verdict != Keep || drifted || held {
		return found, nil
	}
	if s.merger == nil {
		if s.merger, err = newMerger(ctx, s.search.Present); err != nil {
			return found, err
		}
	}
	if found, err = s.merger.reconsider(m, found); err != nil || found.verdict != Keep {
		return found, err
	}
	return s.repack(ctx, m, found)
}

// replaceStatic is for a drifted node of a static pool, whose replacement needs room under the pool's limit.
func (s *simulation) replaceStatic(pool *karpv1.NodePool) move {
	limit, limited := pool.Spec.Limits[resources.Node]
	if terminatesFirst, _ := s.Controller.Gate("TerminateFirstDrift"); !limited || terminatesFirst || limit.Value() > *pool.Spec.Replicas {
		return move{verdict: Replace, saving: new(0.0)}
	}
	return kept(nodecause.Reason{Cause: nodecause.StaticPool, Source: nodecause.OfPool(pool, "spec.limits.nodes"),
		Message: fmt.Sprintf("NodePool %s keeps %s and has a limit of %s, so it cannot launch a replacement first.", pool.Name, text.Count(int(*pool.Spec.Replicas), "node"), &limit),
		Fix:     "Raise the limit above spec.replicas.", Cost: "The pool runs more nodes while it replaces some."})
}

// judgeAlone follows the steps of Karpenter's drift, or else of its emptiness and single-node consolidation.
func (s *simulation) judgeAlone(ctx context.Context, m *fleetNode, drifted, held bool) (move, error) {
	candidate, err := s.candidate(ctx, m, drifted, held)
	switch {
	case err != nil:
		return undecided(nodecause.Unknown, nodecause.OfClaim(m.Claim, ""), "Karpenter's own check sets the node aside: %s.", err), nil
	case candidate.IsEmpty() && !drifted:
		return move{verdict: Delete, empty: true, saving: m.price}, nil
	case line.From(ctx).EmptyByCost && candidate.RescheduleDisruptionCost <= upstream.BaseDisruptionCost && !drifted:
		return undecided(nodecause.Unknown, nodecause.OfClaim(m.Claim, ""),
			"Its pods cost nothing to evict, by their priority or deletion cost. Karpenter %s may then delete it as empty, which is not simulated here.", line.From(ctx)), nil
	}
	pods := lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool {
		// A drift with a grace period does not wait for protected pods, so it does not look for their place either.
		if drifted && m.Claim.Spec.TerminationGracePeriod != nil {
			return s.budgets.IsCurrentlyReschedulable(pod, s.Clock, snapshot.NoEvents{})
		}
		return podutils.IsReschedulable(pod)
	})
	return s.judgeStep(ctx, m, candidate, holds.Candidate{Removal: rehearsal.Removal{Node: m.name(), Pods: pods, Consolidating: !drifted},
		Price: candidate.Price, Spot: m.label(karpv1.CapacityTypeLabelKey) == karpv1.CapacityTypeSpot})
}

func (s *simulation) judgeStep(ctx context.Context, m *fleetNode, candidate *disruption.Candidate, asked holds.Candidate) (move, error) {
	present := s.search.Present
	step, err := s.search.Next(ctx, present.Without, asked)
	if err == nil && step.Obstacle != "" && present.Contested() {
		// Karpenter counts other pods against the move. They are the cause only if it would go ahead without them.
		contested := step
		if step, err = s.search.Next(ctx, present.Alone().Without, asked); err == nil && step.Obstacle == "" {
			return kept(othersFirst(m, contested.Results)), nil
		}
	}
	s.estimates = s.estimates || asked.Consolidating || step.Obstacle != ""
	claims := step.Results.NewNodeClaims
	switch {
	case err != nil:
		return move{}, err
	case step.Obstacle == holds.NoPlace:
		// One pod that surely has no place settles it.
		reasons := s.placeless(ctx, m, step.Results)
		sure := lo.Reject(reasons, func(r nodecause.Reason, _ int) bool { return r.Cause == nodecause.Unknown })
		return lo.Ternary(len(sure) > 0, kept(sure...), move{verdict: Undecided, reasons: reasons}), nil
	case !asked.Consolidating:
		return move{verdict: lo.Ternary(len(claims) == 0, Delete, Replace), empty: candidate.IsEmpty() && len(claims) == 0, saving: new(0.0)}, nil
	}
	found := s.consolidate(ctx, m, candidate, step)
	if len(claims) == 1 {
		found.pricedPools = []string{m.Pool.Name, claims[0].NodePoolName}
	} else if len(claims) == 0 && m.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
		found.pricedPools = []string{m.Pool.Name}
	}
	return found, nil
}

// candidate runs Karpenter's own checks. For a held node, they look past annotations and disruption budgets.
func (s *simulation) candidate(ctx context.Context, m *fleetNode, drifted, held bool) (*disruption.Candidate, error) {
	types := s.byPool[m.Pool.Name].byName
	if m.state == nil || len(types) == 0 {
		return nil, fmt.Errorf("the instance types of NodePool %s cannot be listed; see kubectl plumbline check", m.Pool.Name)
	}
	byPool := map[string]map[string]*cloudprovider.InstanceType{m.Pool.Name: types}
	if held {
		return upstream.NewHeldCandidate(ctx, uncopied{s.Snapshot}, snapshot.NoEvents{}, s.Clock, m.state, s.budgets, s.pools, byPool, s.queue)
	}
	class := lo.Ternary(drifted, disruption.EventualDisruptionClass, disruption.GracefulDisruptionClass)
	return disruption.NewCandidate(ctx, uncopied{s.Snapshot}, snapshot.NoEvents{}, s.Clock, m.state, s.budgets, s.pools, byPool, s.queue, class)
}

// consolidate is for a node whose pods all have a place.
func (s *simulation) consolidate(ctx context.Context, m *fleetNode, candidate *disruption.Candidate, step holds.Step) move {
	command := disruption.Command{Candidates: []*disruption.Candidate{candidate}, Results: step.Results}
	found := move{verdict: Delete, saving: m.price}
	switch claims := step.Results.NewNodeClaims; {
	case len(claims) > 1:
		return kept(several(claims))
	case len(claims) == 1:
		if found = s.replace(ctx, m, candidate.Price, step); found.verdict != Replace {
			return found
		}
		command.Replacements = []*disruption.Replacement{{NodeClaim: claims[0]}}
	}
	if m.Pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
		return s.balance(ctx, m, command, found)
	}
	return found
}
