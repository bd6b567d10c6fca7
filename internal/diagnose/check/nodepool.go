package check

import (
	"context"
	"fmt"
	"regexp"
	"slices"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	nodePoolKind  = "NodePool"
	nodeClassKind = "EC2NodeClass"
	refField      = "spec.template.spec.nodeClassRef"
	// mostConstraints is the CRD's 100 requirements and 100 labels.
	mostConstraints = 200
)

var seriesMark = regexp.MustCompile(`[0-9]+|-[a-z]$`)

// Facts are what the caller knows of a pool's surroundings. Any of them may be left out.
type Facts struct {
	// Class is the pool's EC2NodeClass. Zones are checked if its status is current.
	Class *awsv1.EC2NodeClass
	// ClassMissing says that the caller can see every class, and the pool's is not among them.
	ClassMissing bool
	// ClassNames are those of the classes that the caller can see. They let a misspelled reference be corrected.
	ClassNames []string
	// InstanceTypes are those that suit the class. Only their requirements are read, so that a passing shortage of
	// capacity is never taken for a mistake.
	InstanceTypes []*cloudprovider.InstanceType
	// AllInstanceTypes include those that do not suit the class. They tell a value that no type has from one that the
	// class rules out.
	AllInstanceTypes []*cloudprovider.InstanceType
	// Recorded says that InstanceTypes come from a recording, which newer types are missing from.
	Recorded bool
	// IgnoreMinValues says that Karpenter runs with the BestEffort policy for minValues.
	IgnoreMinValues bool
}

// NodePool checks a NodePool. It leaves alone those of another provider, such as EKS Auto Mode.
func NodePool(ctx context.Context, pool *karpv1.NodePool, facts Facts) []Finding {
	if apis.OtherProvider(pool) != "" {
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
	// The search for conflicts grows fast with the number of constraints, and the CRD refuses more than this.
	if len(constraints) <= mostConstraints {
		findings = append(findings, instanceTypes(constraints, facts, len(subnets) > 0 && len(zoneFindings) == 0)...)
	}
	return slices.Concat(findings, declaredUnregistered(pool.Spec.Template.Spec), limits(pool.Spec.Limits), budgets(pool), poolAnnotations(pool),
		lastApplied(pool, nodePoolKind, &pool.Spec.Template))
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
	if len(findings) == 0 {
		return missingClass(ref.Name, facts)
	}
	return findings
}

// missingClass is only a note where not every class can be seen, and then only if the name looks like a slip.
func missingClass(name string, facts Facts) []Finding {
	if facts.Class != nil || slices.Contains(facts.ClassNames, name) {
		return nil
	}
	// Names such as gpu-1 and gpu-2, or zone-a and zone-b, belong to a series.
	stem := func(name string) string { return seriesMark.ReplaceAllString(name, "") }
	meant := text.Nearest(name, lo.Reject(facts.ClassNames, func(other string, _ int) bool { return stem(other) == stem(name) }))
	finding := Finding{
		Severity: Error, Code: NodeClassRef, Field: refField + ".name",
		Problem: fmt.Sprintf("%s.name is %s, and there is no such EC2NodeClass.", refField, text.Quote(name)),
		Fix:     "Create it, or name one that exists.",
	}
	if meant != "" {
		finding.Fix, finding.Patch = fmt.Sprintf("Write %s, if that is what was meant. Otherwise create the class.", text.Quote(meant)), patch(set(finding.Field, meant))
	}
	switch {
	case facts.ClassMissing:
	case meant != "":
		finding.Severity = Note
		finding.Problem = fmt.Sprintf("%s.name is %s. No EC2NodeClass here has that name, and %s is very near it.", refField, text.Quote(name), text.Quote(meant))
	default:
		return nil
	}
	return []Finding{finding}
}

// ClassName returns the name of the pool's EC2NodeClass, or "" if it refers to another kind.
func ClassName(pool *karpv1.NodePool) string {
	return apis.ClassName(pool)
}
