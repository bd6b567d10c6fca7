package admission

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/plumbline/plumbline/internal/upstream/line"
)

// Schema validates one kind. Its methods are the steps of [Admit], for a caller that needs them apart.
type Schema struct {
	// APIVersion is the only one in which the kind is served.
	APIVersion string
	specFields []string
	structure  *structural.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
}

// schemas are by line and kind. They are built on first use, since compiling the CEL rules takes a noticeable time.
var schemas = lo.SliceToMap(line.Served, func(l line.Line) (line.Line, func() map[string]func() *Schema) {
	return l, sync.OnceValue(func() map[string]func() *Schema {
		return lo.SliceToMap(l.CRDs(), func(crd *apiextensionsv1.CustomResourceDefinition) (string, func() *Schema) {
			return crd.Spec.Names.Kind, sync.OnceValue(func() *Schema { return newSchema(crd) })
		})
	})
})

// SchemaOf returns the schema that one of Karpenter's kinds has on a line, or nil for any other kind.
func SchemaOf(l line.Line, kind string) *Schema {
	if build := schemas[l]()[kind]; build != nil {
		return build()
	}
	return nil
}

// Kinds returns the kinds that have a schema, in order.
func Kinds(l line.Line) []string { return slices.Sorted(maps.Keys(schemas[l]())) }

// newSchema panics because its input is compiled in.
func newSchema(crd *apiextensionsv1.CustomResourceDefinition) *Schema {
	version := crd.Spec.Versions[0]
	var properties apiextensions.JSONSchemaProps
	lo.Must0(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &properties, nil))
	structure := lo.Must(structural.NewStructural(&properties))
	openAPI, _ := lo.Must2(validation.NewSchemaValidator(&properties))
	return &Schema{
		APIVersion: crd.Spec.Group + "/" + version.Name,
		specFields: fieldPaths(structure.Properties["spec"], "spec"),
		structure:  structure,
		openAPI:    openAPI,
		rules:      cel.NewValidator(structure, true, celconfig.PerCallLimit),
	}
}

// PruneAndDefault changes object in place, as a create does, and returns the paths that it pruned.
func (s *Schema) PruneAndDefault(object map[string]any) (unknown []string) {
	delete(object, "status")
	unknown = pruning.PruneWithOptions(object, s.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object, s.structure)
	defaulting.Default(object, s.structure)
	return unknown
}

// ValidateFields checks types, patterns, enums and required fields.
func (s *Schema) ValidateFields(object map[string]any) field.ErrorList {
	return append(validation.ValidateCustomResource(nil, object, s.openAPI), listtype.ValidateListSetsAndMaps(nil, s.structure, object)...)
}

// ValidateRules runs the CEL rules, as for a create.
func (s *Schema) ValidateRules(ctx context.Context, object map[string]any) field.ErrorList {
	errs, _ := s.rules.Validate(ctx, nil, s.structure, object, nil, celconfig.RuntimeCELCostBudget)
	return errs
}

// ValidateMetadata checks what CRD schemas leave to the API server.
func ValidateMetadata(object map[string]any) (errs field.ErrorList, unknown []string) {
	path := field.NewPath("metadata")
	metadata, found, unknown, err := objectmeta.GetObjectMetaWithOptions(object, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	switch {
	case err != nil:
		return field.ErrorList{field.TypeInvalid(path, field.OmitValueType{}, "names, labels and annotations must be strings: "+err.Error())}, nil
	case !found:
		return field.ErrorList{field.Required(path.Child("name"), "")}, nil
	case metadata.Name == "" && metadata.GenerateName != "":
		metadata.Name = metadata.GenerateName + "x"
	}
	metadata.Namespace = "" // the server ignores it on a cluster-scoped kind
	return apivalidation.ValidateObjectMeta(metadata, false, apivalidation.NameIsDNSSubdomain, path), unknown
}

// SpecFields returns the path of every field under spec, in which [] stands for any item of a list.
func (s *Schema) SpecFields() []string { return s.specFields }

func fieldPaths(s structural.Structural, path string) []string {
	if s.Items != nil {
		s, path = *s.Items, path+"[]"
	}
	paths := []string{path}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		paths = append(paths, fieldPaths(s.Properties[name], path+"."+name)...)
	}
	return paths
}
