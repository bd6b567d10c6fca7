package admission

import (
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/plumbline/plumbline/internal/upstream/line"
)

// IsFieldName reports whether any of Karpenter's kinds has a field of that name, at any level and on any line.
func IsFieldName(name string) bool { return fieldNames().Has(name) }

var fieldNames = sync.OnceValue(func() sets.Set[string] {
	names := sets.KeySet(metav1.ObjectMeta{}.SwaggerDoc())
	for _, l := range line.Served {
		for _, crd := range l.CRDs() {
			addNames(names, crd.Spec.Versions[0].Schema.OpenAPIV3Schema)
		}
	}
	return names.Delete("")
})

func addNames(names sets.Set[string], s *apiextensionsv1.JSONSchemaProps) {
	if s.Items != nil {
		s = s.Items.Schema
	}
	for name, property := range s.Properties {
		addNames(names.Insert(name), &property)
	}
}
