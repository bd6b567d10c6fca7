package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const kindSelector kind = "selector"

var selectorRule = rule{
	kind: kindSelector, side: sideAsked, step: stepSelectors, cost: costOfWrongKind, constraints: (*problem).selectorConstraints,
	choice: true, detail: (*problem).noSuchNode,
	cause: func(_ *problem, f *finding, _ bool) (Cause, Waiting) {
		if f.onlyZones() {
			return CauseZone, WaitingWillNotHelp
		}
		return CauseSelector, WaitingWillNotHelp
	},
}

const (
	required   = "requiredDuringSchedulingIgnoredDuringExecution"
	termsField = "spec.affinity.nodeAffinity." + required + ".nodeSelectorTerms"
)

// selectorEdits change one entry of a nodeSelector, or one expression of a node affinity.
type selectorEdits struct {
	// set keeps the values if it is given none.
	set    func(pod *corev1.Pod, key string, values []string)
	remove func(*corev1.Pod)
	// key is as the pod writes it. A requirement's key may be an alias of that.
	key string
}

func (p *problem) selectorConstraints(context.Context) constraints {
	var cs constraints
	for _, key := range sortedKeys(p.pod.Spec.NodeSelector) {
		value := p.pod.Spec.NodeSelector[key]
		c := p.selector("nodeSelector", fmt.Sprintf("spec.nodeSelector[%s]", key), in(key, value), selectorEdits{
			key:    key,
			remove: func(pod *corev1.Pod) { delete(pod.Spec.NodeSelector, key) },
			set: func(pod *corev1.Pod, newKey string, values []string) {
				delete(pod.Spec.NodeSelector, key)
				pod.Spec.NodeSelector[newKey] = lo.FirstOr(values, value)
			},
		})
		c.impose = func(t *trial) { t.pod.Spec.NodeSelector[key] = value }
		cs = append(cs, c)
	}
	terms := podspec.RequiredTerms(p.pod)
	if len(terms) == 0 {
		return cs
	}
	for i, expression := range terms[p.term].MatchExpressions {
		r := scheduling.NewRequirement(expression.Key, expression.Operator, expression.Values...)
		c := p.selector("node affinity", fmt.Sprintf("%s[%d].matchExpressions[%d]", termsField, p.term, i), r, selectorEdits{
			key: expression.Key,
			remove: func(pod *corev1.Pod) {
				term := &podspec.RequiredTerms(pod)[p.term]
				if term.MatchExpressions = slices.Delete(term.MatchExpressions, i, i+1); len(term.MatchExpressions) == 0 {
					// An empty term would match no node.
					pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
				}
			},
			set: func(pod *corev1.Pod, key string, values []string) {
				written := &podspec.RequiredTerms(pod)[p.term].MatchExpressions[i]
				if written.Key = key; len(values) > 0 {
					written.Values = values
				}
			},
		})
		c.impose = func(t *trial) { t.expressions = append(t.expressions, expression) }
		cs = append(cs, c)
	}
	return cs
}

func (p *problem) selector(part, field string, r *scheduling.Requirement, edits selectorEdits) *constraint {
	c := &constraint{object: diagnose.Pod(p.pod), field: field, fact: selectorFact{part, r}}
	c.remedies = func(s *solution) []remedy {
		return append(p.selectorCorrections(part, r, edits), p.keepingHardware(p.removal(part, r, s, edits), c, s))
	}
	return c.onLabel(r)
}

func (p *problem) selectorCorrections(part string, r *scheduling.Requirement, edits selectorEdits) []remedy {
	correct := func(advice, key string, values []string) []remedy {
		return []remedy{{text: advice, likely: true, pod: func(pod *corev1.Pod) { edits.set(pod, key, values) }}}
	}
	if meant, advice := p.zones.confusion(r); len(meant) > 0 {
		return correct(advice, edits.key, meant)
	}
	if c, found := p.correctValues(r); found {
		return correct(fmt.Sprintf("Change %s to %s in the pod's %s.", text.Quote(c.written), c.meant, part), edits.key, c.values)
	}
	key := cmp.Or(p.meantKey(r.Key), ownerOfLabel(r.Key).instead)
	if key == "" {
		return nil
	}
	if c, found := p.correctValues(in(key, r.Values()...)); found {
		return correct(fmt.Sprintf("Write %s: %s for %s in the pod's %s.", key, c.meant, r.Key, part), key, c.values)
	}
	return correct(fmt.Sprintf("Change the key %s to %s in the pod's %s.", r.Key, key, part), key, nil)
}

