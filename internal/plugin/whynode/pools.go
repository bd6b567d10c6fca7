package whynode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

// This file says why pods that several pools suit are in one of them.

// mostRivals bounds the other pools that an answer names.
const mostRivals = 3

// rivalPools are the others whose labels and taints suit a pod of the node, in the order in which Karpenter tries them.
func (c *cluster) rivalPools(m *fleetNode) []*karpv1.NodePool {
	if state := m.State(); c.simulation == nil || m.Pool == nil || m.Pool.Spec.Replicas != nil || m.state == nil || state != nodecause.Running && state != nodecause.Drifted {
		return nil
	}
	rivals := lo.FilterMap(c.simulation.search.Present.PoolsFor(m.name()), func(name string, _ int) (*karpv1.NodePool, bool) {
		pool := c.pools[name]
		return pool, pool != nil && name != m.Pool.Name && pool.Spec.Replicas == nil
	})
	nodepoolutils.OrderByWeight(rivals)
	return rivals
}

// whyThisPool returns nil if no other pool suits the node's pods.
func (c *cluster) whyThisPool(m *fleetNode) *nodecause.Reason {
	rivals := c.rivalPools(m)
	if len(rivals) == 0 {
		return nil
	}
	sentences := lo.Map(lo.Slice(rivals, 0, mostRivals), func(other *karpv1.NodePool, _ int) string {
		return fmt.Sprintf("NodePool %s also suits pods of this node, but %s.", other.Name, passedOver(other, m))
	})
	return &nodecause.Reason{Cause: nodecause.PoolOrder, Source: nodecause.OfPool(m.Pool, "spec.weight"), Message: strings.Join(sentences, " "), Fix: tieAdvice(rivals[0], m.Pool)}
}

// passedOver is a clause on why a pool did not get a node's pods.
func passedOver(other *karpv1.NodePool, m *fleetNode) string {
	theirs, ours := lo.FromPtr(other.Spec.Weight), lo.FromPtr(m.Pool.Spec.Weight)
	switch unable := whyUnable(other); {
	case theirs < ours:
		return fmt.Sprintf("Karpenter takes the first pool that fits, whatever the price, and %s has the higher weight (%d against %d)", m.Pool.Name, ours, theirs)
	case theirs == ours && other.Name < m.Pool.Name:
		return fmt.Sprintf("the weights are equal, and Karpenter then always tries first the name that sorts last, which is %s", m.Pool.Name)
	case unable != "":
		return "though it comes first, " + unable
	case other.CreationTimestamp.After(m.Claim.CreationTimestamp.Time):
		return "though it comes first, it was made after the node, and Karpenter moves no pod for a weight"
	}
	return "though it comes first, it could not launch for them at the time: its limits, its instance types or EC2's capacity did not allow it. Karpenter moves no pod back for a weight"
}

// whyUnable is a clause on what keeps a pool from launching any node now, or "".
func whyUnable(pool *karpv1.NodePool) string {
	if !pool.StatusConditions(status.WithObservedOnly()).IsTrue(status.ConditionReady) {
		return "it is not Ready"
	}
	for _, name := range slices.Sorted(maps.Keys(pool.Spec.Limits)) {
		if limit, used := pool.Spec.Limits[name], pool.Status.Resources[name]; used.Cmp(limit) >= 0 && (!limit.IsZero() || !strings.Contains(string(name), "/")) {
			return fmt.Sprintf("it has reached its limit of %s for %s", &limit, name)
		}
	}
	return ""
}

// tieAdvice is for an order that nobody chose.
func tieAdvice(loser, winner *karpv1.NodePool) string {
	if lo.FromPtr(loser.Spec.Weight) != lo.FromPtr(winner.Spec.Weight) || loser.Name > winner.Name {
		return ""
	}
	return fmt.Sprintf("Karpenter never balances pools. To prefer %s, give it a higher spec.weight. To use both, set limits on %s, or spread the pods over a label to which each pool gives its own value.", loser.Name, winner.Name)
}

// whyNoNodes is for a pool that has none.
func (c *cluster) whyNoNodes(ctx context.Context, pool *karpv1.NodePool) *nodecause.Reason {
	reason := &nodecause.Reason{Cause: nodecause.PoolOrder, Source: nodecause.OfPool(pool, "")}
	if unable := whyUnable(pool); unable != "" {
		reason.Cause, reason.Message = lo.Ternary(strings.Contains(unable, "limit"), nodecause.PoolLimit, nodecause.PoolNotReady), "It can launch none, as "+unable+"."
		return reason
	}
	if pool.Spec.Replicas != nil {
		reason.Cause, reason.Message = nodecause.StaticPool, fmt.Sprintf("It keeps %s, by spec.replicas, and launches none for pods.", text.Count(int(*pool.Spec.Replicas), "node"))
		return reason
	}
	if c.simulate(ctx) != nil {
		return nil // The rest of the answer does without it.
	}
	taken := lo.Filter(c.fleetNodes, func(m *fleetNode, _ int) bool { return slices.Contains(c.rivalPools(m), pool) })
	if len(taken) == 0 {
		reason.Cause, reason.Message = nodecause.PoolTemplate, "Its labels and taints suit no pod on the other pools' nodes. Karpenter launches a node only for a pending pod that the pool suits, or to replace one."
		return reason
	}
	sentences := lo.Map(lo.Slice(lo.PartitionBy(taken, func(m *fleetNode) string { return m.Pool.Name }), 0, mostRivals), func(alike []*fleetNode, _ int) string {
		return fmt.Sprintf("It suits pods on %s of NodePool %s, but %s.", text.Count(len(alike), "node"), alike[0].Pool.Name, passedOver(pool, alike[0]))
	})
	reason.Field, reason.Message, reason.Fix = "spec.weight", strings.Join(sentences, " "), tieAdvice(pool, taken[0].Pool)
	return reason
}
