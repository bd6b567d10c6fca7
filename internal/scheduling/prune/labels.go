// Package prune takes out of instance types what a run of upstream's scheduler would compare, for every pod on every
// planned node, to no effect. designs/fast-path.md says why that is safe, and the differential tests in test/fastpath
// fail when upstream changes under it.
package prune

import (
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
)

// Labels are the node labels that something in a run looks at.
type Labels = sets.Set[string]

// ZoneLabels are the two spellings of a node's zone.
var ZoneLabels = []string{corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID}

// SelectedBy returns the labels in a pod's node selector and node affinity, under the names that Karpenter gives them.
func SelectedBy(spec *corev1.PodSpec) []string {
	affinity := lo.FromPtr(lo.FromPtr(spec.Affinity).NodeAffinity)
	terms := slices.Clip(lo.FromPtr(affinity.RequiredDuringSchedulingIgnoredDuringExecution).NodeSelectorTerms)
	for _, preferred := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		terms = append(terms, preferred.Preference)
	}
	keys := lo.Keys(spec.NodeSelector)
	for _, term := range terms {
		for _, expression := range term.MatchExpressions {
			keys = append(keys, expression.Key)
		}
	}
	return withAliases(keys)
}

// CountedBy returns the topology keys of a pod's spreads, affinities and anti-affinities.
func CountedBy(spec *corev1.PodSpec) []string {
	affinity := lo.FromPtr(spec.Affinity)
	with, apart := lo.FromPtr(affinity.PodAffinity), lo.FromPtr(affinity.PodAntiAffinity)
	var keys []string
	for _, spread := range spec.TopologySpreadConstraints {
		keys = append(keys, spread.TopologyKey)
	}
	for _, term := range slices.Concat(with.RequiredDuringSchedulingIgnoredDuringExecution, apart.RequiredDuringSchedulingIgnoredDuringExecution) {
		keys = append(keys, term.TopologyKey)
	}
	for _, term := range slices.Concat(with.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
		keys = append(keys, term.PodAffinityTerm.TopologyKey)
	}
	return withAliases(keys)
}

// CountedByRunningPods returns the topology keys by which running pods keep others away. Their required anti-affinity
// is all that the scheduler reads of them: a spread or an affinity binds only the pod that is being placed.
func CountedByRunningPods(cluster *state.Cluster) []string {
	keys := sets.New[string]()
	cluster.ForPodsWithAntiAffinity(func(pod *corev1.Pod, _ *corev1.Node) bool {
		for _, term := range pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
			keys.Insert(term.TopologyKey)
		}
		return true
	})
	return withAliases(keys.UnsortedList())
}

// withAliases adds the present name of each deprecated label.
func withAliases(keys []string) []string {
	for _, key := range keys {
		if present, deprecated := karpv1.NormalizedLabels[key]; deprecated {
			keys = append(keys, present)
		}
	}
	return keys
}
