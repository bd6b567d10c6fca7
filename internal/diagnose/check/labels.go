package check

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const LabelNarrows Code = "LabelNarrows"

var labelNarrowsRule = rule{pool: narrowingLabels, docs: docs{LabelNarrows: "A template label takes away what a requirement allows"}}

// narrowingLabels finds template labels that take away a choice which a requirement gives. People add such a label to
// describe their nodes, but Karpenter treats it as one more requirement.
func narrowingLabels(p *poolPass) []Finding {
	if !p.satisfiable {
		return nil
	}
	labels, requirements := lo.FilterReject(p.constraints, func(c constraint, _ int) bool { return c.isLabel })
	var findings []Finding
	for _, label := range labels {
		key, value := label.parsed.Key, label.Values[0]
		wider, lost := cancelled(key, value, requirements)
		if lost == "" {
			continue
		}
		finding := Finding{
			Severity: Note, Code: LabelNarrows, Field: label.field, Patch: patch(unset(label.field)),
			Problem: fmt.Sprintf("The template's %s is a requirement too, so it cancels %s, which %s allows.", label, lost, wider),
			Fix:     "Remove the label. Karpenter gives each node its own value for that key.",
		}
		if key == karpv1.CapacityTypeLabelKey {
			finding.Problem += fmt.Sprintf(" There is no fallback when %s capacity runs out.", value)
		}
		findings = append(findings, finding)
	}
	return findings
}

// cancelled returns the requirement that allows more than a label does, and words for the difference, or "".
func cancelled(key, value string, requirements []constraint) (wider constraint, lost string) {
	if same := withKeys(requirements, key); len(same) > 0 {
		allowed := merge(same).Get(key)
		if listed, ok := lo.Find(same, func(c constraint) bool { return c.Operator == corev1.NodeSelectorOpIn }); ok {
			return listed, list(lo.Filter(lo.Uniq(listed.Values), func(other string, _ int) bool { return other != value && allowed.Has(other) }))
		}
		// A NotIn may leave one value anyway, and a custom key has no values but those that it is given.
		if karpv1.WellKnownLabels.Has(key) && key != corev1.LabelOSStable && (same[0].Operator != corev1.NodeSelectorOpNotIn || accountKeys.Has(key)) {
			return same[0], "every other value"
		}
	}
	if zoneKeys := []string{byName.label, byID.label}; slices.Contains(zoneKeys, key) {
		for _, c := range withKeys(requirements, lo.Without(zoneKeys, key)...) {
			if c.Operator == corev1.NodeSelectorOpIn && len(lo.Uniq(c.Values)) > 1 {
				return c, "every other zone"
			}
		}
	}
	return constraint{}, ""
}
