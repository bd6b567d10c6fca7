package plan

import (
	"context"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// effect counts nodes by kind, as two runs may pick different ones among those that are alike.
func (c *comparison) effect(ctx context.Context) diagnose.Effect {
	gone := func(o rehearsal.Outcome) []rehearsal.Machine {
		return machinesOf(lo.Reject(o.Gone, func(d rehearsal.Departure, _ int) bool { return d.Held }))
	}
	isRolled := func(uid types.UID) bool { return c.rolled[uid] }
	own := lo.CountBy(c.with.Stopped.UnsortedList(), isRolled)
	anyway := c.without.Stopped.Len() - lo.CountBy(c.without.Stopped.UnsortedList(), isRolled)
	return diagnose.Effect{Hourly: c.bill(ctx, c.nodesGiven(ctx, nil)).Change, Unsettled: lo.Ternary(len(c.with.Unsettled) > 0, c.with.Unsettled, nil),
		PlacedPods:    c.placed(),
		RestartedPods: own + max(c.with.Stopped.Len()-own-anyway, 0),
		RemovedNodes:  len(less(gone(c.with), gone(c.without))), NewNodes: len(less(c.with.Come, c.without.Come))}
}

// placed counts by workload, since a waiting pod that is replaced has gained nothing if its successor waits too.
func (c *comparison) placed() (placed int) {
	waiting := func(o rehearsal.Outcome) map[diagnose.Object]int {
		counts := map[diagnose.Object]int{}
		for _, s := range o.Stranded {
			if s.State != rehearsal.Running {
				counts[c.workloadOf(s.Pod)]++
			}
		}
		return counts
	}
	with := waiting(c.with)
	for workload, without := range waiting(c.without) {
		placed += max(without-with[workload], 0)
	}
	return placed
}
