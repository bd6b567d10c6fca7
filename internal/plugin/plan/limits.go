package plan

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// Limit is one of a pool's limits, as the workloads grow.
type Limit struct {
	NodePool string              `json:"nodePool"`
	Resource corev1.ResourceName `json:"resource"`
	Limit    resource.Quantity   `json:"limit"`
	// Before is what counts against it without the change, and After with it.
	Before resource.Quantity `json:"before"`
	After  resource.Quantity `json:"after"`
	// Reached is set if it binds within the drill.
	Reached bool `json:"reached"`
	// Factor is roughly the growth at which it binds. It is nil if the pool does not grow.
	Factor *float64 `json:"factor"`
}

// limits are in the order in which growth reaches them.
func (c *comparison) limits(ctx context.Context, stranded []StrandedPod) ([]Limit, error) {
	if c.scale <= 1 {
		return nil, nil
	}
	var limits []Limit
	for _, name := range slices.Sorted(maps.Keys(c.best.pools)) {
		for _, limited := range slices.Sorted(maps.Keys(c.best.pools[name].Spec.Limits)) {
			limits = append(limits, Limit{NodePool: name, Resource: limited, Limit: c.best.pools[name].Spec.Limits[limited],
				Before: c.without.Used[name][limited], After: c.with.Used[name][limited]})
		}
	}
	wanted, err := c.usedWithoutLimits(ctx, limits, len(stranded) > 0)
	if err != nil {
		return nil, err
	}
	for i, limit := range limits {
		field := diagnose.Pool(limit.NodePool).At("spec.limits." + string(limit.Resource))
		limits[i].reckon(c.scale, wanted[limit.NodePool][limit.Resource], slices.ContainsFunc(stranded, func(pod StrandedPod) bool { return slices.Contains(pod.conflict, field) }))
	}
	slices.SortStableFunc(limits, func(a, b Limit) int {
		return cmp.Compare(lo.FromPtrOr(a.Factor, math.Inf(1)), lo.FromPtrOr(b.Factor, math.Inf(1)))
	})
	return limits, nil
}

// usedWithoutLimits is what the pools would grow to. A limit that binds hides that, so if one may, the change is played again with none.
func (c *comparison) usedWithoutLimits(ctx context.Context, limits []Limit, anyStranded bool) (map[string]corev1.ResourceList, error) {
	if !slices.ContainsFunc(limits, func(l Limit) bool {
		return anyStranded || 2*l.After.AsApproximateFloat64() > l.Limit.AsApproximateFloat64()
	}) {
		return c.with.Used, nil
	}
	unlimited := c.change
	unlimited.Pools = maps.Clone(c.change.Pools)
	for _, limit := range limits {
		pool := c.best.pools[limit.NodePool].DeepCopy()
		pool.Spec.Limits = nil
		unlimited.Pools[pool.Name] = pool
	}
	with, _, err := rehearsal.Compare(ctx, c.start, unlimited)
	return with.Used, err
}

// reckon takes growth to be even. A pool that only takes another's overflow wants nothing where there are no limits, so
// what it really uses counts too, and so does a pod that it strands.
func (l *Limit) reckon(scale float64, wanted resource.Quantity, strands bool) {
	limit, before := l.Limit.AsApproximateFloat64(), l.Before.AsApproximateFloat64()
	grown := max(wanted.AsApproximateFloat64(), l.After.AsApproximateFloat64())
	l.Reached = strands || (grown > limit && grown > before)
	if grown <= before && !l.Reached {
		return
	}
	factor := 1.0
	if grown > before {
		factor += (scale - 1) * max(limit-before, 0) / (grown - before)
	}
	if l.Reached {
		factor = min(factor, scale)
	}
	if factor >= 10 {
		factor = math.Round(factor)
	}
	l.Factor = new(math.Round(factor*10) / 10)
}

// largestNode has the most that one of the pool's nodes counts against each limit, at the end.
func (c *comparison) largestNode(ctx context.Context, pool string) corev1.ResourceList {
	var claims karpv1.NodeClaimList
	if c.with.End != nil {
		lo.Must0(c.with.End.List(ctx, &claims, client.MatchingLabels{karpv1.NodePoolLabelKey: pool}, client.UnsafeDisableDeepCopy)) // They are in memory.
	}
	sizes := lo.Map(claims.Items, func(claim karpv1.NodeClaim, _ int) corev1.ResourceList { return claim.Status.Capacity })
	return resources.MaxResources(append(sizes, corev1.ResourceList{resources.Node: resource.MustParse("1")})...)
}

// roundedUp is a limit as people write it.
func roundedUp(name corev1.ResourceName, amount resource.Quantity) resource.Quantity {
	const gibibyte = 1 << 30
	if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
		return *resource.NewQuantity((amount.Value()+gibibyte-1)/gibibyte*gibibyte, resource.BinarySI)
	}
	return *resource.NewQuantity(amount.Value(), resource.DecimalSI)
}
