package cost

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/holds"
)

var risks = map[holds.Choice]string{
	holds.Spot:  "EC2 takes a spot instance back with two minutes' notice, and its prices move. Only pods that can bear that belong there.",
	holds.Arm64: "A container whose image has no arm64 build crashes on an arm64 node, and that goes for DaemonSets too. The images were not looked at.",
}

func addSavings(ctx context.Context, picture *cluster.Picture, f fleet, q Question, r *Report) error {
	// Opting in takes one rehearsal a pool, and the search very many. So it comes first, and leaves what it does not use.
	started := time.Now()
	savings, untried, err := packingSavings(ctx, picture, packable(f, r.NodePools), q.SearchTime/3, q.Progress)
	if err != nil {
		return err
	}
	found, err := holds.Savings(ctx, picture, holds.SavingsQuestion{Limit: max(q.SearchTime-time.Since(started), time.Nanosecond), Progress: q.Progress})
	if err != nil {
		return err
	}
	for _, s := range found.Savings {
		saving := newSaving(s.Object, s.Message, s.Fix, s.Hourly, s.Nodes)
		saving.Choice, saving.Risk = string(s.Choice), risks[s.Choice]
		savings = append(savings, saving)
	}
	r.Savings, r.OtherSavings, r.Choices = arrange(savings)
	r.Unsearched = lo.Union(found.Unsearched, untried)
	slices.Sort(r.Unsearched)
	return nil
}

// newSaving names the object to patch, and the cause only if there is none.
func newSaving(cause diagnose.Object, message string, fix diagnose.Fix, hourly float64, claims []string) Saving {
	s := Saving{Message: message, Hourly: moneyOf(hourly), Fix: fix, NodeClaims: append([]string{}, claims...)}
	if patches := patchesOf(fix); len(patches) > 0 {
		cause = patches[0].Object
		// A second command would delete the pods that the patch does not reach, say.
		if len(patches) == 1 && len(fix.Creates)+len(fix.Settings) == 0 && len(fixes.Commands(fix)) == 1 && takesEffect(patches[0]) {
			s.Patch = patches[0].Merge
		}
	}
	s.Kind, s.Namespace, s.Name = cause.Kind, cause.Namespace, cause.Name
	return s
}

// patchesOf has a workload's patch in place of its pod's.
func patchesOf(fix diagnose.Fix) []diagnose.Patch {
	return lo.Map(fix.Patches, func(patch diagnose.Patch, _ int) diagnose.Patch { return lo.FromPtrOr(patch.Workload, patch) })
}

// takesEffect is false for the spec of a pod or a Job, which has to be made again.
func takesEffect(patch diagnose.Patch) bool {
	var fields struct{ Spec json.RawMessage }
	return json.Unmarshal(patch.Merge, &fields) == nil && (fields.Spec == nil || patch.Kind != "Pod" && patch.Kind != "Job")
}

// arrange puts savings in their lists, largest first, numbers them, and finds which overlap.
func arrange(all []Saving) (onePatch, others, choices []Saving) {
	list := func(s Saving) int {
		switch {
		case s.Choice != "":
			return 2
		case s.Patch == nil:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(all, func(a, b Saving) int { return cmp.Or(cmp.Compare(list(a), list(b)), cmp.Compare(b.Hourly, a.Hourly)) })
	lists := [3][]Saving{{}, {}, {}}
	for i, s := range all {
		s.ID, s.Overlaps = i+1, []int{}
		for j, other := range all {
			if i != j && overlap(s, other) {
				s.Overlaps = append(s.Overlaps, j+1)
			}
		}
		lists[list(s)] = append(lists[list(s)], s)
	}
	return lists[0], lists[1], lists[2]
}

// overlap holds if both count the same node, or patch the same object: a merge patch replaces a whole list, so the
// second could undo the first.
func overlap(a, b Saving) bool {
	objects := func(s Saving) []diagnose.Object {
		return lo.Map(patchesOf(s.Fix), func(patch diagnose.Patch, _ int) diagnose.Object { return patch.Object })
	}
	return len(lo.Intersect(a.NodeClaims, b.NodeClaims)) > 0 || lo.Some(objects(a), objects(b))
}
