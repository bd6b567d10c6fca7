package apis

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
)

// OwnedFields returns the fields that a writer owns. An entry that cannot be read owns none.
func OwnedFields(entry metav1.ManagedFieldsEntry) *fieldpath.Set {
	fields := fieldpath.NewSet()
	if entry.FieldsV1 == nil || fields.FromJSON(bytes.NewReader(entry.FieldsV1.GetRawBytes())) != nil {
		return fieldpath.NewSet()
	}
	return fields
}

// Owns tells whether a writer owns the field at a path, or any part of it.
func Owns(entry metav1.ManagedFieldsEntry, path ...string) bool {
	fields := OwnedFields(entry)
	for i, name := range path {
		step := fieldpath.PathElement{FieldName: &name}
		if i == len(path)-1 && fields.Members.Has(step) {
			return true
		}
		fields = fields.WithPrefix(step)
	}
	return !fields.Empty()
}
