package plan

import (
	"slices"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// Effect is the nodes that have one reason in common.
type Effect struct {
	diagnose.Object
	Action  Action
	Message string
	Already bool
	// Estimated is set for consolidation.
	Estimated bool
	// Fields are those that give this message.
	Fields []string
	Nodes  []Node
}

// Effects groups nodes by the reasons that decide their action, weightiest first. A node with several is in several.
func Effects(nodes []Node) []Effect {
	type key struct {
		diagnose.Object
		action  Action
		message string
		already bool
	}
	var effects []Effect
	index := map[key]int{}
	for _, node := range nodes {
		for _, r := range lo.Filter(node.Reasons, func(r Reason, _ int) bool { return r.Action == node.Action }) {
			// A reason that is about the claim itself would give each node a line.
			k := key{lo.Ternary(r.Kind == diagnose.KindClaim && r.Already, diagnose.Pool(node.NodePool), r.Object), r.Action, r.Message, r.Already}
			if _, known := index[k]; !known {
				index[k], effects = len(effects), append(effects, Effect{Object: k.Object, Action: r.Action, Message: r.Message, Already: r.Already, Estimated: r.Estimated})
			}
			effect := &effects[index[k]]
			if !slices.Contains(effect.Fields, r.Field) {
				effect.Fields = append(effect.Fields, r.Field)
			}
			if lo.LastOrEmpty(effect.Nodes).NodeClaim != node.NodeClaim {
				effect.Nodes = append(effect.Nodes, node)
			}
		}
	}
	slices.SortStableFunc(effects, func(a, b Effect) int { return slices.Index(byWeight, b.Action) - slices.Index(byWeight, a.Action) })
	return effects
}

// Pools names the nodes' pools, as in "default and batch".
func (e Effect) Pools() string {
	return text.Series(lo.Uniq(lo.Map(e.Nodes, func(node Node, _ int) string { return lo.CoalesceOrEmpty(node.NodePool, "no pool") })), 4, "and")
}

// Types returns the instance types of the nodes, and those of the new nodes that their pods end up on.
func (e Effect) Types() (from, to []string) {
	for _, node := range e.Nodes {
		from = append(from, node.departure.Type)
		for _, successor := range node.departure.Successors {
			to = append(to, successor.Type)
		}
	}
	return lo.Uniq(lo.Compact(from)), lo.Uniq(to)
}

// Restarted returns the workloads that have pods on those of the nodes that go in the rehearsal.
func (e Effect) Restarted() []diagnose.Object {
	workloads := lo.FlatMap(e.Nodes, func(node Node, _ int) []diagnose.Object { return lo.Map(node.evicted(), workloadOf) })
	return lo.Reject(lo.Uniq(workloads), func(workload diagnose.Object, _ int) bool { return workload.Kind == "Pod" })
}
