package whynode

// This file has what the roll of a pool with the annotation plumbline/rollout does to its nodes.

import (
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// roll is a pool's record and its claims.
type roll struct {
	*rollout.Record
	claims []*karpv1.NodeClaim
}

// readRolls leaves out a record that another controller has left behind.
func (c *cluster) readRolls(claims []*karpv1.NodeClaim) {
	c.rolls = map[string]roll{}
	byPool := lo.GroupBy(claims, apis.PoolName)
	for name, pool := range c.pools {
		if record := rollout.Of(pool); record != nil && c.Controller.MayRoll() {
			c.rolls[name] = roll{record, byPool[name]}
		}
	}
}

// progress has the rolls that a question is about.
func (c *cluster) progress(q Question) []rollout.Progress {
	return lo.FilterMap(slices.Sorted(maps.Keys(c.rolls)), func(pool string, _ int) (rollout.Progress, bool) {
		return c.rolls[pool].Progress(c.pools[pool], c.rolls[pool].claims, c.now), q.Kind == Fleet || q.Kind == NodePool && q.Name == pool
	})
}

// blockers are all that holds a node that is up, short of where its pods would go. Those that end by themselves come last.
func (c *cluster) blockers(m *fleetNode) []nodecause.Reason {
	pool := m.label(karpv1.NodePoolLabelKey)
	passing, lasting := lo.FilterReject(c.heldByRoll(m), func(r nodecause.Reason, _ int) bool { return r.Passes() })
	return slices.Concat(c.unusableBudgets(), lasting, nodecause.Blockers(m.Subject, c.budgets, c.usage[pool]), passing)
}

func (c *cluster) heldByRoll(m *fleetNode) []nodecause.Reason {
	r, rolls := c.rolls[m.label(karpv1.NodePoolLabelKey)]
	if !rolls {
		return nil
	}
	reason := nodecause.Reason{Cause: nodecause.RolloutWaiting, Source: nodecause.OfPool(m.Pool, "metadata.annotations["+apis.RolloutAnnotation+"]")}
	switch drifted := m.State() == nodecause.Drifted; {
	case drifted && r.Halt != nil:
		reason.Cause, reason.Fault, reason.Fix = nodecause.RolloutHalted, true, r.Halt.WayOut(m.Pool.Name)
		reason.Message = fmt.Sprintf("The roll of NodePool %s is halted. %s", m.Pool.Name, r.Halt.Evidence)
	case drifted && r.Holds(m.Pool, r.claims, m.Claim) != "":
		reason.Message = fmt.Sprintf("The roll of NodePool %s has not come to it. %s", m.Pool.Name, r.Holds(m.Pool, r.claims, m.Claim))
	case drifted && r.Failures > 0 && (!m.Empty() || m.Pool.Spec.Replicas != nil):
		reason.Message = fmt.Sprintf("The roll of NodePool %s is trying again, one node at a time. %s", m.Pool.Name, r.Setback())
	case !drifted && c.rollHoldsConsolidation(m) && m.Pool.Spec.Replicas == nil:
		reason.Message = fmt.Sprintf("NodePool %s is not consolidated while its roll %s.", m.Pool.Name, lo.Ternary(r.Halt != nil, "is halted", "moves"))
	default:
		return nil
	}
	return []nodecause.Reason{reason}
}

func (c *cluster) rollHoldsConsolidation(m *fleetNode) bool {
	return !m.Empty() && c.rolls[m.Pool.Name].HoldsConsolidation(c.now)
}

// consolidationMay tells whether a roll lets consolidation do this to a drifted node.
func (c *cluster) consolidationMay(m *fleetNode, verdict Verdict) bool {
	r, rolls := c.rolls[m.Pool.Name]
	return verdict == Delete || verdict == Replace && (!rolls || r.Proven)
}

// byRoll mends what Karpenter's own drift would do with a node, since a roll counts on no node that is drifted or starting.
func (c *cluster) byRoll(m *fleetNode, found move) move {
	starting := len(found.reasons) > 0 && lo.EveryBy(found.reasons, func(r nodecause.Reason) bool { return r.Cause == nodecause.DestinationStarting })
	if lo.HasKey(c.rolls, m.Pool.Name) && m.State() == nodecause.Drifted && !found.empty && (found.verdict == Delete || starting) {
		return move{verdict: Replace, saving: new(0.0)}
	}
	return found
}

// isRolls tells whether a reason is a roll's, which no lift reaches.
func isRolls(r nodecause.Reason) bool {
	return r.Cause == nodecause.RolloutHalted || r.Cause == nodecause.RolloutWaiting
}
