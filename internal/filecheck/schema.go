package filecheck

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/hbollon/go-edlib"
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
)

// schema validates one kind with the API server's own code and upstream's CRD.
type schema struct {
	apiVersion string
	structure  *structural.Structural
	openAPI    validation.SchemaValidator
	rules      *cel.Validator
}

// schemas are built on first use, since compiling the CEL rules takes a noticeable time.
var schemas = lo.SliceToMap(awsapis.CRDs, func(crd *apiextensionsv1.CustomResourceDefinition) (string, func() *schema) {
	return crd.Spec.Names.Kind, sync.OnceValue(func() *schema { return newSchema(crd) })
})

// newSchema panics because its input is compiled in.
func newSchema(crd *apiextensionsv1.CustomResourceDefinition) *schema {
	version := crd.Spec.Versions[0]
	var properties apiextensions.JSONSchemaProps
	lo.Must0(apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &properties, nil))
	structure := lo.Must(structural.NewStructural(&properties))
	openAPI, _ := lo.Must2(validation.NewSchemaValidator(&properties))
	return &schema{
		apiVersion: crd.Spec.Group + "/" + version.Name,
		structure:  structure,
		openAPI:    openAPI,
		rules:      cel.NewValidator(structure, true, celconfig.PerCallLimit),
	}
}

// admit prunes and defaults object in place, as a create does, and returns the paths that it pruned.
func (s *schema) admit(object map[string]any) (unknown []string) {
	delete(object, "status")
	unknown = pruning.PruneWithOptions(object, s.structure, true, structural.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})
	defaulting.PruneNonNullableNullsWithoutDefaults(object, s.structure)
	defaulting.Default(object, s.structure)
	return unknown
}

// validateFields checks types, patterns, enums and required fields.
func (s *schema) validateFields(object map[string]any) field.ErrorList {
	return append(validation.ValidateCustomResource(nil, object, s.openAPI), listtype.ValidateListSetsAndMaps(nil, s.structure, object)...)
}

func (s *schema) validateRules(ctx context.Context, object map[string]any) field.ErrorList {
	errs, _ := s.rules.Validate(ctx, nil, s.structure, object, nil, celconfig.RuntimeCELCostBudget)
	return errs
}

// validateMetadata checks what CRD schemas leave to the API server.
func validateMetadata(object map[string]any) (errs field.ErrorList, unknown []string) {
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

// fixForUnknown guesses what an unknown field was meant to be: a misspelt sibling, or the same name at another level.
func (s *schema) fixForUnknown(path string) string {
	dot := strings.LastIndex(path, ".")
	parent, name := listIndex.ReplaceAllString(path[:dot+1], ""), path[dot+1:]
	var elsewhere []string
	for _, known := range fieldPaths(s.structure.Properties["spec"], "spec") {
		sibling, ok := strings.CutPrefix(known, parent)
		if ok && len(name) < 2*len(sibling) && edlib.OSADamerauLevenshteinDistance(strings.ToLower(name), strings.ToLower(sibling)) <= min(len(sibling)/4, 2) {
			return fmt.Sprintf("Write %s.", sibling)
		}
		if strings.HasSuffix(known, "."+name) {
			elsewhere = append(elsewhere, known)
		}
	}
	if len(elsewhere) == 1 {
		return fmt.Sprintf("Move it to %s.", elsewhere[0])
	}
	return "Check its spelling and indentation, or remove it."
}

func fieldPaths(s structural.Structural, path string) []string {
	if s.Items != nil {
		s = *s.Items
	}
	paths := []string{path}
	for _, name := range slices.Sorted(maps.Keys(s.Properties)) {
		paths = append(paths, fieldPaths(s.Properties[name], path+"."+name)...)
	}
	return paths
}
