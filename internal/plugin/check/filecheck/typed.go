package filecheck

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

// An alias whose version alone is a variable still names its family.
var aliasFamily = regexp.MustCompile(`^[a-z0-9]+@`)

func (o *object) skipped(n *manifest.Node) bool { return o.unexpanded.Has(n) || o.invalid.Has(n) }

func (o *object) holdsSkipped(n *manifest.Node) bool {
	for _, child := range n.All() {
		if o.skipped(child) {
			return true
		}
	}
	return false
}

// decode fills target from the fields that can be trusted. A saved status is dropped: the spec may have been edited since.
func (o *object) decode(target any) bool {
	neutral := o.neutralValues()
	value := o.value(func(n *manifest.Node) (any, bool) {
		if value, ok := neutral[n]; ok {
			return value, true
		}
		return nil, o.skipped(n)
	})
	o.schema.PruneAndDefault(value)
	encoded, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(encoded, target)
	}
	if err != nil && !lo.SomeBy(o.findings, func(f check.Finding) bool { return f.Severity == check.Error }) {
		o.findings = append(o.findings, check.Finding{
			Severity: check.Error, Code: check.Invalid, Field: "spec",
			Problem: fmt.Sprintf("Karpenter cannot decode this object: %v.", err), Fix: "Correct the value.",
		})
	}
	return err == nil
}

// neutralValues replaces what cannot be trusted with something that rules out nothing. List items keep their places,
// so that findings name the right index.
func (o *object) neutralValues() map[*manifest.Node]any {
	neutral := map[*manifest.Node]any{}
	for path, n := range o.root.All() {
		switch shape := listIndex.ReplaceAllString(path, "[]"); {
		case shape == "spec.template.spec.requirements[]" && o.holdsSkipped(n):
			neutral[n] = map[string]any{"key": o.keyOf(n, corev1.LabelArchStable), "operator": corev1.NodeSelectorOpNotIn, "values": []any{}}
		case (shape == "spec.template.spec.taints[]" || shape == "spec.template.spec.startupTaints[]") && o.holdsSkipped(n):
			neutral[n] = map[string]any{"key": o.keyOf(n, fmt.Sprint("skipped-", len(neutral)))}
		case strings.HasSuffix(shape, "metadata.labels") && n.Fields != nil:
			neutral[n] = lo.MapValues(lo.OmitBy(n.Fields, func(_ string, label *manifest.Node) bool { return o.skipped(label) }),
				func(label *manifest.Node, _ string) string { return label.Text() })
		case shape == "spec.amiSelectorTerms[].alias" && o.unexpanded.Has(n) && aliasFamily.MatchString(n.Text()):
			neutral[n] = aliasFamily.FindString(n.Text()) + awsv1.AliasVersionLatest
		}
	}
	return neutral
}

func (o *object) keyOf(item *manifest.Node, otherwise string) string {
	if key := item.Field("key"); key.Text() != "" && !o.unexpanded.Has(key) {
		return key.Text()
	}
	return otherwise
}

// add records findings about a decoded object, except those about a field that was skipped or already has an error.
func (o *object) add(findings []check.Finding) {
	fromSchema := len(o.findings)
	for _, finding := range findings {
		if len(o.unexpanded)+len(o.invalid) > 0 {
			finding.Patch = "" // it could hold a neutral value
		}
		repeated := slices.IndexFunc(o.findings[:fromSchema], func(f check.Finding) bool {
			// The CRD's rules repeat some of Karpenter's own checks, at the level of the list or of an item's field.
			overlaps := strings.HasPrefix(finding.Field, f.Field) || strings.HasPrefix(f.Field, finding.Field)
			return f.Code == check.Invalid && (f.Field == finding.Field || finding.Code == check.Invalid && overlaps)
		})
		switch {
		case repeated >= 0 && finding.Code == check.MisspelledKey:
			o.findings[repeated].Fix = finding.Fix
		case repeated < 0 && !o.restsOnSkipped(finding):
			o.findings = append(o.findings, finding)
		}
	}
}

// insertsLines reports whether a text has a placeholder with a line to itself, which may bring whatever it seems to lack.
func insertsLines(n *manifest.Node) bool {
	return slices.ContainsFunc(strings.Split(n.Text(), "\n"), func(line string) bool { return slices.Contains(n.Variables, strings.TrimSpace(line)) })
}

// restsOnSkipped reports whether a finding could be an effect of a field that was skipped.
func (o *object) restsOnSkipped(finding check.Finding) bool {
	n, _ := o.root.Find(finding.Field)
	switch {
	case finding.Code == check.Budget:
		budgets, _ := o.root.Find("spec.disruption.budgets")
		return o.holdsSkipped(budgets)
	case finding.Code == check.UserDataSyntax && len(n.Variables) > 0:
		return true
	case finding.Code == check.WrongDisk:
		spec := o.root.Field("spec")
		return o.holdsSkipped(n) || o.skipped(spec.Field("userData")) || o.skipped(spec.Field("instanceStorePolicy")) || hasVariableKey(spec)
	case finding.Code == check.NodeClassRef && hasVariableKey(o.root.Field("spec", "template", "spec", "nodeClassRef")):
		return true
	case o.draft != nil && (finding.Code == check.UserDataFormat || finding.Code == check.UnregisteredTaintMissing) && insertsLines(n):
		return true
	case finding.Field == "spec.kubelet":
		return o.holdsSkipped(n)
	}
	return o.skipped(n)
}