func (p *problem) removal(part string, r *scheduling.Requirement, s *solution, edits selectorEdits) remedy {
	advice := fmt.Sprintf("Remove %s from the pod's %s", edits.key, part)
	values := lo.Reject(s.values(r.Key), func(value string, _ int) bool { return r.Has(value) })
	// A container runs on the operating system that it was built for, so that selector is no mistake.
	if r.Key == corev1.LabelOSStable && len(values) > 0 && r.Len() == 1 && (r.Has(string(corev1.Windows)) || r.Has(string(corev1.Linux))) {
		return remedy{unrehearsable: turnsOnAWS, text: fmt.Sprintf("Add a NodePool for the pod, whose EC2NodeClass has a %s AMI.", lo.Capitalize(r.Any()))}
	}
	onlyIf := p.selectorPurpose(r)
	switch instead := ownerOfLabel(r.Key).instead; {
	case instead != "":
		advice += ", and select by " + instead + " instead"
	case len(values) > 0 && len(values) <= 4 && !isZoneKey(r.Key):
		joint := ", or allow "
		if onlyIf != "" && slices.Contains(modelLabels, r.Key) {
			joint = ". Otherwise allow "
		}
		advice += joint + text.Series(values, 4, "or")
	case r.Operator() == corev1.NodeSelectorOpIn:
		advice = fmt.Sprintf("Change or remove %s in the pod's %s", edits.key, part)
	}
	return remedy{text: advice + ".", pod: edits.remove, onlyIf: onlyIf}
}

// modelLabels are only on types that have the hardware, so another value keeps it.
var modelLabels = []string{awsv1.LabelInstanceGPUName, awsv1.LabelInstanceAcceleratorName}

// confusion notices zone names given as IDs, and IDs given as names. It returns the values that were meant.
func (z zoneMap) confusion(r *scheduling.Requirement) (meant []string, advice string) {
	if !isZoneKey(r.Key) || r.Operator() != corev1.NodeSelectorOpIn {
		return nil, ""
	}
	otherKey, _ := lo.FindKeyBy(nouns, func(key, _ string) bool { return isZoneKey(key) && key != r.Key })
	for _, value := range sorted(r.Values()) {
		other := z.counterpart(otherKey, value)
		if other != "" && advice == "" {
			advice = fmt.Sprintf("Write %s for %s, which is a %s.", other, text.Quote(value), lo.Ternary(otherKey == corev1.LabelTopologyZone, "zone name, not an ID", "zone ID, not a name"))
		}
		meant = append(meant, lo.CoalesceOrEmpty(other, value))
	}
	return lo.Ternary(advice != "", meant, nil), advice
}

// values returns those that a label could have on the node.
func (s *solution) values(key string) []string {
	allowed := s.labels.Get(key)
	values := lo.FlatMap(s.machines, func(m *machine, _ int) []string { return m.Requirements.Get(key).Values() })
	if len(values) == 0 && allowed.Operator() == corev1.NodeSelectorOpIn {
		values = allowed.Values()
	}
	return lo.Filter(sorted(values), func(value string, _ int) bool { return allowed.Has(value) })
}

type selectorFact struct {
	// part is "nodeSelector" or "node affinity".
	part        string
	requirement *scheduling.Requirement
}

func (f selectorFact) statement(z zoneMap) string {
	return fmt.Sprintf("the pod's %s asks for %s", f.part, z.describe(f.requirement))
}

// noSuchNode is for a conflict between labels that does not speak for itself, as two on one key do.
func (p *problem) noSuchNode(_ context.Context, cause Cause, f *finding) string {
	if cause != CauseSelector && cause != CauseNodePoolRequirements || f.culprit.requirement == nil {
		return ""
	}
	key := f.culprit.requirement.Key
	keys := scheduling.NewRequirements(f.conflict.requirements()...)
	switch {
	case len(keys) > 1 && len(f.conflict.except(kindSelector)) > 0:
		return "No instance type has all of that."
	case len(f.conflict) > 1:
		return ""
	case f.culprit.rule.kind == kindSelector && !p.catalog.machines[0].Requirements.Has(key) && p.pool.offers.Has(key):
		return fmt.Sprintf("The nearest NodePool gives %s.", p.zones.describe(p.pool.offers.Get(key)))
	}
	return fmt.Sprintf("No instance type of EC2NodeClass %s has that.", p.pool.class.Name)
}

func (f selectorFact) after(before fact, z zoneMap) string {
	if other, ok := before.(selectorFact); ok && other.part == f.part {
		return "for " + z.describe(f.requirement)
	}
	return ""
}
