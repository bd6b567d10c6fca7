package check

import (
	"fmt"
	"regexp"
	"slices"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
)

const NodeClassRef Code = "NodeClassRef"

var classRefRule = rule{pool: classReference, docs: docs{NodeClassRef: "A pool refers to no EC2NodeClass"}}

const refField = "spec.template.spec.nodeClassRef"

var seriesMark = regexp.MustCompile(`[0-9]+|-[a-z]$`)

func classReference(p *poolPass) []Finding {
	ref := p.pool.Spec.Template.Spec.NodeClassRef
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
		return missingClass(ref.Name, p.facts)
	}
	return findings
}

// missingClass is only a note where not every class can be seen, and then only if the name looks like a typo, or
// the class was to be expected among those that can.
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
	case facts.ClassesExpected:
		finding.Severity = Note
		finding.Problem = fmt.Sprintf("%s.name is %s. The input has classes, but none of that name, so the pool was checked against no class.", refField, text.Quote(name))
		finding.Fix = "Correct the name, or pass that class's file too."
		if len(facts.UnusedClasses) > 0 {
			finding.Problem += fmt.Sprintf(" No pool here uses %s.", quotedList(facts.UnusedClasses))
		}
	default:
		return nil
	}
	return []Finding{finding}
}
