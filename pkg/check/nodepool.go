package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"go.uber.org/multierr"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	nodeClassKind = "EC2NodeClass"
	refField      = "spec.template.spec.nodeClassRef"
)

// Facts are what the caller knows of a pool's surroundings. Any of them may be left out.
type Facts struct {
	// Class is the pool's EC2NodeClass. Zones are checked if its status is current.
	Class *awsv1.EC2NodeClass
	// ClassMissing says that the caller can see every class, and the pool's is not among them.
	ClassMissing bool
	// InstanceTypes are those that suit the class. Only their requirements are read, so that a passing shortage of
	// capacity is never taken for a mistake.
	InstanceTypes []*cloudprovider.InstanceType
	// Recorded says that InstanceTypes come from a recording, which newer types are missing from.
	Recorded bool
	// IgnoreMinValues says that Karpenter runs with the BestEffort policy for minValues.
	IgnoreMinValues bool
}

// NodePool checks a NodePool. It leaves alone those of another provider, such as EKS Auto Mode.
func NodePool(ctx context.Context, pool *karpv1.NodePool, facts Facts) []Finding {
	if !meantForAWS(pool.Spec.Template.Spec.NodeClassRef) {
		return nil
	}
	findings := classReference(pool.Spec.Template.Spec.NodeClassRef, facts)
	constraints, invalid := validConstraints(ctx, pool)
	findings = append(findings, invalid...)
	findings = append(findings, misspelledKeys(pool.Spec.Template.Spec.Requirements)...)

	// A zone that is wrong also leaves no instance type. It is reported once, in the words that help most.
	subnets := currentSubnets(facts.Class)
	zoneFindings := zoneProblems(constraints, facts.Class, subnets)
	findings = append(findings, zoneFindings...)
	findings = append(findings, instanceTypes(constraints, facts, len(subnets) > 0 && len(zoneFindings) == 0)...)
	return append(findings, lastApplied(pool, "NodePool", &pool.Spec.Template)...)
}

func meantForAWS(ref *karpv1.NodeClassReference) bool {
	return ref == nil || ref.Group == "" || strings.HasPrefix(ref.Group, "karpenter.k8s.") ||
		strings.EqualFold(ref.Kind, nodeClassKind) || ref.Kind == "AWSNodeTemplate"
}

func classReference(ref *karpv1.NodeClassReference, facts Facts) []Finding {
	if ref == nil {
		return nil
	}
	var findings []Finding
	for _, f := range []struct{ name, got, want string }{{"group", ref.Group, awsapis.Group}, {"kind", ref.Kind, nodeClassKind}} {
		if f.got != f.want {
			findings = append(findings, Finding{
				Severity: Error, Code: NodeClassRef, Field: refField + "." + f.name,
				Problem: fmt.Sprintf("%s.%s is %s, so Karpenter cannot use this NodePool.", refField, f.name, text.Quote(f.got)),
				Fix:     fmt.Sprintf("Write %s. The field is immutable, so a NodePool that exists must be created again.", f.want),
			})
		}
	}
	if facts.ClassMissing && len(findings) == 0 {
		findings = append(findings, Finding{
			Severity: Error, Code: NodeClassRef, Field: refField + ".name",
			Problem: fmt.Sprintf("%s.name is %s, and there is no such EC2NodeClass.", refField, text.Quote(ref.Name)),
			Fix:     "Create it, or name one that exists.",
		})
	}
	return findings
}

func requirementField(index int) string {
	return fmt.Sprintf("spec.template.spec.requirements[%d]", index)
}

// constraint is a requirement or a template label, with where it was written.
type constraint struct {
	karpv1.NodeSelectorRequirementWithMinValues
	field   string
	isLabel bool
	// parsed has the key that Karpenter uses, which differs for an alias.
	parsed *scheduling.Requirement
}

func (c constraint) String() string {
	if c.isLabel {
		return fmt.Sprintf("label %s=%s", c.Key, c.Values[0])
	}
	words := strings.TrimPrefix(c.field, "spec.template.spec.") + " " + c.Key + " " + string(c.Operator)
	if len(c.Values) > 0 {
		words += " [" + list(c.Values) + "]"
	}
	if c.MinValues != nil {
		words += fmt.Sprintf(" with minValues %d", *c.MinValues)
	}
	return words
}

func describeConstraints(constraints []constraint) string {
	return strings.Join(lo.Map(constraints, func(c constraint, _ int) string { return c.String() }), "; ")
}

func merge(constraints []constraint) scheduling.Requirements {
	return scheduling.NewRequirements(lo.Map(constraints, func(c constraint, _ int) *scheduling.Requirement { return c.parsed })...)
}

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

// ClassName returns the name of the pool's EC2NodeClass, or "" if it refers to another kind.
func ClassName(pool *karpv1.NodePool) string {
	return apis.ClassName(pool)
}
