package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

// searchTime is how long a pass may spend on candidates that have no easy place.
const searchTime = 10 * time.Second

// dynamicCommands replaces as many of the chosen nodes as can go together, with no pod on a drifted node. If none can,
// it takes the first that can go at all.
func (d *drift) dynamicCommands(ctx context.Context, chosen []*disruption.Candidate, turns map[string]turn) ([]disruption.Command, error) {
	start, batch := d.rolls.Clock.Now(), chosen
	for attempt := 1; len(batch) > 0; attempt++ {
		commands := d.try(ctx, batch, offDrifted)
		if len(commands) == len(batch) {
			return commands, nil
		}
		// A simulation takes all of its candidates' pods for gone, so its commands hold only if they all start.
		batch = lo.Map(commands, func(c disruption.Command, _ int) *disruption.Candidate { return c.Candidates[0] })
		if attempt > 2 {
			batch = batch[:len(batch)/2]
		}
	}
	for _, candidate := range chosen {
		var commands []disruption.Command
		var err error
		if len(chosen) > 1 {
			commands = d.try(ctx, []*disruption.Candidate{candidate}, offDrifted)
		}
		if len(commands) == 0 && !turns[candidate.NodePool.Name].OffDrifted {
			commands, err = d.lastResort(ctx, candidate)
		}
		if len(commands) > 0 || err != nil {
			return commands, err
		}
		d.aside.SetDefault(candidate.NodeClaim.Name, nil)
		if d.rolls.Clock.Since(start) > searchTime {
			break
		}
	}
	return nil, nil
}

// lastResort uses the room on drifted nodes, which a pool at its limit needs. Upstream's method has the last word: it
// can free a reservation first, and says in an event why a node cannot go.
func (d *drift) lastResort(ctx context.Context, candidate *disruption.Candidate) ([]disruption.Command, error) {
	if commands := d.try(ctx, []*disruption.Candidate{candidate}, anywhere); len(commands) > 0 {
		return commands, nil
	}
	return d.Method.ComputeCommands(ctx, map[string]int{candidate.NodePool.Name: 1}, candidate)
}

// try returns no command after an error or a panic, which in the end leaves the candidate to upstream's method.
func (d *drift) try(ctx context.Context, batch []*disruption.Candidate, to destinations) (commands []disruption.Command) {
	fallback.Try(ctx, rolling, func() {
		var err error
		if commands, err = simulate(d.rolls.StartRound(ctx), d.rolls.Sources.Sources, batch, to); err != nil && !errors.Is(err, errOvertaken) {
			log.FromContext(ctx).V(1).Info("failed simulating several nodes of a roll", "cause", err)
		}
	})
	return commands
}
