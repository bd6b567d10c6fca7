package rollout

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

const (
	// rolling is this package's step in the metric of recovered panics.
	rolling fallback.Step = "rollout"
	// asideTime is how long a node that got no command leaves its turn to the others.
	asideTime = 2 * time.Minute
	// poolsAtOnce bounds the pools whose records are read and stored at one time.
	poolsAtOnce = 16
)

var errOvertaken = errors.New("the roll changed during the simulation")

// Wrap returns Karpenter's methods with those of drift and of consolidation wrapped. Repair and emptiness are never held.
func (r *Rolls) Wrap(methods []disruption.Method) ([]disruption.Method, error) {
	wrapped, drifts := slices.Clone(methods), 0
	for i, method := range methods {
		switch method.(type) {
		case *disruption.Drift:
			wrapped[i], drifts = r.newDrift(method, (*drift).dynamicCommands), drifts+1
		case *disruption.StaticDrift:
			wrapped[i], drifts = r.newDrift(method, (*drift).staticCommands), drifts+1
		default:
			if method.Reason() == karpv1.DisruptionReasonUnderutilized {
				wrapped[i] = newConsolidation(method, r)
			}
		}
	}
	if drifts != 2 {
		return nil, fmt.Errorf("upstream Karpenter has %d methods of drift, and Plumbline needs its static and its dynamic one", drifts)
	}
	return wrapped, nil
}

// A computation returns commands for some or all of the chosen candidates. It is given the turns by pool.
type computation func(*drift, context.Context, []*disruption.Candidate, map[string]turn) ([]disruption.Command, error)

// drift gives upstream's method the candidates of pools that have not opted in, and paces the others.
type drift struct {
	disruption.Method
	rolls   *Rolls
	compute computation
	// aside has the names of claims that got no command lately.
	aside *cache.Cache
	// wentLast is true if the last commands were ours.
	wentLast bool
}

func (r *Rolls) newDrift(stock disruption.Method, compute computation) *drift {
	return &drift{Method: stock, rolls: r, compute: compute, aside: cache.New(asideTime, 0)}
}

func optedIn(pool *karpv1.NodePool) bool {
	mode, _ := apis.RolloutModeOf(pool)
	return mode != ""
}

// ComputeCommands implements [disruption.Method]. A pass has either upstream's commands or ours, as neither simulation
// knows of the other's. They take turns, so that no kind of pool starves the other.
func (d *drift) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	ours, others := lo.FilterReject(candidates, func(c *disruption.Candidate, _ int) bool { return optedIn(c.NodePool) })
	if len(ours) == 0 {
		return d.Method.ComputeCommands(ctx, budgets, candidates...)
	}
	oursFirst := !d.wentLast
	if oursFirst {
		if commands := d.paced(ctx, budgets, ours); len(commands) > 0 {
			return commands, nil
		}
	}
	d.wentLast = false
	commands, err := d.Method.ComputeCommands(ctx, budgets, others...)
	if len(commands) > 0 || err != nil || oursFirst {
		return commands, err
	}
	return d.paced(ctx, budgets, ours), nil
}

// paced returns no command after an error or a panic: upstream's way would be to go on with a roll that may be halted.
// Nor does it return the error, which would end the pass for every other pool.
func (d *drift) paced(ctx context.Context, budgets map[string]int, candidates []*disruption.Candidate) (commands []disruption.Command) {
	fallback.Try(ctx, rolling, func() {
		d.aside.DeleteExpired()
		for start := d.rolls.Clock.Now(); d.rolls.Clock.Since(start) < searchTime; {
			before := d.aside.ItemCount()
			if commands = d.takeTurns(ctx, budgets, candidates); len(commands) > 0 || d.aside.ItemCount() == before {
				return
			}
		}
	})
	d.wentLast = len(commands) > 0
	return commands
}

