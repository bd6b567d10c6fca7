package status

import (
	"cmp"
	"slices"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
)

// To judge a node that is up takes a run of the scheduler. These are the most that get one.
const (
	mostDrifted = 60
	mostRunning = 20
)

// sample chooses the nodes most likely to be stuck or wasteful. It has all that are starting or being deleted, which
// need no simulation.
func sample(all []whynode.Answer) []whynode.Answer {
	byState := lo.GroupBy(slices.SortedStableFunc(slices.Values(all), func(a, b whynode.Answer) int {
		return cmp.Or(suspicion(b)-suspicion(a), cmp.Compare(b.IdleCPU, a.IdleCPU))
	}), func(a whynode.Answer) nodecause.State { return a.State })
	// One of each pool and blocker in turn, so that a large roll does not hide a small one.
	drifted := lo.Interleave(lo.PartitionBy(byState[nodecause.Drifted], func(a whynode.Answer) [2]string {
		return [2]string{a.NodePool, string(lo.FirstOrEmpty(a.Reasons).Cause)}
	})...)
	return slices.Concat(byState[nodecause.Starting], byState[nodecause.Deleting], lo.Slice(drifted, 0, mostDrifted), lo.Slice(byState[nodecause.Running], 0, mostRunning))
}

func suspicion(a whynode.Answer) int {
	if _, held := obstacle(a); held {
		return 1
	}
	return 0
}

// obstacle finds the reason to name for a node, if it is stuck. A controller that is down has a line of its own.
func obstacle(a whynode.Answer) (nodecause.Reason, bool) {
	return lo.Find(a.Reasons, func(r nodecause.Reason) bool {
		return r.Cause != nodecause.ControllerDown && (r.Fault || a.State == nodecause.Drifted && !r.Passes() && r.Cause != nodecause.Unknown)
	})
}
