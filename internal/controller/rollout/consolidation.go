package rollout

import (
	"context"
	"slices"
	"time"

	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// refusedTime is how long the nodes of a refused command are no candidates. Without that, upstream would find the same
// command in each pass, and never get to the next.
const refusedTime = 30 * time.Minute

// consolidation keeps a method of consolidation from doing behind a roll's back what the roll would not do.
type consolidation struct {
	disruption.Method
	rolls *Rolls
	// refused has the names of claims.
	refused *cache.Cache
}

func newConsolidation(inner disruption.Method, rolls *Rolls) *consolidation {
	return &consolidation{inner, rolls, cache.New(refusedTime, time.Hour)}
}

// SetNodePoolTotals passes on what the Balanced policy scores by.
func (c *consolidation) SetNodePoolTotals(totals map[string]disruption.NodePoolTotals) {
	if setter, scores := c.Method.(disruption.NodePoolTotalsSetter); scores {
		setter.SetNodePoolTotals(totals)
	}
}

// ComputeCommands implements [disruption.Method].
func (c *consolidation) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	if !slices.ContainsFunc(candidates, func(candidate *disruption.Candidate) bool { return optedIn(candidate.NodePool) }) {
		return c.Method.ComputeCommands(ctx, budgets, candidates...)
	}
	records := map[string]*rollout.Record{}
	free := lo.Reject(candidates, func(candidate *disruption.Candidate, _ int) bool {
		pool := candidate.NodePool
		if !optedIn(pool) {
			return false
		}
		if _, parsed := records[pool.Name]; !parsed {
			records[pool.Name] = rollout.RecordOf(pool)
		}
		_, refused := c.refused.Get(candidate.NodeClaim.Name)
		return records[pool.Name].HoldsConsolidation(c.rolls.Clock.Now()) || refused && untried(records[pool.Name], candidate.NodeClaim)
	})
	if len(free) == 0 {
		return nil, nil
	}
	commands, err := c.Method.ComputeCommands(ctx, budgets, free...)
	return lo.Filter(commands, func(command disruption.Command, _ int) bool { return c.allows(ctx, command) }), err
}

// untried tells whether a claim's replacement would be of a kind that has yet to be shown to work.
func untried(record *rollout.Record, claim *karpv1.NodeClaim) bool {
	return rollout.Outdated(claim) && (record == nil || !record.Proven)
}

// allows reads the pools again, as a command's validation takes 15 seconds. A roll that only waits, as for its window,
// lets consolidation delete a drifted node, and replace one once the new nodes are shown to work.
func (c *consolidation) allows(ctx context.Context, command disruption.Command) bool {
	allowed := true
	for _, candidate := range command.Candidates {
		if !optedIn(candidate.NodePool) {
			continue
		}
		var pool karpv1.NodePool
		if c.rolls.Client.Get(ctx, client.ObjectKeyFromObject(candidate.NodePool), &pool, client.UnsafeDisableDeepCopy) != nil {
			return false
		}
		record := rollout.RecordOf(&pool)
		if record.HoldsConsolidation(c.rolls.Clock.Now()) {
			return false
		}
		if len(command.Replacements) > 0 && untried(record, candidate.NodeClaim) {
			c.refused.SetDefault(candidate.NodeClaim.Name, nil)
			allowed = false
		}
	}
	return allowed
}
