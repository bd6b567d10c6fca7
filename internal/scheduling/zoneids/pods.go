package zoneids

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// byIDMarker is added, as a label that must not exist, to the selector of a term that counted pods by AZ ID. It
// selects the same pods, and tells the client to leave out those on nodes that have no ID, as kube-scheduler does.
const byIDMarker = "plumbline/counted-by-zone-id"

// Mentions reports whether a pod has any rule about AZ IDs.
func Mentions(pod *corev1.PodSpec) bool {
	_, selects := pod.NodeSelector[idKey]
	required, preferred := nodeTerms(pod)
	return selects || slices.ContainsFunc(required, termMentions) || slices.ContainsFunc(preferred, termMentions) ||
		slices.ContainsFunc(topologyTerms(pod), func(term topologyTerm) bool { return *term.key == idKey })
}

func termMentions(term *corev1.NodeSelectorTerm) bool {
	return slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == idKey })
}

// Pod respells a pod in place.
func (z *Zones) Pod(pod *corev1.PodSpec) {
	z.nodeSelector(pod.NodeSelector)
	required, preferred := nodeTerms(pod)
	for _, term := range required {
		z.nodeTerm(term)
	}
	for _, term := range preferred {
		z.preference(term)
	}
	var needsID, spreads bool
	for _, term := range topologyTerms(pod) {
		if *term.key != idKey {
			continue
		}
		*term.key = nameKey
		needsID, spreads = needsID || term.needsKey, spreads || term.spread
		if term.selector != nil && len(z.withoutID) > 0 {
			term.selector.MatchExpressions = append(term.selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: byIDMarker, Operator: metav1.LabelSelectorOpDoesNotExist})
		}
	}
	if needsID && !z.interchangeable() {
		require(pod, anyBut(idKey, z.allIDs))
	}
	// Upstream waits for ever to spread into a zone that a pool merely names. A spread by ID never did, and must not start.
	if spreads && len(z.unreachable) > 0 {
		require(pod, corev1.NodeSelectorRequirement{Key: nameKey, Operator: corev1.NodeSelectorOpNotIn, Values: z.unreachable})
	}
}

func (z *Zones) nodeSelector(selector map[string]string) {
	name := z.ids.Name(selector[idKey])
	if given, both := selector[nameKey]; name == "" || both && given != name {
		return
	}
	selector[nameKey] = name
	if z.interchangeable() {
		delete(selector, idKey)
	}
}

func (z *Zones) nodeTerm(term *corev1.NodeSelectorTerm) {
	if !termMentions(term) {
		return
	}
	term.MatchExpressions = lo.FlatMap(term.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) []corev1.NodeSelectorRequirement {
		if r.Key != idKey {
			return []corev1.NodeSelectorRequirement{r}
		}
		return z.requirement(r)
	})
}

// preference goes by names alone. Upstream merges it with what is required, and if the two leave no ID, it looks for
// a node that has none.
func (z *Zones) preference(term *corev1.NodeSelectorTerm) {
	for _, r := range lo.ToSlicePtr(term.MatchExpressions) {
		if r.Key != idKey {
			continue
		}
		r.Key = nameKey
		if len(r.Values) > 0 && (r.Operator == corev1.NodeSelectorOpIn || r.Operator == corev1.NodeSelectorOpNotIn) {
			r.Values = lo.CoalesceSliceOrEmpty(z.namesOf(r.Values), []string{noZone})
		}
	}
}

// RunningPod respells, in place, the anti-affinity with which a pod keeps others out of its node's zone.
func (z *Zones) RunningPod(pod *corev1.PodSpec, node *corev1.Node) {
	// On a node with no ID such a term repels nothing.
	if name := z.ids.Name(node.Labels[idKey]); name == "" || name != node.Labels[nameKey] {
		return
	}
	for _, term := range topologyTerms(pod) {
		if *term.key == idKey {
			*term.key = nameKey
		}
	}
}

// require adds a requirement to each of the alternatives of a pod's required node affinity.
func require(pod *corev1.PodSpec, requirement corev1.NodeSelectorRequirement) {
	pod.Affinity = lo.CoalesceOrEmpty(pod.Affinity, &corev1.Affinity{})
	pod.Affinity.NodeAffinity = lo.CoalesceOrEmpty(pod.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	required := &pod.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	if *required == nil || len((*required).NodeSelectorTerms) == 0 {
		*required = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}}
	}
	for _, term := range termsOf(*required) {
		term.MatchExpressions = append(term.MatchExpressions, requirement)
	}
}

func termsOf(selector *corev1.NodeSelector) []*corev1.NodeSelectorTerm {
	if selector == nil {
		return nil
	}
	return lo.ToSlicePtr(selector.NodeSelectorTerms)
}

// nodeTerms returns a pod's required and preferred node affinity.
func nodeTerms(pod *corev1.PodSpec) (required, preferred []*corev1.NodeSelectorTerm) {
	if pod.Affinity == nil || pod.Affinity.NodeAffinity == nil {
		return nil, nil
	}
	affinity := pod.Affinity.NodeAffinity
	for i := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		preferred = append(preferred, &affinity.PreferredDuringSchedulingIgnoredDuringExecution[i].Preference)
	}
	return termsOf(affinity.RequiredDuringSchedulingIgnoredDuringExecution), preferred
}

// topologyTerm is a spread constraint, or a term of pod affinity or anti-affinity.
type topologyTerm struct {
	key      *string
	selector *metav1.LabelSelector
	spread   bool
	// needsKey means that kube-scheduler refuses a node that lacks the key.
	needsKey bool
}

func topologyTerms(pod *corev1.PodSpec) []topologyTerm {
	var terms []topologyTerm
	for _, spread := range lo.ToSlicePtr(pod.TopologySpreadConstraints) {
		terms = append(terms, topologyTerm{&spread.TopologyKey, spread.LabelSelector, true, spread.WhenUnsatisfiable == corev1.DoNotSchedule})
	}
	add := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm, attracts bool) {
		for _, term := range lo.ToSlicePtr(required) {
			terms = append(terms, topologyTerm{key: &term.TopologyKey, selector: term.LabelSelector, needsKey: attracts})
		}
		for _, weighted := range lo.ToSlicePtr(preferred) {
			terms = append(terms, topologyTerm{key: &weighted.PodAffinityTerm.TopologyKey, selector: weighted.PodAffinityTerm.LabelSelector})
		}
	}
	if affinity := lo.FromPtr(pod.Affinity).PodAffinity; affinity != nil {
		add(affinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PreferredDuringSchedulingIgnoredDuringExecution, true)
	}
	if affinity := lo.FromPtr(pod.Affinity).PodAntiAffinity; affinity != nil {
		add(affinity.RequiredDuringSchedulingIgnoredDuringExecution, affinity.PreferredDuringSchedulingIgnoredDuringExecution, false)
	}
	return terms
}
