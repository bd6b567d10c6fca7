package zoneids

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

type poolRequirement = karpv1.NodeSelectorRequirementWithMinValues

// limits returns a pool's requirements on a key, counting a template label as one.
func limits(pool *karpv1.NodePool, key string) []poolRequirement {
	found := lo.Filter(pool.Spec.Template.Spec.Requirements, func(r poolRequirement, _ int) bool { return r.Key == key })
	if value, labelled := pool.Spec.Template.Labels[key]; labelled {
		found = append(found, poolRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
	}
	return found
}

func namedZones(pool *karpv1.NodePool) []string {
	return lo.FlatMap(limits(pool, nameKey), func(r poolRequirement, _ int) []string {
		return lo.Ternary(r.Operator == corev1.NodeSelectorOpIn, r.Values, nil)
	})
}

// A static pool's claims never pass through the scheduler.
func poolMentions(pool *karpv1.NodePool) bool {
	return pool.Spec.Replicas == nil && len(limits(pool, idKey)) > 0
}

// Pool gives a pool, beside each of its limits on AZ IDs, the same limit on names. Requirements are not hashed, so the
// pool's claims get the hash of the stored pool.
func (z *Zones) Pool(pool *karpv1.NodePool) {
	reachable := z.reachable[apis.ClassName(pool)]
	if len(reachable) == 0 {
		return
	}
	requirements := slices.Clone(pool.Spec.Template.Spec.Requirements)
	for _, limit := range limits(pool, idKey) {
		limit.Key = nameKey
		switch limit.Operator {
		case corev1.NodeSelectorOpIn:
			// Naming a zone with no subnet would stall spreads that work under stock.
			limit.Values = lo.Filter(z.namesOf(limit.Values), func(name string, _ int) bool { return reachable.Has(name) })
		case corev1.NodeSelectorOpNotIn:
			limit.Values = z.namesOf(limit.Values)
		}
		requirements = append(requirements, limit)
	}
	pool.Spec.Template.Spec.Requirements = requirements
}
