package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const kindPodAffinity kind = "podAffinity"

var podAffinityRule = rule{
	kind: kindPodAffinity, side: sideAsked, step: stepTopology, cost: costOfWaiting, constraints: (*problem).affinityConstraints,
	cause: topologyCause, prevails: true,
}

func (p *problem) affinityConstraints(ctx context.Context) (cs constraints) {
	for i, term := range podspec.AffinityTerms(p.pod) {
		cs = append(cs, p.affinityConstraint(i, p.affinityFact(ctx, term), func(a *corev1.Affinity) *[]corev1.PodAffinityTerm {
			return &a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}))
	}
	for i, term := range podspec.AntiAffinityTerms(p.pod) {
		cs = append(cs, p.affinityConstraint(i, podAffinityFact{anti: true, term: term}, func(a *corev1.Affinity) *[]corev1.PodAffinityTerm {
			return &a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}))
	}
	return cs
}

type podAffinityFact struct {
	anti bool
	term corev1.PodAffinityTerm
	key  topologyKeyFact
	// searched are the term's namespaces, and nodes those on which it finds a pod. If there are none, pending has
	// the pods that it would find once they run. Failing that, elsewhere has the other namespaces with such pods.
	searched, nodes, pending, elsewhere []string
}

// affinityFact finds where the pods that a term selects are running.
func (p *problem) affinityFact(ctx context.Context, term corev1.PodAffinityTerm) podAffinityFact {
	f := podAffinityFact{term: term, searched: lo.CoalesceSliceOrEmpty(term.Namespaces, []string{p.pod.Namespace})}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	if err != nil || term.LabelSelector == nil || selector.Empty() || term.NamespaceSelector != nil {
		return f
	}
	var pods corev1.PodList
	p.fail(p.client.List(ctx, &pods, client.MatchingLabelsSelector{Selector: selector}))
	pending := lo.Filter(p.competitors(ctx), func(other *corev1.Pod, _ int) bool { return selector.Matches(labels.Set(other.Labels)) })
	for _, other := range append(lo.ToSlicePtr(pods.Items), pending...) {
		switch {
		case podutils.IsTerminal(other):
		case !slices.Contains(f.searched, other.Namespace):
			f.elsewhere = append(f.elsewhere, other.Namespace)
		case podutils.IsScheduled(other):
			f.nodes = append(f.nodes, other.Spec.NodeName)
		default:
			f.pending = append(f.pending, other.Name)
		}
	}
	// A pod that selects its own kind may be the first of them.
	first := selector.Matches(labels.Set(p.pod.Labels)) && slices.Contains(f.searched, p.pod.Namespace)
	f.nodes, f.pending = sorted(f.nodes), lo.Ternary(len(f.nodes) == 0 && !first, sorted(f.pending), nil)
	f.elsewhere = lo.Ternary(len(f.nodes)+len(f.pending) == 0 && !first, sorted(f.elsewhere), nil)
	return f
}

func (p *problem) affinityConstraint(i int, f podAffinityFact, terms func(*corev1.Affinity) *[]corev1.PodAffinityTerm) *constraint {
	f.key = p.topologyKey(f.term.TopologyKey)
	return &constraint{
		object: diagnose.Pod(p.pod), field: fmt.Sprintf("spec.affinity.%s.%s[%d]", f.part(), required, i), fact: f,
		impose: func(t *trial) { *terms(t.pod.Spec.Affinity) = append(*terms(t.pod.Spec.Affinity), f.term) },
		remedies: func(*solution) []remedy {
			remedies := f.key.corrections()
			if len(f.pending) > 0 {
				remedies = append(remedies, remedy{text: fmt.Sprintf("Get pod %s a node first.", f.pending[0]), likely: true})
			}
			if len(f.elsewhere) > 0 {
				remedies = append(remedies, remedy{text: fmt.Sprintf("Add %s to that term's namespaces.", f.elsewhere[0]), likely: true, pod: func(pod *corev1.Pod) {
					term := &(*terms(pod.Spec.Affinity))[i]
					term.Namespaces = append(term.Namespaces, f.elsewhere[0])
				}})
			}
			remove := remedy{text: fmt.Sprintf("Remove that %s term, or make it preferred.", f.part()), pod: func(pod *corev1.Pod) {
				*terms(pod.Spec.Affinity) = slices.Delete(*terms(pod.Spec.Affinity), i, i+1)
			}}
			if f.anti {
				remedies = append(remedies, p.apartRemedies(f.term.TopologyKey)...)
				remove.text, remove.onlyIf = "Make that podAntiAffinity term preferred.", "those pods may share a "+noun(f.term.TopologyKey)
			}
			return append(remedies, remove)
		},
	}
}

// part is the name of the field.
func (f podAffinityFact) part() string { return lo.Ternary(f.anti, "podAntiAffinity", "podAffinity") }

func (f podAffinityFact) statement(zoneMap) string {
	demand := fmt.Sprintf(lo.Ternary(f.anti, "rules out each %s that runs", "needs a %s that already runs"), noun(f.term.TopologyKey))
	statement := fmt.Sprintf("the pod's %s %s a pod with %s", f.part(), demand, metav1.FormatLabelSelector(f.term.LabelSelector))
	switch {
	case len(f.elsewhere) > 0:
		statement += fmt.Sprintf(", and searches only the namespace %s, while such pods run in %s", text.Series(f.searched, 2, "and"), text.Series(f.elsewhere, 2, "and"))
	case len(f.pending) > 0:
		statement += fmt.Sprintf(", and %s is itself pending", f.pending[0])
	case len(f.nodes) > 0 && f.term.TopologyKey == corev1.LabelHostname:
		statement += fmt.Sprintf(", which no new node does, and it does not fit on %s", text.Series(f.nodes, 1, "or"))
	}
	return statement + f.key.note()
}

func (f podAffinityFact) waiting() Waiting {
	switch {
	case f.key.unusable() || len(f.elsewhere) > 0:
		return WaitingWillNotHelp
	case !f.anti && len(f.nodes) == 0:
		return WaitingMayHelp // the pod that it wants to be near may yet start
	}
	return WaitingHelpsIfFreed
}
