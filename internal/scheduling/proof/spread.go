package proof

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
)

// A spread is a topology spread constraint of one pod, as upstream reads it.
type spread struct {
	group
	// soft is true for ScheduleAnyway.
	soft bool
	// selector includes what matchLabelKeys adds. matcher is the same parsed, or nil if there is none or it is invalid.
	selector *metav1.LabelSelector
	matcher  labels.Selector
}

// A group is equal for spreads that count the same pods on the same nodes, to the same end.
type group struct {
	groupName
	groupRules
}

// groupName is the part of a group by which upstream is sure to tell it from another. Its hash leaves out minDomains and
// the values in a node selector, so of two spreads with one name, either pod may be held to the other's rules.
type groupName struct {
	namespace, key, selects string
	maxSkew                 int
}

type groupRules struct {
	*placement
	minDomains                   int
	honorsTaints, honorsAffinity bool
}

// spreadsOf returns the spreads that the scheduler starts with: the pod's own, or else the cluster's defaults.
func (s *Survey) spreadsOf(ctx context.Context, d *demand) []spread {
	pod := d.pod
	if len(pod.Spec.TopologySpreadConstraints) == 0 {
		pod = new(*pod)
		s.addDefaultSpreads(ctx, []*corev1.Pod{pod})
	}
	var spreads []spread
	for _, constraint := range pod.Spec.TopologySpreadConstraints {
		read := readSpread(d, constraint)
		if !read.soft || options.FromContext(ctx).PreferencePolicy != options.PreferencePolicyIgnore {
			spreads = append(spreads, read)
		}
	}
	return spreads
}

func readSpread(d *demand, constraint corev1.TopologySpreadConstraint) spread {
	read := spread{soft: constraint.WhenUnsatisfiable != corev1.DoNotSchedule, selector: constraint.LabelSelector.DeepCopy()}
	read.groupName = groupName{namespace: d.pod.Namespace, key: constraint.TopologyKey, maxSkew: int(constraint.MaxSkew)}
	read.groupRules = groupRules{
		placement: d.placement, minDomains: int(lo.FromPtr(constraint.MinDomains)),
		honorsTaints:   lo.FromPtr(constraint.NodeTaintsPolicy) == corev1.NodeInclusionPolicyHonor,
		honorsAffinity: cmp.Or(lo.FromPtr(constraint.NodeAffinityPolicy), corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor,
	}
	if read.selector == nil {
		return read
	}
	for _, key := range constraint.MatchLabelKeys {
		if value, labelled := d.pod.Labels[key]; labelled {
			read.selector.MatchExpressions = append(read.selector.MatchExpressions,
				metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
		}
	}
	if matcher, err := metav1.LabelSelectorAsSelector(read.selector); err == nil {
		read.matcher, read.selects = matcher, canonical(matcher)
	}
	return read
}

// canonical does not depend on order, or on repeats, which arise because the API server adds matchLabelKeys too.
func canonical(selector labels.Selector) string {
	requirements, _ := selector.Requirements()
	texts := lo.Map(requirements, func(r labels.Requirement, _ int) string { return r.String() })
	slices.Sort(texts)
	return strings.Join(slices.Compact(texts), ",")
}

func (sp spread) counts(pod *corev1.Pod) bool {
	return pod.Namespace == sp.namespace && sp.matcher.Matches(labels.Set(pod.Labels))
}

// isPlain tells whether upstream counts the same pods on the same nodes for as long as the pod has the spread. It
// counts anew each time that it drops a term of node affinity, or adds a toleration for PreferNoSchedule.
func (sp spread) isPlain(addsToleration bool) bool {
	_, deprecated := karpv1.NormalizedLabels[sp.key]
	return sp.matcher != nil && !deprecated && len(sp.terms) == 1 && (!sp.honorsTaints || !addsToleration)
}

// A roster has, by name, the rules that some pods' spreads have.
type roster map[groupName][]groupRules

func (r roster) add(spreads []spread) {
	for _, sp := range spreads {
		if !slices.Contains(r[sp.groupName], sp.groupRules) {
			r[sp.groupName] = append(r[sp.groupName], sp.groupRules)
		}
	}
}

// mayConfuse tells whether upstream could hold the spread to other rules than its own.
func (r roster) mayConfuse(sp spread) bool {
	return slices.ContainsFunc(r[sp.groupName], func(rules groupRules) bool { return rules != sp.groupRules })
}
