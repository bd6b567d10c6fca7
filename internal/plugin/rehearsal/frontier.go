package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A scene need not have a type if another one is at least as large, costs no more, and looks the same to every selector
// in play: wherever it would do, so would the other. That leaves a dozen types of a thousand.

// typeNeeds is all that the pods of one scene can tell types apart by.
type typeNeeds struct {
	selectors map[string]*scheduling.Requirement
	topology  []string
	resources []corev1.ResourceName
	volumes   bool
	// key is equal if the above are.
	key string

	// demand is what all the pods request. Size beyond that is of no use.
	demand corev1.ResourceList
	// price is what a replacement must beat, so that it does not matter how far above it a type is.
	price float64
}

// needsOf takes prepared pods. Those of DaemonSets select types and take room too.
func (w *world) needsOf(ctx context.Context, t trial) typeNeeds {
	pods := t.pods()
	objects := lo.Map(pods, func(p *pod, _ int) *corev1.Pod { return p.prepared })
	needs := typeNeeds{selectors: map[string]*scheduling.Requirement{}, topology: lo.Without(podspec.TopologyKeys(objects...), corev1.LabelHostname),
		volumes: slices.ContainsFunc(pods, func(p *pod) bool { return podspec.HasClaims(p.Pod) }), price: math.Inf(1)}
	for _, p := range pods {
		needs.demand = resources.MergeInto(needs.demand, p.requests())
	}
	objects = lo.Uniq(lo.Map(pods, func(p *pod, _ int) *corev1.Pod { return p.aim.example }))
	for _, d := range w.daemons {
		objects, needs.demand = append(objects, d.pod), resources.MergeInto(needs.demand, d.requests)
	}
	for _, object := range objects {
		for _, r := range podspec.Expressions(object) {
			if karpv1.WellKnownLabels.Has(lo.ValueOr(karpv1.NormalizedLabels, r.Key, r.Key)) && r.Key != karpv1.NodePoolLabelKey {
				needs.selectors[fmt.Sprint(r.Key, r.Operator, r.Values)] = scheduling.NewRequirement(r.Key, r.Operator, slices.Clone(r.Values)...)
			}
		}
	}
	// Whoever asks about the present may want to know the cheapest type that is too dear.
	if t.consolidating && !w.asItIs {
		needs.price = lo.SumBy(t.without, func(n *node) float64 { return lo.FromPtr(w.rank(ctx, n)).Price })
	}
	needs.resources = sets.List(sets.KeySet(needs.demand).Insert(corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory))
	needs.key = fmt.Sprint(slices.Sorted(maps.Keys(needs.selectors)), needs.resources, needs.topology, needs.volumes)
	return needs
}

// ratedType has a kind and some scores. Types of one kind match the same selectors and zones, so the scheduler can tell
// them apart only by the scores, of which a higher one is better. Those are a type's size in each resource, the share
// that it takes of each of the pool's limits, negated, its volumes, and its prices, negated.
type ratedType struct {
	*allowedType
	kind   int
	scores []float64
}

// ratedTypes has all that a pool can launch, and the best of those for any demand.
type ratedTypes struct{ all, best []*ratedType }

func (c *catalogue) rate(needs typeNeeds, limited []corev1.ResourceName) ratedTypes {
	selectors, kinds := lo.Values(needs.selectors), map[string]int{}
	all := lo.Map(c.allowedTypes(), func(it *allowedType, _ int) *ratedType {
		matches := lo.Map(selectors, func(selector *scheduling.Requirement, _ int) bool {
			return it.Requirements.Intersects(scheduling.Requirements{selector.Key: selector}) == nil
		})
		kind := fmt.Sprint(prune.LabelValues(it.InstanceType, needs.topology...), it.offers, matches, it.exotic)
		if !lo.HasKey(kinds, kind) {
			kinds[kind] = len(kinds)
		}
		rated := &ratedType{allowedType: it, kind: kinds[kind]}
		for _, name := range needs.resources {
			rated.scores = append(rated.scores, podspec.Amount(it.Allocatable(), name))
		}
		for _, name := range limited {
			rated.scores = append(rated.scores, -podspec.Amount(it.Capacity, name))
		}
		rated.scores = append(rated.scores, float64(lo.Ternary(needs.volumes, lo.Sum(lo.Values(upstream.VolumeLimits(it.InstanceType))), 0)))
		rated.scores = append(rated.scores, lo.Map(it.prices, func(price float64, _ int) float64 { return -price })...)
		return rated
	})
	return ratedTypes{all, frontier(all, slices.Clone)}
}

// enough returns a function that flattens a type's scores where more is of no use to this scene.
func (needs typeNeeds) enough(limits int) func([]float64) []float64 {
	// The margin is for rounding.
	most := lo.Map(needs.resources, func(name corev1.ResourceName, _ int) float64 { return podspec.Amount(needs.demand, name) * 1.0001 })
	return func(scores []float64) []float64 {
		scores = slices.Clone(scores)
		for i := range most {
			scores[i] = min(scores[i], most[i])
		}
		for i := len(most) + limits + 1; i < len(scores); i++ {
			scores[i] = max(scores[i], -needs.price)
		}
		return scores
	}
}

// frontier keeps the types that no other of their kind equals or beats in every score, as the function gives those.
func frontier(types []*ratedType, scored func([]float64) []float64) []*ratedType {
	all := lo.Map(types, func(it *ratedType, _ int) lo.Tuple2[*ratedType, []float64] { return lo.T2(it, scored(it.scores)) })
	// In this order, a type comes after all that beat it.
	slices.SortStableFunc(all, func(a, b lo.Tuple2[*ratedType, []float64]) int { return slices.Compare(b.B, a.B) })
	kept := map[int][][]float64{}
	return lo.FilterMap(all, func(it lo.Tuple2[*ratedType, []float64], _ int) (*ratedType, bool) {
		beaten := slices.ContainsFunc(kept[it.A.kind], func(other []float64) bool {
			return slices.EqualFunc(other, it.B, func(theirs, ours float64) bool { return theirs >= ours })
		})
		if !beaten {
			kept[it.A.kind] = append(kept[it.A.kind], it.B)
		}
		return it.A, !beaten
	})
}

// largestWithin returns, for each kind and each limit, the largest type that what is left of the limits allows. For each
// new node, the scheduler takes from the limits the most that it could come to.
func largestWithin(types []*ratedType, limited []corev1.ResourceName, left corev1.ResourceList) (largest []*ratedType) {
	if len(limited) == 0 {
		return nil
	}
	within := lo.Filter(types, func(it *ratedType, _ int) bool {
		return lo.EveryBy(limited, func(name corev1.ResourceName) bool {
			return podspec.Amount(it.Capacity, name) <= podspec.Amount(left, name)
		})
	})
	for _, alike := range lo.PartitionBy(within, func(it *ratedType) int { return it.kind }) {
		for _, name := range limited {
			largest = append(largest, slices.MaxFunc(alike, func(a, b *ratedType) int {
				return cmp.Compare(podspec.Amount(a.Capacity, name), podspec.Amount(b.Capacity, name))
			}))
		}
	}
	return largest
}
