package admission

import (
	"maps"
	"slices"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// MostValues is the largest object that may be validated, since the validator's time grows with the square of its errors.
const MostValues = 10_000

// CountValues counts an object's fields and items at every level, but for those that the API server writes.
func CountValues(object map[string]any) int {
	managedFields, _, _ := unstructured.NestedFieldNoCopy(object, "metadata", "managedFields")
	return countInside(object) - countInside(object["status"]) - countInside(managedFields)
}

func countInside(value any) (count int) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			count += 1 + countInside(item)
		}
	case map[string]any:
		for _, field := range value {
			count += 1 + countInside(field)
		}
	}
	return count
}

// Oversized returns the lists and maps that have more entries than the schema allows. The validator finds them too, but
// only after it has judged every entry, in a time that grows with the square of the errors.
func (s *Schema) Oversized(object map[string]any) field.ErrorList {
	spec := s.structure.Properties["spec"]
	return oversized(field.NewPath("spec"), &spec, object["spec"])
}

func oversized(path *field.Path, s *structural.Structural, value any) (errs field.ErrorList) {
	if s == nil {
		return nil
	}
	var limits structural.ValueValidation
	if s.ValueValidation != nil {
		limits = *s.ValueValidation
	}
	switch value := value.(type) {
	case []any:
		if limits.MaxItems != nil && int64(len(value)) > *limits.MaxItems {
			return field.ErrorList{field.TooMany(path, len(value), int(*limits.MaxItems))}
		}
		for i, item := range value {
			errs = append(errs, oversized(path.Index(i), s.Items, item)...)
		}
	case map[string]any:
		if limits.MaxProperties != nil && int64(len(value)) > *limits.MaxProperties {
			return field.ErrorList{field.TooMany(path, len(value), int(*limits.MaxProperties))}
		}
		for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
			errs = append(errs, oversized(path.Child(name), new(s.Properties[name]), value[name])...)
		}
	}
	return errs
}
