package whynode

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
)

// repack is for a node that nothing holds, and that Karpenter's own consolidation would leave.
func (s *simulation) repack(ctx context.Context, m *fleetNode, otherwise move) (move, error) {
	if !s.search.Present.Packs(m.Pool.Name) {
		return otherwise, nil
	}
	if s.repacking == nil {
		found, err := s.search.Present.Repacking(ctx)
		if err != nil {
			return otherwise, err
		}
		s.repacking = &found
	}
	source, planned := nodecause.OfPool(m.Pool, "metadata.annotations."+apis.PackingAnnotation), s.repacking.Moves[m.name()]
	if planned == nil && !s.repacking.Partial {
		return otherwise, nil
	}
	message := "Packing may replace it: the pool has more groups of nodes to try than are simulated here."
	if planned != nil {
		s.estimates = true
		together := ""
		if others := slices.Sorted(slices.Values(lo.Without(planned.SourceNodeNames(), m.name()))); len(others) > 0 {
			together = ", together with " + nodecause.Some(others) + ","
		}
		types := lo.Map(planned.Replacements, func(r *disruption.Replacement, _ int) string { return r.InstanceTypeOptions[0].Name })
		message = fmt.Sprintf("Packing would replace it%s with %s, and save about $%.3f an hour.", together, text.Series(types, 6, "and"), planned.Before-planned.After)
	}
	// Which nodes go together turns on the order in which they are tried.
	surely := lo.EveryBy(s.Controller.PossibleGates(), func(gates settings.Gates) bool { return gates.Packing })
	if planned != nil && len(planned.Candidates) == 1 && surely {
		return move{
			verdict: Replace, saving: new(planned.Before - planned.After), pricedPools: []string{m.Pool.Name},
			reasons: []nodecause.Reason{{Cause: nodecause.Repacking, Source: source, Message: message}},
		}, nil
	}
	if !surely {
		message += " That needs Plumbline's controller, and it is not known which one runs."
	}
	found := undecided(nodecause.Repacking, source, "%s", message)
	found.reasons = append(found.reasons, otherwise.reasons...)
	return found, nil
}
