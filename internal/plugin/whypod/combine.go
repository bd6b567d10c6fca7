package whypod

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// The explainer finds what gets one pod a node. This file adds what it takes for all of them.

// headrooms are tried in turn. Under a limit Karpenter may pack worse than with none, and a rollout needs room for both revisions.
var headrooms = []float64{1, 1.25, 2}

// tryWithRoom is try, but raises the pool's limits too if they are all that is in the way. It finds by how much from
// what the pool uses without any, so that they are raised once, for every pod that waits.
func (r *reviewer) tryWithRoom(ctx context.Context, g *Group, c podcause.Candidate) (podcause.Candidate, bool) {
	base := c
	if c.RaisesLimit {
		base.Fix = diagnose.Fix{}
	} else if tried, _, holds := r.try(ctx, g, c); holds || c.Unrehearsed != "" {
		return tried, holds
	}
	pool, found := lo.Find(lo.Must(r.Fleet(ctx)).Pools, func(p *karpv1.NodePool) bool { return p.Name == g.Explanation.NodePool })
	if !found || len(pool.Spec.Limits) == 0 {
		return c, false
	}
	unlimited, _ := joined(base, limitsFix(pool, "Remove the pool's spec.limits.", nil))
	tried, result, holds := r.try(ctx, g, unlimited)
	if holds && tried.Rehearsed == nil && c.RaisesLimit {
		// The explainer's estimate is all there is.
		c.Unrehearsed = tried.Unrehearsed
		return c, true
	}
	if !holds || tried.Rehearsed == nil {
		return c, false
	}
	for _, headroom := range headrooms {
		raised := raisedLimits(corev1.ResourceList(pool.Spec.Limits), result.With.Used[pool.Name], headroom)
		if len(raised) == 0 {
			continue
		}
		words := lo.Map(slices.Sorted(maps.Keys(raised)), func(name corev1.ResourceName, _ int) string {
			return fmt.Sprintf("spec.limits.%s to %s", name, new(raised[name]))
		})
		both, _ := joined(base, limitsFix(pool, fmt.Sprintf("Raise NodePool %s's %s.", pool.Name, text.Series(words, len(words), "and")), raised))
		if enough, _, holds := r.try(ctx, g, both); holds {
			return enough, true
		}
	}
	return tried, true
}

// limitsFix removes all limits if it is given none.
func limitsFix(pool *karpv1.NodePool, words string, limits corev1.ResourceList) podcause.Candidate {
	merge := lo.Must(json.Marshal(map[string]any{"spec": map[string]any{"limits": limits}}))
	return podcause.Candidate{Text: words, Patches: []diagnose.Patch{{Object: diagnose.Pool(pool.Name), Merge: merge}}}
}

// raisedLimits has those that are too low, rounded up to a whole unit or, for bytes, to a whole GiB.
func raisedLimits(limits, used corev1.ResourceList, headroom float64) corev1.ResourceList {
	raised := corev1.ResourceList{}
	for name, limit := range limits {
		unit, format, amount := 1.0, resource.DecimalSI, used[name]
		if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
			unit, format = 1<<30, resource.BinarySI
		}
		if needed := amount.AsApproximateFloat64() * headroom; needed > limit.AsApproximateFloat64() {
			raised[name] = *resource.NewQuantity(int64(math.Ceil(needed/unit)*unit), format)
		}
	}
	return raised
}

// firstPair is for candidates of which each falls short alone, as when each makes room for only some of the pods.
func (r *reviewer) firstPair(ctx context.Context, g *Group, failed []podcause.Candidate) (podcause.Candidate, bool) {
	// Each pair gets its limits raised anyway.
	failed = lo.Reject(failed, func(c podcause.Candidate, _ int) bool { return c.RaisesLimit })
	for i, second := range failed {
		for _, first := range failed[:i] {
			if both, compatible := joined(first, second); compatible {
				if tried, holds := r.tryWithRoom(ctx, g, both); holds && tried.Rehearsed != nil {
					return tried, true
				}
			}
		}
	}
	return podcause.Candidate{}, false
}

// joined makes one candidate of two. It reports false if both set the same field.
func joined(a, b podcause.Candidate) (_ podcause.Candidate, compatible bool) {
	both := podcause.Candidate{Text: b.Text, Patches: slices.Clone(a.Patches), Creates: slices.Concat(a.Creates, b.Creates),
		GivesUp: a.GivesUp + b.GivesUp, Corrects: a.Corrects, WithoutSpot: a.WithoutSpot || b.WithoutSpot}
	if a.Text != "" {
		both.Text = a.Text + " Also " + strings.ToLower(b.Text[:1]) + b.Text[1:]
	}
	if len(a.Settings)+len(b.Settings) > 0 {
		both.Settings = lo.Assign(a.Settings, b.Settings)
	}
	compatible = true
	for _, patch := range b.Patches {
		i := slices.IndexFunc(both.Patches, func(p diagnose.Patch) bool { return p.Object == patch.Object })
		if i < 0 {
			both.Patches = append(both.Patches, patch)
			continue
		}
		// Both are JSON objects that this program wrote.
		merged, reversed := lo.Must(jsonpatch.MergeMergePatches(both.Patches[i].Merge, patch.Merge)), lo.Must(jsonpatch.MergeMergePatches(patch.Merge, both.Patches[i].Merge))
		both.Patches[i].Merge, compatible = merged, compatible && jsonpatch.Equal(merged, reversed)
	}
	return both, compatible
}
