package rehearsal

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// avoidance is a pod's required anti-affinity, parsed.
type avoidance struct {
	pod       *pod
	terms     []corev1.PodAffinityTerm
	selectors []labels.Selector
	// mutual is equal for pods that have the same terms and are selected by them, as replicas are. Otherwise it is "".
	mutual string
}

func (p *pod) avoidance() *avoidance {
	if p.avoids != nil {
		return p.avoids
	}
	a := &avoidance{pod: p, terms: podspec.AntiAffinityTerms(p.Pod)}
	a.selectors = lo.Map(a.terms, func(term corev1.PodAffinityTerm, _ int) labels.Selector {
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return lo.Ternary(err == nil, selector, labels.Nothing())
	})
	if len(a.terms) > 0 && lo.EveryBy(lo.Range(len(a.terms)), func(i int) bool { return a.surelySelects(i, p) }) {
		a.mutual = p.Namespace + string(lo.Must((&corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: a.terms}).Marshal()))
	}
	p.avoids = a
	return a
}

// malformed tells whether a pod has a namespace selector that does not parse. No scheduler places it, and upstream's
// would fail the whole run.
func malformed(object *corev1.Pod) bool {
	affinity := lo.FromPtr(object.Spec.Affinity)
	preferred := slices.Concat(lo.FromPtr(affinity.PodAffinity).PreferredDuringSchedulingIgnoredDuringExecution, lo.FromPtr(affinity.PodAntiAffinity).PreferredDuringSchedulingIgnoredDuringExecution)
	terms := lo.Map(preferred, func(weighted corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm {
		return weighted.PodAffinityTerm
	})
	return slices.ContainsFunc(slices.Concat(terms, podspec.AffinityTerms(object), podspec.AntiAffinityTerms(object)), func(term corev1.PodAffinityTerm) bool {
		_, err := metav1.LabelSelectorAsSelector(term.NamespaceSelector)
		return err != nil
	})
}

func (a *avoidance) surelySelects(term int, other *pod) bool {
	return a.selectors[term].Matches(labels.Set(other.Labels)) && slices.Contains(podspec.Namespaces(a.pod.Pod, a.terms[term]), other.Namespace)
}

// surelyAvoids tells whether the pod will not share a node with the other.
func (a *avoidance) surelyAvoids(other *pod) bool {
	for i, term := range a.terms {
		if term.TopologyKey == corev1.LabelHostname && other != a.pod && a.surelySelects(i, other) {
			return true
		}
	}
	return false
}

// objectsTo tells whether the scheduler must be told of a running pod's anti-affinity, to place some others. It goes
// through all such pods in every run. One whose terms are the other's own adds nothing.
func (a *avoidance) objectsTo(others []*pod) bool {
	return len(a.terms) > 0 && slices.ContainsFunc(others, func(other *pod) bool {
		return (a.mutual == "" || a.mutual != other.avoidance().mutual) &&
			slices.ContainsFunc(a.selectors, func(selector labels.Selector) bool { return selector.Matches(labels.Set(other.Labels)) })
	})
}
