package filecheck

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/plumbline/plumbline/internal/admission"
	"github.com/plumbline/plumbline/internal/manifest"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/pkg/check"
)

var listIndex = regexp.MustCompile(`\[[0-9]+\]`)

// object is one of Karpenter's objects in a file, and what has been found in it.
type object struct {
	file       string
	root       *manifest.Node
	kind, name string
	schema     *admission.Schema
	findings   []check.Finding
	// unexpanded nodes hold a variable, and invalid ones have an error already. Neither is checked any further.
	unexpanded, invalid sets.Set[*manifest.Node]
}

func newObject(file string, root *manifest.Node) *object {
	return &object{
		file: file, root: root, kind: root.Field("kind").Text(), name: root.Field("metadata", "name").Text(),
		unexpanded: sets.New[*manifest.Node](), invalid: sets.New[*manifest.Node](),
	}
}

// value returns a fresh copy of the object. See manifest.Node.Value.
func (o *object) value(replace func(*manifest.Node) (any, bool)) map[string]any {
	fields, _ := o.root.Value(replace).(map[string]any)
	return fields
}

// validate reports what the API server would refuse or drop, and whether the object is of a known kind and version.
func (o *object) validate(ctx context.Context) bool {
	s, finding := identify(o.root)
	if s == nil {
		o.findings = append(o.findings, *finding)
		return false
	}
	o.schema = s
	o.noteVariables()
	o.reportDuplicates()

	value := o.value(nil)
	if o.kind == nodePoolKind || o.kind == nodeClassKind {
		o.findings = append(o.findings, check.Placement(value)...)
	}
	metadataErrs, unknown := admission.ValidateMetadata(o.value(o.withoutVariablesInMetadata))
	o.reportUnknown(append(unknown, s.PruneAndDefault(value)...))

	errs := lo.Reject(s.ValidateFields(value), func(err *field.Error, _ int) bool { return o.isUnexpanded(err.Field) })
	if !admission.BlocksRules(errs) {
		errs = append(errs, o.brokenRules(ctx)...)
	}
	o.reportErrors(append(errs, metadataErrs...))
	return true
}

func (o *object) reportDuplicates() {
	for path, n := range o.root.All() {
		if n.Overrides != 0 {
			o.findings = append(o.findings, check.Finding{
				Severity: check.Error, Code: check.Invalid, Field: path,
				Problem: fmt.Sprintf("%s is given twice, and the one at line %d is lost.", path, n.Overrides),
				Fix:     "Merge the two, or put --- between them if they are two objects.",
			})
		}
	}
}

func (o *object) reportUnknown(paths []string) {
	misplaced := lo.Filter(o.findings, func(f check.Finding, _ int) bool { return f.Code == check.Misplaced })
	for _, path := range paths {
		n, _ := o.root.Find(path)
		explained := slices.ContainsFunc(misplaced, func(f check.Finding) bool { return f.Field == path || strings.HasPrefix(f.Field, path+".") })
		if !explained && (!o.unexpanded.Has(n) || !strings.Contains(path, "$")) {
			o.findings = append(o.findings, check.Finding{
				Severity: check.Error, Code: UnknownField, Field: path,
				Problem: fmt.Sprintf("%s is not a field of %s, so the API server refuses it or drops it.", text.Truncate(path, 200), o.kind),
				Fix:     fixForUnknown(o.schema, path),
			})
		}
	}
}

func (o *object) reportErrors(errs field.ErrorList) {
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
	for _, err := range errs {
		// The validator adds a summary without a path when no branch of an int-or-string fits.
		if err.Field == "" || err.Field == "<nil>" {
			continue
		}
		n, found := o.root.Find(err.Field)
		isLeaf := found && n.Fields == nil && n.Items == nil
		if found && o.invalid.Has(n) {
			continue
		}
		if isLeaf || found && err.Type == field.ErrorTypeTypeInvalid {
			o.invalid.Insert(n)
		}
		o.findings = append(o.findings, schemaFinding(err, lo.Ternary(isLeaf, n.Scalar, nil)))
	}
}

// schemaFinding words an error of the API server's. value is the scalar at fault, if it is one.
func schemaFinding(err *field.Error, value any) check.Finding {
	finding := check.Finding{Severity: check.Error, Code: check.Invalid, Field: err.Field, Fix: "Correct it, or the API server refuses the object."}
	detail := text.Truncate(lo.CoalesceOrEmpty(strings.TrimPrefix(err.Detail, err.Field+" in body "), err.ErrorBody()), 300)
	_, isString := value.(string)
	switch {
	case err.Type == field.ErrorTypeRequired:
		finding.Problem, finding.Fix = err.Field+" is required.", "Add it."
	case value == nil:
		finding.Problem = fmt.Sprintf("%s is invalid: %s.", err.Field, detail)
	case isString:
		finding.Problem = fmt.Sprintf("%s is %s: %s.", err.Field, text.Quote(fmt.Sprint(value)), detail)
	default:
		finding.Problem = fmt.Sprintf("%s is %v: %s.", err.Field, value, detail)
		if strings.Contains(detail, "must be of type string") {
			finding.Fix = "Put the value in quotes."
		}
	}
	if strings.HasSuffix(err.Field, "nodeClassRef.group") {
		finding.Fix = "Write karpenter.k8s.aws, with no version."
	}
	return finding
}
