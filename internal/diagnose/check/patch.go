package check

import (
	"encoding/json"
	"regexp"
	"strings"

	"github.com/samber/lo"
)

// operation is one step of a JSON patch. None removes an item from a list of requirements or terms, so the patches of
// one object's findings do not move each other's targets.
type operation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

func patch(operations ...operation) string { return string(lo.Must(json.Marshal(operations))) }

// set adds or replaces a field of a map. The index "-" appends to a list.
func set(field string, value any) operation { return operation{"add", pointer(field), value} }

func unset(field string) operation { return operation{Op: "remove", Path: pointer(field)} }

var (
	pathStep       = regexp.MustCompile(`\[[^\]]*\]|[^.\[]+`)
	pointerEscapes = strings.NewReplacer("~", "~0", "/", "~1")
)

// pointer turns spec.a[0].labels[b.c/d] into /spec/a/0/labels/b.c~1d.
func pointer(field string) string {
	steps := lo.Map(pathStep.FindAllString(field, -1), func(step string, _ int) string { return pointerEscapes.Replace(strings.Trim(step, "[]")) })
	return "/" + strings.Join(steps, "/")
}

// patchValues gives a requirement or a label other values. It returns "" if the API server would refuse so few.
func (c constraint) patchValues(values []string) string {
	switch values = lo.Uniq(values); {
	case len(values) < max(1, lo.FromPtr(c.MinValues)):
		return ""
	case c.isLabel:
		return patch(set(c.field, values[0]))
	}
	return patch(set(c.field+".values", values))
}
