// Package specdiff compares two versions of an object field by field. It never shows user data.
package specdiff

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	userData     = "spec.userData"
	longestValue = 120
	// mostEntries bounds the changes within one of openMaps. Callers hash the whole object for each change, and repeat
	// it for each node.
	mostEntries = 50
)

// openMaps are the maps of a spec that take any number of keys.
var openMaps = []string{"spec.tags", "spec.kubelet", "spec.limits", "spec.template.metadata.labels", "spec.template.metadata.annotations"}

// Change is one field that differs. A list counts as one field, because that is how Kubernetes merges these.
type Change struct {
	Path []string
	// before and after are nil where the field is absent. They are private, as they may hold user data.
	before, after any
	// entries counts the changes that this one stands for, if there are too many to list.
	entries int
}

// Compare returns the changes under path, such as "spec", in order of field. The objects are as JSON decodes them.
func Compare(before, after map[string]any, path ...string) []Change {
	from, _, _ := unstructured.NestedFieldNoCopy(before, path...)
	to, _, _ := unstructured.NestedFieldNoCopy(after, path...)
	return compare(path, from, to)
}

func compare(path []string, before, after any) []Change {
	if reflect.DeepEqual(before, after) {
		return nil
	}
	from, wasMap := before.(map[string]any)
	to, isMap := after.(map[string]any)
	whole := Change{Path: path, before: before, after: after}
	if (!wasMap && before != nil) || (!isMap && after != nil) || len(from)+len(to) == 0 || whole.Field() == userData {
		return []Change{whole}
	}
	var changes []Change
	for _, key := range sets.List(sets.KeySet(from).Union(sets.KeySet(to))) {
		changes = append(changes, compare(append(slices.Clip(path), key), from[key], to[key])...)
	}
	if len(changes) > mostEntries && slices.Contains(openMaps, whole.Field()) {
		whole.entries = len(changes)
		return []Change{whole}
	}
	return changes
}

// Field is the path with dots, such as spec.tags.owner.
func (c Change) Field() string { return strings.Join(c.Path, ".") }

// Under tells whether the change is to one of the fields, or inside one.
func (c Change) Under(fields ...string) bool {
	return slices.ContainsFunc(fields, func(field string) bool { return strings.HasPrefix(c.Field()+".", field+".") })
}

// OnlyWhitespace tells whether two texts differ in nothing but spaces and line breaks.
func (c Change) OnlyWhitespace() bool {
	from, wasText := c.before.(string)
	to, isText := c.after.(string)
	return wasText && isText && slices.Equal(strings.Fields(from), strings.Fields(to))
}

// OnlyEmptiness tells whether the change is between an absent field and one that is written out empty.
func (c Change) OnlyEmptiness() bool {
	return lo.EveryBy([]any{c.before, c.after}, func(value any) bool {
		switch value.(type) {
		case map[string]any, []any:
			return reflect.ValueOf(value).Len() == 0
		}
		return value == nil
	})
}

var placeholder = regexp.MustCompile(`\$\{[A-Za-z_]\w*[^{}\n]*\}`)

// HasPlaceholder tells whether the new value holds a ${VARIABLE} that the old one does not.
func (c Change) HasPlaceholder() bool {
	return len(lo.Without(placeholder.FindAllString(fmt.Sprint(c.after), -1), placeholder.FindAllString(fmt.Sprint(c.before), -1)...)) > 0
}

// Apply returns a copy of the object with this one change made.
func (c Change) Apply(object map[string]any) map[string]any { return with(object, c.Path, c.after) }

// Undo returns a copy of the object with this one change taken back.
func (c Change) Undo(object map[string]any) map[string]any { return with(object, c.Path, c.before) }

func with(object map[string]any, path []string, value any) map[string]any {
	result := map[string]any{}
	maps.Copy(result, object)
	switch child, _ := result[path[0]].(map[string]any); {
	case len(path) > 1:
		result[path[0]] = with(child, path[1:], value)
	case value == nil:
		delete(result, path[0])
	default:
		result[path[0]] = runtime.DeepCopyJSONValue(value)
	}
	return result
}

