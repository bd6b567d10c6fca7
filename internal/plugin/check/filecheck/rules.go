package filecheck

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
)

var (
	// evaluationError is what CEL puts before a rule's message when a value kept the rule from running.
	evaluationError = regexp.MustCompile(`^.*evaluating rule: `)
	boundValue      = regexp.MustCompile(`^(spec\.template\.spec\.requirements\[[0-9]+\])\.values\[0\]$`)
)

func (o *object) runRules(ctx context.Context, replace func(*manifest.Node) (any, bool)) field.ErrorList {
	value := o.value(replace)
	o.schema.PruneAndDefault(value)
	errs := o.schema.ValidateRules(ctx, value)
	for _, err := range errs {
		err.Detail = evaluationError.ReplaceAllString(err.Detail, "")
	}
	return errs
}

// brokenRules runs the CEL rules, and keeps the failures that no variable can mend.
func (o *object) brokenRules(ctx context.Context) (errs field.ErrorList) {
	for _, err := range o.runRules(ctx, nil) {
		n, found := o.root.Find(err.Field)
		rule := o.schema.RuleOf(err)
		if o.turnsOnUnknown(rule, n) && (!rule.EachMember || o.unexpanded.Has(n) || !o.breaks(ctx, err, n, o.knownMembers(rule, n))) {
			continue
		}
		// The rules for network interfaces are about the set of them.
		if !found || err.Field == "spec.networkInterfaces" {
			errs = append(errs, err)
		} else {
			errs = append(errs, o.atItems(ctx, err, rule, n)...)
		}
	}
	return errs
}

// breaks reports whether err stays with value in the place of a node.
func (o *object) breaks(ctx context.Context, err *field.Error, place, value *manifest.Node) bool {
	errs := o.runRules(ctx, func(n *manifest.Node) (any, bool) {
		if n != place {
			return nil, false
		}
		return value.Value(nil), true
	})
	return slices.ContainsFunc(errs, func(other *field.Error) bool { return other.Field == err.Field && other.Detail == err.Detail })
}

// knownMembers returns a list or a map without the members that the rule cannot judge yet.
func (o *object) knownMembers(rule admission.Rule, n *manifest.Node) *manifest.Node {
	if n.Fields != nil {
		return &manifest.Node{Fields: lo.OmitBy(n.Fields, func(key string, child *manifest.Node) bool {
			return child.Conditional || manifest.HasPlaceholder(key)
		})}
	}
	return &manifest.Node{Items: lo.Reject(n.Items, func(item *manifest.Node, _ int) bool { return o.turnsOnUnknown(rule, item) })}
}

// atItems moves the failure of a rule over a whole list to each item that breaks the rule by itself.
func (o *object) atItems(ctx context.Context, err *field.Error, rule admission.Rule, list *manifest.Node) (placed field.ErrorList) {
	for i, item := range list.Items {
		if !o.turnsOnUnknown(rule, item) && o.breaks(ctx, err, list, &manifest.Node{Items: []*manifest.Node{item}}) {
			placed = append(placed, o.errorAt(fmt.Sprintf("%s[%d]", err.Field, i), item, *err))
		}
	}
	if len(placed) == 0 {
		return field.ErrorList{err}
	}
	return placed
}

// errorAt also words the rule for a bound such as Gt, whose message names neither the value nor its unit.
func (o *object) errorAt(path string, item *manifest.Node, err field.Error) *field.Error {
	err.Field = path
	if values := item.Field("values"); strings.Contains(err.Detail, "single positive integer") && values != nil && len(values.Items) == 1 {
		err.Field, err.Detail = path+".values[0]", "a bound must be a whole number, 0 or more"
		if key := item.Field("key").Text(); check.Unit(key) != "" {
			err.Detail = fmt.Sprintf("%s is a whole number of %s", key, check.Unit(key))
		}
	}
	return &err
}

// requirementKey returns the key of the requirement whose value is at path.
func (o *object) requirementKey(path string) string {
	requirement, _ := o.root.Find(boundValue.ReplaceAllString(path, "$1"))
	return requirement.Field("key").Text()
}

// convertScalars gives strings, numbers and booleans the types of their fields, where the object's tool would.
func (o *object) convertScalars() {
	if o.draft == nil || !o.draft.Converted {
		return
	}
	for _, err := range o.schema.ValidateFields(o.value(nil)) {
		n, found := o.root.Find(err.Field)
		if value, ok := converted(n.Scalar, err); found && ok {
			n.Scalar = value
		}
	}
	for path, n := range o.root.All() {
		if n.Scalar != nil && (strings.HasPrefix(path, "metadata.labels") || strings.HasPrefix(path, "metadata.annotations")) {
			n.Scalar = fmt.Sprint(n.Scalar)
		}
	}
}

// converted returns a scalar as the type that an error asks for, and whether it has such a form.
func converted(scalar any, err *field.Error) (any, bool) {
	written := fmt.Sprint(scalar)
	switch {
	case scalar == nil:
	case strings.Contains(err.Detail, "must be of type string"):
		return written, true
	case strings.Contains(err.Detail, "must be of type integer"):
		number, err := strconv.ParseInt(written, 10, 64)
		return number, err == nil
	case strings.Contains(err.Detail, "must be of type boolean"):
		return written == "true", written == "true" || written == "false"
	}
	return nil, false
}