// takeTurns simulates the next nodes of all pools together.
func (d *drift) takeTurns(ctx context.Context, budgets map[string]int, candidates []*disruption.Candidate) []disruption.Command {
	var chosen []*disruption.Candidate
	turns := map[string]turn{}
	byPool := lo.GroupBy(candidates, func(c *disruption.Candidate) string { return c.NodePool.Name })
	for _, next := range forEachPool(ctx, byPool, func(pool string, candidates []*disruption.Candidate) turn {
		next, err := d.choose(ctx, pool, candidates, budgets[pool])
		logHeld(ctx, pool, err)
		return next
	}) {
		if len(next.candidates) > 0 {
			turns[next.roll.pool.Name], chosen = next, append(chosen, next.candidates...)
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	commands, err := d.compute(d, ctx, chosen, turns)
	if err != nil {
		log.FromContext(ctx).Error(err, "failed simulating a roll's next nodes")
	}
	return d.begin(ctx, turns, commands)
}

// A turn is what one pool may begin in this pass.
type turn struct {
	roll       *roll
	candidates []*disruption.Candidate
	rollout.Turn
}

func (d *drift) choose(ctx context.Context, pool string, candidates []*disruption.Candidate, budget int) (turn, error) {
	if budget <= 0 {
		return turn{}, nil
	}
	defer d.rolls.lock(pool)()
	current, err := d.rolls.advance(ctx, pool)
	if err != nil || current.record == nil {
		return turn{}, err
	}
	claims := lo.FilterMap(candidates, func(c *disruption.Candidate, _ int) (*karpv1.NodeClaim, bool) {
		_, aside := d.aside.Get(c.NodeClaim.Name)
		return c.NodeClaim, !aside
	})
	next := current.record.Next(current.facts, current.pool, claims, budget)
	if current.reads.err != nil {
		return turn{}, current.reads.err
	}
	byName := lo.KeyBy(candidates, func(c *disruption.Candidate) string { return c.NodeClaim.Name })
	return turn{current, lo.Map(next.Claims, func(claim *karpv1.NodeClaim, _ int) *disruption.Candidate { return byName[claim.Name] }), next}, nil
}

// begin returns the commands whose steps are stored.
func (d *drift) begin(ctx context.Context, turns map[string]turn, commands []disruption.Command) []disruption.Command {
	byPool := lo.GroupBy(commands, func(c disruption.Command) string { return c.Candidates[0].NodePool.Name })
	return lo.Flatten(forEachPool(ctx, byPool, func(pool string, group []disruption.Command) []disruption.Command {
		if turns[pool].MustLaunch && slices.ContainsFunc(group, func(c disruption.Command) bool { return len(c.Replacements) == 0 }) {
			d.drop(group)
			return nil
		}
		claims := lo.Map(group, func(c disruption.Command, _ int) *karpv1.NodeClaim { return c.Candidates[0].NodeClaim })
		if err := d.rolls.begin(ctx, turns[pool].roll, claims); err != nil {
			logHeld(ctx, pool, err)
			d.release(group)
			return nil
		}
		return group
	}))
}

// forEachPool works on several pools at once, since each waits for the API server while the budgets stand unused. The
// results are in the order of the pools' names. A pool whose work panics has the zero value.
func forEachPool[In, Out any](ctx context.Context, byPool map[string]In, work func(pool string, in In) Out) []Out {
	pools, results := slices.Sorted(maps.Keys(byPool)), make([]Out, len(byPool))
	workqueue.ParallelizeUntil(ctx, poolsAtOnce, len(pools), func(i int) {
		fallback.Try(ctx, rolling, func() { results[i] = work(pools[i], byPool[pools[i]]) })
	})
	return results
}

// drop gives up commands, and leaves their turn to other nodes.
func (d *drift) drop(commands []disruption.Command) {
	d.release(commands)
	for _, command := range commands {
		d.aside.SetDefault(command.Candidates[0].NodeClaim.Name, nil)
	}
}

// release gives back the share of a static pool's limit that upstream reserves with each command.
func (d *drift) release(commands []disruption.Command) {
	for _, command := range commands {
		for _, replacement := range command.Replacements {
			if replacement.IsStaticNodeClaim {
				d.rolls.Cluster.NodePoolState.ReleaseNodeCount(replacement.NodePoolName, 1)
			}
		}
	}
}

func logHeld(ctx context.Context, pool string, err error) {
	if err != nil && !errors.Is(err, errOvertaken) && !apierrors.IsNotFound(err) {
		log.FromContext(ctx).Error(err, "holding a roll until its state can be read and stored", "NodePool", pool)
	}
}

// staticCommands leaves a static pool to upstream's method, which makes a command for each candidate that its limit allows.
func (d *drift) staticCommands(ctx context.Context, chosen []*disruption.Candidate, _ map[string]turn) ([]disruption.Command, error) {
	return d.Method.ComputeCommands(ctx, lo.CountValuesBy(chosen, func(c *disruption.Candidate) string { return c.NodePool.Name }), chosen...)
}
