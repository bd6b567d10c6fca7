package apply

import (
	"errors"
	"fmt"
	"sync"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured/unstructuredscheme"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/plumbline/plumbline/internal/apis"
)

// ErrShape is wrapped by the error for a manifest that server-side apply refuses before it merges: one with an unknown
// field, or a value of the wrong type. Validation can say which.
var ErrShape = errors.New("the manifest does not fit the schema")

// appliers are the managers that apply the whole object server-side, as opposed to a field or two of it.
// They are told by a field that every manifest must have.
func appliers(live *unstructured.Unstructured) []string {
	return lo.FilterMap(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry, _ int) (string, bool) {
		whole := apis.Owns(entry, "spec", "template", "spec", "nodeClassRef") || apis.Owns(entry, "spec", "role") || apis.Owns(entry, "spec", "instanceProfile") ||
			apis.Owns(entry, "spec", "securityGroupSelectorTerms") || apis.Owns(entry, "spec", "requirements")
		return entry.Manager, whole && entry.Operation == metav1.ManagedFieldsOperationApply && entry.Subresource == ""
	})
}

// serverSide is the API server's merge. Conflicts are forced, as Flux and Argo CD force them.
func serverSide(manager string, manifest, live map[string]any) (map[string]any, error) {
	stored, applied := &unstructured.Unstructured{Object: runtime.DeepCopyJSON(live)}, &unstructured.Unstructured{Object: runtime.DeepCopyJSON(manifest)}
	kind := stored.GroupVersionKind()
	fields, err := managedfields.NewDefaultCRDFieldManager(schemas(), oneVersion{}, unstructuredscheme.NewUnstructuredDefaulter(),
		unstructuredscheme.NewUnstructuredCreator(), kind, kind.GroupVersion(), "", nil)
	if err != nil {
		return nil, err
	}
	if _, err := schemas().ObjectToTyped(applied); err != nil {
		// Its message can quote a value, and that may be user data.
		return nil, ErrShape
	}
	merged, err := fields.Apply(stored, applied, manager, true)
	if err != nil {
		return nil, fmt.Errorf("applying it as %s: %w", manager, err)
	}
	result := merged.(*unstructured.Unstructured)
	result.SetManagedFields(nil)
	var object map[string]any
	return object, json.Unmarshal(encode(result.Object), &object)
}

// schemas tell the merge which lists and maps are replaced whole. It panics because its input is compiled in.
var schemas = sync.OnceValue(func() managedfields.TypeConverter {
	models := map[string]*spec.Schema{}
	for _, crd := range awsapis.CRDs {
		version, model := crd.Spec.Versions[0], &spec.Schema{}
		lo.Must0(json.Unmarshal(lo.Must(json.Marshal(version.Schema.OpenAPIV3Schema)), model))
		model.AddExtension("x-kubernetes-group-version-kind", []any{map[string]any{"group": crd.Spec.Group, "version": version.Name, "kind": crd.Spec.Names.Kind}})
		// A CRD leaves metadata to the API server, and status is not applied.
		for _, field := range []string{"metadata", "status"} {
			open := spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
			open.AddExtension("x-kubernetes-preserve-unknown-fields", true)
			model.Properties[field] = open
		}
		models[crd.Spec.Names.Kind] = model
	}
	return lo.Must(managedfields.NewTypeConverter(models, false))
})

// oneVersion converts nothing: each of Karpenter's kinds is served in one version.
type oneVersion struct{ runtime.ObjectConvertor }

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}
