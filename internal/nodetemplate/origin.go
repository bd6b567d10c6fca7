package nodetemplate

import (
	"iter"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// hashMatches tells whether the pool, with these fields in place of its own, has the claim's hash.
// If so the fields are the claim's, and nothing else that Karpenter hashes has changed, whatever upstream adds to a template.
func hashMatches(pool *karpv1.NodePool, claim *karpv1.NodeClaim, f fields) bool {
	for hash := range hashesWith(pool, f) {
		if hash == claim.Annotations[karpv1.NodePoolHashAnnotationKey] {
			return true
		}
	}
	return false
}

// hashesWith yields the hashes that the pool could have had with these fields in place of its own.
func hashesWith(pool *karpv1.NodePool, f fields) iter.Seq[string] {
	return func(yield func(string) bool) {
		past := karpv1.NodePool{Spec: karpv1.NodePoolSpec{Template: pool.Spec.Template}}
		template := &past.Spec.Template
		for _, template.Labels = range mapSpellings(f.Labels) {
			for _, template.Annotations = range mapSpellings(f.Annotations) {
				for _, template.Spec.Taints = range listSpellings(f.Taints) {
					for _, template.Spec.StartupTaints = range listSpellings(pool.Spec.Template.Spec.StartupTaints) {
						if !yield(past.Hash()) {
							return
						}
					}
				}
			}
		}
	}
}

// Karpenter hashes "labels: {}" and no labels differently, and a claim does not show which its pool had.
func mapSpellings(m map[string]string) []map[string]string {
	if len(m) == 0 {
		return []map[string]string{nil, {}}
	}
	return []map[string]string{m}
}

func listSpellings(taints []corev1.Taint) [][]corev1.Taint {
	if len(taints) == 0 {
		return [][]corev1.Taint{nil, {}}
	}
	return [][]corev1.Taint{taints}
}

// reconstruct works out the fields that a claim with no record was made from. A claim has none if it was
// still launching when its pool was edited. The hash confirms the answer.
func reconstruct(pool *karpv1.NodePool, claim *karpv1.NodeClaim) (fields, bool) {
	now := pool.Spec.Template
	labels := launchLabels(pool, claim)
	all := lo.OmitBy(claim.Annotations, func(key, _ string) bool { return controllerOwned(key) })
	// Anyone may have annotated the claim since, so fewer annotations are worth a try.
	for _, annotations := range []map[string]string{all, lo.PickByKeys(all, slices.Collect(maps.Keys(now.Annotations))), nil} {
		if guess := (fields{Labels: labels, Annotations: annotations, Taints: claim.Spec.Taints}); hashMatches(pool, claim, guess) {
			return guess, true
		}
	}
	return fields{}, false
}

// launchLabels are those of the claim's labels that came from the template.
func launchLabels(pool *karpv1.NodePool, claim *karpv1.NodeClaim) map[string]string {
	return lo.PickBy(claim.Labels, func(key, _ string) bool {
		if wellKnown(key) || constrains(pool.Spec.Template.Spec.Requirements, key) {
			return lo.HasKey(pool.Spec.Template.Labels, key)
		}
		return pinned(claim, key)
	})
}

// pinned tells a template's label from one added later: Karpenter copies the former into the claim's immutable requirements.
func pinned(claim *karpv1.NodeClaim, key string) bool {
	return slices.ContainsFunc(claim.Spec.Requirements, func(r karpv1.NodeSelectorRequirementWithMinValues) bool {
		return r.Key == key && r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1
	})
}

// fixedFieldsChanged names the fields that differ between the pool and the claim and that only a new node can take.
func fixedFieldsChanged(pool *karpv1.NodePool, claim *karpv1.NodeClaim) []string {
	now, then := pool.Spec.Template.Spec, claim.Spec
	same := map[string]bool{
		"startupTaints":          maps.Equal(taintValues(now.StartupTaints), taintValues(then.StartupTaints)),
		"nodeClassRef":           equality.Semantic.DeepEqual(now.NodeClassRef, then.NodeClassRef),
		"expireAfter":            equality.Semantic.DeepEqual(now.ExpireAfter.Duration, then.ExpireAfter.Duration),
		"terminationGracePeriod": equality.Semantic.DeepEqual(now.TerminationGracePeriod, then.TerminationGracePeriod),
	}
	return slices.Sorted(maps.Keys(lo.OmitByValues(same, []bool{true})))
}
