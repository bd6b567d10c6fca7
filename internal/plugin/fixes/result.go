package fixes

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Result is what a fix did. If it was not rehearsed, there is only the Fix.
type Result struct {
	// Fix has been completed: Commands, Rehearsed or Unrehearsed, Cost, ReplacedNodes, and the Workload of each patch to a pod.
	Fix diagnose.Fix
	// With and Without may be shared with other results, and must not be changed.
	With, Without rehearsal.Outcome
	// Stranded and Stalls are those with the fix, and not without it.
	Stranded []rehearsal.Stranded
	Stalls   []rehearsal.Stall

	restless bool
	replaced map[types.UID]bool
	madeBy   map[types.UID]diagnose.Object
}

// Places tells whether each of the pods, or else all the successors that its workload makes, end on a node.
func (r Result) Places(pods ...*corev1.Pod) bool {
	if r.Fix.Rehearsed == nil {
		return false
	}
	waits, unfinished := map[types.UID]bool{}, map[diagnose.Object]bool{}
	for _, s := range r.With.Stranded {
		switch workload, made := r.madeBy[s.Pod.UID]; {
		case s.State == rehearsal.Running:
		case made:
			unfinished[workload] = true
		case s.Node != "" && s.Pod.UID == "":
			// The rehearsal has made this pod of a DaemonSet.
			unfinished[workloadOf(s.Pod)] = true
		default:
			waits[s.Pod.UID] = true
		}
	}
	return lo.EveryBy(pods, func(pod *corev1.Pod) bool {
		settled := pod.Spec.NodeName != "" || r.With.Relieved.Has(pod.UID) || r.replaced[pod.UID]
		return settled && !waits[pod.UID] && !unfinished[workloadOf(pod)]
	})
}

// PlacedAnyway tells whether the waiting pods all get a node without the fix. What keeps them waiting is then something
// that a rehearsal does not see, and Places says nothing for the fix.
func (r Result) PlacedAnyway(pods ...*corev1.Pod) bool {
	return lo.EveryBy(pods, func(pod *corev1.Pod) bool { return r.Without.Relieved.Has(pod.UID) })
}

// Removes tells whether a node goes with the fix, and not without it. One whose drain never ends does not go.
func (r Result) Removes(nodeClaim string) bool {
	goes := func(d rehearsal.Departure) bool { return d.NodeClaim == nodeClaim && !d.Held }
	return slices.ContainsFunc(r.With.Gone, goes) && !slices.ContainsFunc(r.Without.Gone, goes)
}

// Harmless tells whether the fix strands no pod, and leaves no pool restless, that would not be so without it.
func (r Result) Harmless() bool {
	return r.Fix.Rehearsed != nil && len(r.Stranded) == 0 && !r.restless
}

func workloadOf(pod *corev1.Pod) diagnose.Object { return diagnose.Object(podspec.Workload(pod)) }
