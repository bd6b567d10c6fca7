package check

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	"go.uber.org/multierr"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

const Invalid Code = "Invalid"

var invalidRule = rule{pool: rejectedFields, class: rejectedKubelet, docs: docs{Invalid: "The API server or Karpenter rejects the object"}}

func rejectedFields(p *poolPass) []Finding { return p.rejected }

// validConstraints runs upstream's runtime validation, which keeps a pool from becoming Ready, one field at a time so
// that a finding can name the field. It returns the constraints that passed.
func validConstraints(ctx context.Context, pool *karpv1.NodePool) (constraints []constraint, findings []Finding) {
	valid := func(field string, part karpv1.NodeClaimTemplate) bool {
		errs := multierr.Errors((&karpv1.NodePool{Spec: karpv1.NodePoolSpec{Template: part}}).RuntimeValidate(ctx))
		if len(errs) > 0 {
			findings = append(findings, Finding{
				Severity: Error, Code: Invalid, Field: field,
				Problem: fmt.Sprintf("Karpenter rejects %s: %s.", field, text.Truncate(errs[0].Error(), 300)),
				Fix:     "Correct it: until then the NodePool is not Ready.",
			})
		}
		return len(errs) == 0
	}
	add := func(field string, r karpv1.NodeSelectorRequirementWithMinValues, isLabel bool) {
		parsed := scheduling.NewRequirementWithFlexibility(r.Key, r.Operator, r.MinValues, slices.Clone(r.Values)...)
		constraints = append(constraints, constraint{r, field, isLabel, parsed})
	}
	template := pool.Spec.Template
	for i, r := range template.Spec.Requirements {
		field := requirementField(i)
		if valid(field, karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{Requirements: template.Spec.Requirements[i : i+1]}}) {
			add(field, r, false)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(template.Labels)) {
		field, value := labelsPath+"["+key+"]", template.Labels[key]
		if valid(field, karpv1.NodeClaimTemplate{ObjectMeta: karpv1.ObjectMeta{Labels: map[string]string{key: value}}}) {
			add(field, karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}, true)
		}
	}
	// Startup taints are validated with the others, since a taint may not be in both lists.
	if valid(taintsPath, karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{Taints: template.Spec.Taints}}) {
		valid(startupTaintsPath, karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{Taints: template.Spec.Taints, StartupTaints: template.Spec.StartupTaints}})
	}
	return constraints, findings
}

// rejectedKubelet runs upstream's validation of spec.kubelet, which the CRD leaves open.
func rejectedKubelet(p *classPass) []Finding {
	messages := lo.Map(upstream.ValidateKubelet(p.class), func(err error, _ int) string { return err.Error() })
	slices.Sort(messages)
	return lo.Map(messages, func(message string, _ int) Finding {
		return Finding{
			Severity: Error, Code: Invalid, Field: "spec.kubelet",
			Problem: fmt.Sprintf("Karpenter rejects spec.kubelet: %s.", text.Truncate(message, 300)),
			Fix:     "Correct it: until then the EC2NodeClass is not Ready.",
		}
	})
}
