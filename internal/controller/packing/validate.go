package packing

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/scheduling/packing"
)

// validate stands in for upstream's validator, which refuses several replacements. After the same wait, and between the
// same two checks of the candidates, it plans the move anew. It returns that plan, or nil if the move is off.
func (m *method) validate(ctx context.Context, move *packing.Move) (*packing.Move, error) {
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-m.Clock.After(validationDelay):
	}
	candidates, err := m.stillCandidates(ctx, move)
	if candidates == nil {
		return nil, err
	}
	round, cancel := context.WithTimeout(m.StartRound(ctx), searchDeadline)
	defer cancel()
	if move, err = packing.PlanMove(round, m.Sources, m.totals, candidates...); move == nil {
		return nil, err
	}
	// A pod may have been nominated to one of the nodes during the simulation.
	if candidates, err = m.stillCandidates(ctx, move); candidates == nil {
		return nil, err
	}
	return move, nil
}

// stillCandidates returns the move's nodes as they are now, or nil unless all of them may be disrupted together.
func (m *method) stillCandidates(ctx context.Context, move *packing.Move) ([]*disruption.Candidate, error) {
	names := move.SourceNodeNames()
	candidates, err := disruption.GetCandidates(ctx, m.Cluster, m.Kube, m.Recorder, m.Clock, m.Provider, func(ctx context.Context, c *disruption.Candidate) bool {
		return slices.Contains(names, c.Name()) && packing.OptedIn(c.NodePool) && m.ShouldDisrupt(ctx, c)
	}, m.Class(), m.Queue)
	if err != nil {
		return nil, fmt.Errorf("reading the candidates again: %w", err)
	}
	budgets, err := disruption.BuildDisruptionBudgetMapping(ctx, m.Cluster, m.Clock, m.Kube, m.Provider, m.Recorder, m.Reason())
	if err != nil {
		return nil, fmt.Errorf("reading the budgets again: %w", err)
	}
	nominated := lo.SomeBy(candidates, func(c *disruption.Candidate) bool { return m.Cluster.IsNodeNominated(c.ProviderID()) })
	if len(candidates) < len(names) || nominated || budgets[candidates[0].NodePool.Name] < len(candidates) {
		return nil, nil
	}
	return candidates, nil
}
