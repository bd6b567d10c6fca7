package workloads

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
	strictjson "sigs.k8s.io/json"

	"github.com/plumbline/plumbline/internal/text"
)

// UnknownField is one that the plugin's types lack. A newer cluster may have it.
type UnknownField struct {
	// Path ends in the manifest's own key, which may be a stray line of a secret. Parent has only known names.
	Path, Parent string
	// Meant is the known field of which it is a near miss, or "".
	Meant string
}

// UnknownFields takes a manifest of one of Kinds. It leaves out the fields that live, which may be nil, was written with.
func UnknownFields(manifest object, live client.Object) (unknown []UnknownField) {
	blank := Blank(manifest, Kinds)
	// A value of the wrong type is reported where the manifest is decoded.
	problems, _ := strictjson.UnmarshalStrict(lo.Must(json.Marshal(lo.OmitByKeys(manifest, []string{"status"}))), blank, strictjson.DisallowUnknownFields)
	for _, problem := range problems {
		field, isField := problem.(strictjson.FieldError) //nolint:errorlint // The library does not wrap them.
		if !isField {
			continue
		}
		parent, name, siblings := locate(reflect.TypeOf(blank), field.FieldPath())
		if !wasWrittenWith(live, name) {
			unknown = append(unknown, UnknownField{Path: field.FieldPath(), Parent: parent, Meant: text.Nearest(name, siblings)})
		}
	}
	return unknown
}

// locate follows a path through a type as far as it is known.
func locate(t reflect.Type, path string) (parent, rest string, siblings []string) {
	steps, fields, known := strings.Split(path, "."), fieldsOf(t), 0
	for ; known < len(steps)-1; known++ {
		name, _, _ := strings.Cut(steps[known], "[")
		if fields[name] == nil {
			break
		}
		fields = fieldsOf(fields[name])
	}
	return strings.Join(steps[:known], "."), strings.Join(steps[known:], "."), slices.Sorted(maps.Keys(fields))
}

// fieldsOf has a struct's fields, or those of a list's items, by their names in JSON.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	fields := map[string]reflect.Type{}
	if t.Kind() != reflect.Struct {
		return fields
	}
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
			fields[name] = field.Type
		} else if field.Anonymous {
			maps.Copy(fields, fieldsOf(field.Type))
		}
	}
	return fields
}

// wasWrittenWith reads the object's records, since decoding has dropped any field that the plugin lacks.
func wasWrittenWith(live client.Object, name string) bool {
	return live != nil && (strings.Contains(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation], `"`+name+`":`) ||
		strings.Contains(string(lo.Must(json.Marshal(live.GetManagedFields()))), `"f:`+name+`":`))
}