// String is the change in words, such as "spec.template.metadata.labels.team, ml -> research".
func (c Change) String() string {
	from, wasList := c.before.([]any)
	to, isList := c.after.([]any)
	switch {
	case c.entries > 0:
		return fmt.Sprintf("%s differs in %d entries", c.Field(), c.entries)
	case c.OnlyEmptiness():
		return c.Field() + lo.Ternary(c.after == nil, " was written out empty, and is removed", " is written out empty")
	case c.before == nil:
		return c.Field() + " is added"
	case c.after == nil:
		return c.Field() + " is removed"
	case c.OnlyWhitespace():
		return c.Field() + " differs only in whitespace"
	case strings.EqualFold(lo.LastOrEmpty(c.Path), "userData"): // wherever it has been put
		return c.Field() + " differs"
	case wasList && isList:
		return c.Field() + describeLists(from, to)
	}
	return fmt.Sprintf("%s, %s -> %s", c.Field(), show(c.before), show(c.after))
}

func describeLists(before, after []any) string {
	lost, gained := missingFrom(after, before), missingFrom(before, after)
	if len(lost) == 1 && len(gained) == 1 {
		if words := describeValues(lost[0], gained[0]); words != "" {
			return fmt.Sprintf("[%d] %s", slices.IndexFunc(after, func(item any) bool { return encode(item) == encode(gained[0]) }), words)
		}
	}
	switch {
	case len(lost) > 0 && len(gained) > 0:
		return fmt.Sprintf(", %s -> %s", showItems(lost), showItems(gained))
	case len(lost) > 0:
		return " loses " + showItems(lost)
	case len(gained) > 0:
		return " gains " + showItems(gained)
	case len(before) != len(after):
		return " has the same items, repeated differently"
	}
	return " is reordered"
}

// describeValues is for a requirement with the operator In, of which only the values change. It returns "" for any other item.
func describeValues(before, after any) string {
	from, _ := before.(map[string]any)
	to, _ := after.(map[string]any)
	if to["operator"] != "In" || encode(lo.OmitByKeys(from, []string{"values"})) != encode(lo.OmitByKeys(to, []string{"values"})) {
		return ""
	}
	old, _ := from["values"].([]any)
	values, _ := to["values"].([]any)
	var clauses []string
	if gained := missingFrom(old, values); len(gained) > 0 {
		clauses = append(clauses, "allows "+showItems(gained))
	}
	if lost := missingFrom(values, old); len(lost) > 0 {
		clauses = append(clauses, "no longer allows "+showItems(lost))
	}
	if len(clauses) == 0 {
		return ""
	}
	return fmt.Sprintf("(%s) %s", show(to["key"]), strings.Join(clauses, ", and "))
}

func missingFrom(list, items []any) []any {
	present := lo.Keyify(lo.Map(list, func(item any, _ int) string { return encode(item) }))
	return lo.Reject(items, func(item any, _ int) bool { return lo.HasKey(present, encode(item)) })
}

func showItems(items []any) string {
	return text.List(lo.Map(items, func(item any, _ int) string { return show(item) }), 3)
}

var plain = regexp.MustCompile(`^[\w./@:%*=+-]+$`)

// show writes a value as YAML's flow style would.
func show(value any) string {
	switch value := value.(type) {
	case string:
		return lo.Ternary(plain.MatchString(value), text.Truncate(value, longestValue), text.Quote(value))
	case []any:
		return text.Truncate("["+strings.Join(lo.Map(value, func(item any, _ int) string { return show(item) }), ", ")+"]", longestValue)
	case map[string]any:
		fields := lo.Map(slices.Sorted(maps.Keys(value)), func(key string, _ int) string { return show(key) + ": " + show(value[key]) })
		return text.Truncate("{"+strings.Join(fields, ", ")+"}", 2*longestValue)
	}
	return encode(value) // a number, a boolean or null
}

// encode cannot fail on what was decoded from JSON, and writes equal values alike.
func encode(value any) string { return string(lo.Must(json.Marshal(value))) }
