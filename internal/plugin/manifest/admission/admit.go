// Package admission prunes, defaults and validates Karpenter's objects with no cluster. It runs the API server's own
// code over upstream's CRDs, those of the line in the context.
package admission

import (
	"context"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"

	"github.com/plumbline/plumbline/internal/upstream/line"
)

// Result is what the API server would make of an object.
type Result struct {
	// Object is pruned and defaulted, and has no status. It is nil if its kind or apiVersion is not served.
	Object map[string]any
	// Unknown holds the paths that were pruned. With kubectl's default, strict validation, they are refused too.
	Unknown []string
	// Refusals may hold user data in their BadValue, so print their Field and Detail.
	Refusals field.ErrorList
}

// Admit judges an update of stored to object, or a create if stored is nil. It changes neither.
func Admit(ctx context.Context, object, stored map[string]any) Result {
	kind, _ := object["kind"].(string)
	s := SchemaOf(line.From(ctx), kind)
	if s == nil {
		return Result{Refusals: field.ErrorList{field.NotSupported(field.NewPath("kind"), kind, Kinds(line.From(ctx)))}}
	}
	if apiVersion, _ := object["apiVersion"].(string); apiVersion != s.APIVersion {
		return Result{Refusals: field.ErrorList{field.NotSupported(field.NewPath("apiVersion"), apiVersion, []string{s.APIVersion})}}
	}
	result := Result{Object: runtime.DeepCopyJSON(object)}
	result.Refusals, result.Unknown = ValidateMetadata(result.Object)
	result.Unknown = append(result.Unknown, s.PruneAndDefault(result.Object)...)
	if tooMany := s.Oversized(result.Object); len(tooMany) > 0 {
		result.Refusals = append(result.Refusals, tooMany...)
	} else if stored == nil {
		result.Refusals = append(result.Refusals, s.validateCreate(ctx, result.Object)...)
	} else {
		stored = runtime.DeepCopyJSON(stored)
		s.PruneAndDefault(stored)
		result.Refusals = append(result.Refusals, s.validateUpdate(ctx, result.Object, stored)...)
	}
	return result
}

// BlocksRules reports whether errs show values of the wrong shape, over which the API server runs no CEL rule.
func BlocksRules(errs field.ErrorList) bool {
	blocking := []field.ErrorType{
		field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid,
	}
	return slices.ContainsFunc(errs, func(err *field.Error) bool { return slices.Contains(blocking, err.Type) })
}

func (s *Schema) validateCreate(ctx context.Context, object map[string]any) field.ErrorList {
	errs := s.ValidateFields(object)
	if BlocksRules(errs) {
		return errs
	}
	return append(errs, s.ValidateRules(ctx, object)...)
}

// validateUpdate adds the rules about immutable fields. It also forgives a bad value that the update leaves as it was,
// which Kubernetes calls ratcheting.
func (s *Schema) validateUpdate(ctx context.Context, object, stored map[string]any) field.ErrorList {
	pair := common.NewCorrelatedObject(object, stored, &model.Structural{Structural: s.structure})
	errs := validation.ValidateCustomResourceUpdate(nil, object, stored, s.openAPI, validation.WithRatcheting(pair))
	if len(listtype.ValidateListSetsAndMaps(nil, s.structure, stored)) == 0 {
		errs = append(errs, listtype.ValidateListSetsAndMaps(nil, s.structure, object)...)
	}
	if BlocksRules(errs) {
		return errs
	}
	broken, _ := s.rules.Validate(ctx, nil, s.structure, object, stored, celconfig.RuntimeCELCostBudget, cel.WithRatcheting(pair))
	return append(errs, broken...)
}
