// Package prune takes out of instance types what a run of upstream's scheduler would compare, for every pod on every
// planned node, to no effect. designs/fast-path.md says why that is safe, and the differential tests in test/fastpath
// fail when upstream changes under it.
package prune

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Labels are the node labels that something in a run looks at.
type Labels = sets.Set[string]

// ZoneLabels are the two spellings of a node's zone.
var ZoneLabels = []string{corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID}

// SelectedBy returns the labels in a pod's node selector and node affinity, under the names that Karpenter gives them.
func SelectedBy(pod *corev1.Pod) []string {
	return withAliases(lo.Map(podspec.Expressions(pod), func(r corev1.NodeSelectorRequirement, _ int) string { return r.Key }))
}

// CountedBy returns the topology keys of a pod's spreads, affinities and anti-affinities.
func CountedBy(pods ...*corev1.Pod) []string { return withAliases(podspec.TopologyKeys(pods...)) }

// CountedByRunningPods returns the topology keys by which running pods keep others away. Their required anti-affinity
// is all that the scheduler reads of them: a spread or an affinity binds only the pod that is being placed.
func CountedByRunningPods(cluster *state.Cluster) []string {
	keys := sets.New[string]()
	cluster.ForPodsWithAntiAffinity(func(pod *corev1.Pod, _ *corev1.Node) bool {
		keys.Insert(podspec.KeysOf(podspec.AntiAffinityTerms(pod))...)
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
