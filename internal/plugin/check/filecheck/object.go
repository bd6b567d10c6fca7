package filecheck

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream/line"
)

// mostListed bounds the findings of one step for one object.
const mostListed = 100

var (
	listIndex = regexp.MustCompile(`\[[0-9]+\]`)
	foundType = regexp.MustCompile(`(must be of type [a-z,]+): "[a-z]+"$`)
)

// object is one of Karpenter's objects in a file, and what has been found in it.
type object struct {
	file       string
	root       *manifest.Node
	kind, name string
	karpenter  line.Line
	schema     *admission.Schema
	findings   []check.Finding
	// draft is nil for an object that is a manifest as it stands.
	draft *manifest.Draft
	// unexpanded nodes hold a placeholder, and invalid ones have an error already. Neither is checked any further.
	unexpanded, invalid sets.Set[*manifest.Node]
}

func newObject(source manifest.Object) *object {
	return &object{
		file: source.File, root: source.Node, kind: source.Kind(), name: source.Name(),
		unexpanded: sets.New[*manifest.Node](), invalid: sets.New[*manifest.Node](),
	}
}

// value returns a fresh copy of the object. See manifest.Node.Value.
func (o *object) value(replace func(*manifest.Node) (any, bool)) map[string]any {
	fields, _ := o.root.Value(replace).(map[string]any)
	return fields
}

// validate reports what the API server would refuse or drop, and whether the object can be checked further.
func (o *object) validate(ctx context.Context) bool {
	o.karpenter = line.From(ctx)
	s, finding := identify(o.karpenter, o.root)
	if s == nil {
		o.findings = append(o.findings, *finding)
		return false
	}
	o.schema = s
	if o.reportSize() {
		return false
	}
	o.noteVariables()
	o.reportDuplicates()
	o.convertScalars()

	value := o.value(nil)
	if o.kind == nodePoolKind || o.kind == nodeClassKind {
		o.findings = append(o.findings, lo.Slice(check.Placement(value), 0, mostListed)...)
	}
	metadataErrs, unknown := admission.ValidateMetadata(o.value(o.withoutVariablesInMetadata))
	unknown = append(unknown, s.PruneAndDefault(value)...)
	errs := lo.Reject(s.ValidateFields(value), func(err *field.Error, _ int) bool { return o.isUnexpanded(err.Field) || o.mayBeSupplied(err) })
	// A map in place of a string or a number has an error of its own, and its keys are no fields.
	mistyped := sets.New(lo.FilterMap(errs, func(err *field.Error, _ int) (string, bool) { return err.Field, err.Type == field.ErrorTypeTypeInvalid })...)
	o.reportUnknown(lo.Reject(unknown, func(path string, _ int) bool { return mistyped.Has(lo.T2(splitPath(path)).A) }))

	if !admission.BlocksRules(errs) {
		errs = append(errs, o.brokenRules(ctx)...)
	}
	o.reportErrors(append(errs, lo.Reject(metadataErrs, func(err *field.Error, _ int) bool { return o.mayBeSupplied(err) })...))
	return true
}

// reportSize reports an object that is too large to go on with, and whether it is one.
func (o *object) reportSize() bool {
	if errs := o.schema.Oversized(o.value(nil)); len(errs) > 0 {
		o.reportErrors(errs)
		return true
	}
	values := admission.CountValues(o.value(nil))
	if values > admission.MostValues {
		o.findings = append(o.findings, check.Finding{
			Severity: check.Error, Code: check.NotChecked, Fix: "Look for a list that a template has repeated, or split the object.",
			Problem: fmt.Sprintf("It has %d values, and an object of more than %d cannot be checked.", values, admission.MostValues),
		})
	}
	return values > admission.MostValues
}

// addTo gives each of the object's findings its line, and adds it to the report.
func (o *object) addTo(report *findings.Report) {
	ignored, _ := check.ParseNames(o.root.Field("metadata", "annotations", apis.IgnoreChecksAnnotation).Text())
	for _, finding := range o.findings {
		finding, at := o.withoutUserData(finding)
		report.Add(findings.Finding{File: o.file, Line: at, Kind: o.kind, Name: o.name, Finding: finding}, ignored)
	}
}

func (o *object) reportDuplicates() {
	for path, n := range o.root.All() {
		// Two keys that are expressions share one placeholder.
		if n.Overrides != 0 && !strings.Contains(path, manifest.AnyExpression) && len(o.findings) < mostListed {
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
	for _, path := range lo.Slice(paths, 0, mostListed) {
		explained := slices.ContainsFunc(misplaced, func(f check.Finding) bool { return f.Field == path || strings.HasPrefix(f.Field, path+".") })
		if !explained && !o.isVariableKey(path) {
			o.findings = append(o.findings, check.Finding{
				Severity: check.Error, Code: check.UnknownField, Field: path,
				Problem: fmt.Sprintf("%s is not a field of %s, so the API server refuses it or drops it.", text.Truncate(path, 200), o.kind),
				Fix:     o.fixForUnknown(path),
			})
		}
	}
}

func (o *object) reportErrors(errs field.ErrorList) {
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
	for i, err := range errs {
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
		if i < mostListed {
			finding := schemaFinding(err, n)
			finding.Fix = cmp.Or(o.fixForInvalid(err.Field, n), o.fixForMissing(err), finding.Fix)
			o.findings = append(o.findings, finding)
		}
	}
}

// schemaFinding words an error of the API server's. n is the node at fault, or the nearest to it.
func schemaFinding(err *field.Error, n *manifest.Node) check.Finding {
	finding := check.Finding{Severity: check.Error, Code: check.Invalid, Field: err.Field, Fix: "Correct it, or the API server refuses the object."}
	detail := text.Truncate(lo.CoalesceOrEmpty(strings.TrimPrefix(err.Detail, err.Field+" in body "), strings.ToLower(err.Type.String())), 300)
	_, isString := n.Scalar.(string)
	if n.Scalar != nil && !isString && strings.Contains(detail, "must be of type string") {
		finding.Fix = "Put the value in quotes."
	}
	if _, converts := converted(n.Scalar, err); converts && isString {
		finding.Fix = "Remove the quotes."
	}
	// The validator ends with the type that it found, in quotes, which reads as if it were the value.
	detail = foundType.ReplaceAllString(detail, "$1")
	switch {
	case err.Type == field.ErrorTypeRequired:
		finding.Problem, finding.Fix = err.Field+" is required.", "Add it."
	case err.Type == field.ErrorTypeTooMany:
		finding.Problem = fmt.Sprintf("%s has too many entries, %v: it %s.", err.Field, err.BadValue, detail)
	case n.Scalar == nil || n.Private:
		finding.Problem = fmt.Sprintf("%s is invalid: %s.", err.Field, detail)
	case isString:
		finding.Problem = fmt.Sprintf("%s is %s: %s.", err.Field, text.Quote(n.Text()), detail)
	default:
		finding.Problem = fmt.Sprintf("%s is %v: %s.", err.Field, n.Scalar, detail)
	}
	return finding
}
