package packing

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// A term is a spread, an affinity or an anti-affinity, or else a host port.
type term struct {
	key string
	// namespaces is nil if the term may look in any.
	namespaces []string
	selector   labels.Selector
	attracts   bool
	// most is how many of the pods that it selects may be on one node with its owner, if its key is the hostname.
	most int
	// filter has the labels by which a spread picks the nodes that it counts on.
	filter []string
	// port is set for a host port, which counts just its owners.
	port string
}

func (t term) selects(pod *corev1.Pod) bool {
	return (t.namespaces == nil || slices.Contains(t.namespaces, pod.Namespace)) && t.selector.Matches(labels.Set(pod.Labels))
}

func (t term) id() string {
	return fmt.Sprint(t.key, t.namespaces, t.selector, t.attracts, t.most, t.filter, t.port)
}

// terms are all those that bear on some pods: their own, and the anti-affinity of running pods.
type terms struct {
	all   []term
	index map[string]int
	owned map[types.UID][]int
	roles map[types.UID]role
}

// A role is what the terms mean for one pod.
type role struct {
	// pinned has the labels whose values the pod must keep, because it counts others by them or is counted.
	pinned []string
	// owns and countedBy have the terms that limit what one node may run.
	owns, countedBy []int
	// tied is true if the pod must share a node with another, or another with it.
	tied bool
}

func newTerms(ctx context.Context, cluster *state.Cluster, pods []*corev1.Pod) *terms {
	t := &terms{index: map[string]int{}, owned: map[types.UID][]int{}, roles: map[types.UID]role{}}
	preferences := options.FromContext(ctx).PreferencePolicy != options.PreferencePolicyIgnore
	for _, pod := range pods {
		t.owned[pod.UID] = lo.Uniq(lo.Map(termsOf(pod, preferences), t.add))
	}
	cluster.ForPodsWithAntiAffinity(func(pod *corev1.Pod, _ *corev1.Node) bool {
		for _, avoided := range podspec.AntiAffinityTerms(pod) {
			// A running pod's own node is not among the new ones.
			if avoided.TopologyKey != corev1.LabelHostname {
				t.add(affinityTerm(pod, avoided, false), 0)
			}
		}
		return true
	})
	return t
}

func (t *terms) add(added term, _ int) int {
	id := added.id()
	if !lo.HasKey(t.index, id) {
		t.index[id], t.all = len(t.all), append(t.all, added)
	}
	return t.index[id]
}

// limits returns [term.most] for each.
func (t *terms) limits() []int { return lo.Map(t.all, func(each term, _ int) int { return each.most }) }

func (t *terms) of(pod *corev1.Pod) role {
	r, known := t.roles[pod.UID]
	if known {
		return r
	}
	for i, each := range t.all {
		owns := slices.Contains(t.owned[pod.UID], i)
		counted := each.selects(pod) || owns && each.port != ""
		switch {
		case !owns && !counted:
		case each.key != corev1.LabelHostname:
			r.pinned = append(append(r.pinned, each.key), each.filter...)
		case each.attracts:
			r.tied = true
		default:
			if owns {
				r.owns = append(r.owns, i)
			}
			if counted {
				r.countedBy = append(r.countedBy, i)
			}
		}
	}
	t.roles[pod.UID] = r
	return r
}

func termsOf(pod *corev1.Pod, preferences bool) (found []term) {
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if preferences || spread.WhenUnsatisfiable == corev1.DoNotSchedule {
			found = append(found, term{
				key: spread.TopologyKey, namespaces: []string{pod.Namespace}, selector: selectorOf(spread.LabelSelector), most: int(spread.MaxSkew),
				filter: slices.Sorted(slices.Values(prune.SelectedBy(pod))),
			})
		}
	}
	with, apart := slices.Clip(podspec.AffinityTerms(pod)), slices.Clip(podspec.AntiAffinityTerms(pod))
	if affinity := pod.Spec.Affinity; preferences && affinity != nil {
		unweighted := func(weighted corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm {
			return weighted.PodAffinityTerm
		}
		with = append(with, lo.Map(lo.FromPtr(affinity.PodAffinity).PreferredDuringSchedulingIgnoredDuringExecution, unweighted)...)
		apart = append(apart, lo.Map(lo.FromPtr(affinity.PodAntiAffinity).PreferredDuringSchedulingIgnoredDuringExecution, unweighted)...)
	}
	for _, each := range with {
		found = append(found, affinityTerm(pod, each, true))
	}
	for _, each := range apart {
		found = append(found, affinityTerm(pod, each, false))
	}
	for _, port := range scheduling.GetHostPorts(pod) {
		found = append(found, term{key: corev1.LabelHostname, selector: labels.Nothing(), most: 1, port: fmt.Sprint(port.Port, port.Protocol)})
	}
	return found
}

func affinityTerm(pod *corev1.Pod, from corev1.PodAffinityTerm, attracts bool) term {
	t := term{key: from.TopologyKey, selector: selectorOf(from.LabelSelector), attracts: attracts}
	if from.NamespaceSelector == nil {
		t.namespaces = podspec.Namespaces(pod, from)
	}
	if t.selects(pod) {
		t.most = 1
	}
	return t
}

// selectorOf errs towards selecting too much, which only leaves less freedom.
func selectorOf(from *metav1.LabelSelector) labels.Selector {
	if selector, err := metav1.LabelSelectorAsSelector(from); err == nil && from != nil {
		return selector
	}
	return labels.Everything()
}

// pin adds to need what the source requires of each key, under any of its spellings.
func pin(need, source scheduling.Requirements, keys []string) {
	if slices.ContainsFunc(keys, func(key string) bool {
		return slices.Contains(prune.ZoneLabels, lo.ValueOr(karpv1.NormalizedLabels, key, key))
	}) {
		keys = slices.Concat(keys, prune.ZoneLabels)
	}
	for _, key := range keys {
		if requirement := source[lo.ValueOr(karpv1.NormalizedLabels, key, key)]; requirement != nil && key != corev1.LabelHostname {
			need.Add(requirement)
		}
	}
}
