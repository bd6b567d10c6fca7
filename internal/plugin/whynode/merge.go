package whynode

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// merger words Karpenter's multi-node consolidation, which may remove a node that would stay if judged alone.
type merger struct {
	*rehearsal.Merge
	// These run the scheduler, when a node first needs them.
	command     func() (disruption.Command, error)
	mayGoBeyond func() (bool, error)
}

func newMerger(ctx context.Context, present *rehearsal.Present) (*merger, error) {
	merge, err := present.Merge(ctx)
	if err != nil {
		return nil, err
	}
	return &merger{merge,
		sync.OnceValues(func() (disruption.Command, error) { return merge.Command(ctx) }),
		sync.OnceValues(func() (bool, error) { return merge.MayGoBeyond(ctx) })}, nil
}

// reconsider is for a node that nothing holds, and that stays if judged alone. The verdict of a merge is left unknown,
// since the order turns on prices, and on chance among equals.
func (g *merger) reconsider(m *fleetNode, alone move) (move, error) {
	var message string
	switch {
	case slices.Contains(g.Tried, m.name()):
		command, err := g.command()
		merged := lo.Map(command.Candidates, func(c *disruption.Candidate, _ int) string { return c.Name() })
		if err != nil || !slices.Contains(merged, m.name()) {
			return alone, err
		}
		message = "It would remove this one together with " + nodecause.Some(slices.Sorted(slices.Values(lo.Without(merged, m.name()))))
		if len(command.Replacements) > 0 {
			message += ", for one as cheap as " + command.Replacements[0].InstanceTypeOptions[0].Name
		}
		message += ". Which nodes it tries together turns on their prices, and on chance among equals."
	case slices.Contains(g.Beyond, m.name()):
		if possible, err := g.mayGoBeyond(); err != nil || !possible {
			return alone, err
		}
		message = fmt.Sprintf("It would try this one with at least %d others, which is more than is simulated here.", len(g.Tried))
	default:
		return alone, nil
	}
	found := undecided(nodecause.MayMerge, nodecause.OfClaim(m.Claim, ""), "Alone it would stay, but Karpenter also merges nodes. %s", message)
	found.reasons = append(found.reasons, alone.reasons...)
	return found, nil
}
