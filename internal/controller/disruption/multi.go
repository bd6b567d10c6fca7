package disruption

import (
	"context"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
)

// multi is upstream's multi-node consolidation over a narrow catalogue.
type multi struct {
	wrapper
	// disputed is true if the last command did not survive its validation's simulation. The next pass takes no shortcut.
	disputed bool
}

// ComputeCommands implements [disruption.Method].
func (m *multi) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	state := m.from.Cluster.ConsolidationState()
	if m.settled.Equal(state) {
		return nil, nil
	}
	simulation := ctx
	if m.disputed {
		fallbacks.WithLabelValues(fallbackValidation).Inc()
	} else if allowed := withinBudgets(budgets, candidates); len(allowed) > 1 {
		attempt(ctx, func() error {
			v, err := m.survey(ctx)
			if err != nil {
				return err
			}
			pods, err := v.PodsOf(v.round, allowed...)
			if err == nil {
				simulation = v.Narrow(v.round, pods)
			}
			return err
		})
	}
	result, err := m.run(ctx, simulation, budgets, candidates...)
	if m.disputed = result.disputed; result.exhausted {
		m.settled = state
	}
	return result.commands, err
}

func withinBudgets(budgets map[string]int, candidates []*disruption.Candidate) []*disruption.Candidate {
	return lo.Filter(candidates, func(c *disruption.Candidate, _ int) bool { return budgets[c.NodePool.Name] != 0 })
}
