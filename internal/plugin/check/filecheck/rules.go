package filecheck

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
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

// atItems moves the failure of a rule over a whole list to each item that breaks the rule by itself.
func (o *object) atItems(ctx context.Context, errs field.ErrorList) (placed field.ErrorList) {
	for _, err := range errs {
		list, found := o.root.Find(err.Field)
		// The rules for network interfaces are about the set of them.
		if !found || err.Field == "spec.networkInterfaces" {
			placed = append(placed, err)
			continue
		}
		located := false
		for i, item := range list.Items {
			alone := o.runRules(ctx, func(n *manifest.Node) (any, bool) {
				if n != list {
					return nil, false
				}
				return []any{item.Value(nil)}, true
			})
			if !slices.ContainsFunc(alone, func(other *field.Error) bool { return other.Field == err.Field && other.Detail == err.Detail }) {
				continue
			}
			// A placeholder may stand for any number of values.
			if located = true; item.Field("values") == nil || !o.holdsSkipped(item.Field("values")) {
				placed = append(placed, o.errorAt(fmt.Sprintf("%s[%d]", err.Field, i), item, *err))
			}
		}
		if !located {
			placed = append(placed, err)
		}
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
