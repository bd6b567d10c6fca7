// Package apply works out what applying a manifest would leave in the API server, before defaults and validation.
// It runs the merges that kubectl and the API server run. Objects are as JSON decodes them.
package apply

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/plumbline/plumbline/internal/apis"
)

// Outcomes returns what live may become, likeliest first. live is nil if the object is new. Neither input is changed.
//
// What a manifest leaves out is removed only if whoever applies it wrote it before. The last-applied annotation and
// server-side apply's managedFields tell that. An object that has neither was made by a tool that keeps its own record,
// or none: then there is one outcome with such fields kept, and one without them. So it is with Helm 3, whatever else
// has written the object.
func Outcomes(manifest, live map[string]any) ([]map[string]any, error) {
	manifest = written(manifest)
	if live == nil {
		return []map[string]any{manifest}, nil
	}
	stored := &unstructured.Unstructured{Object: live}
	lastApplied, recorded := stored.GetAnnotations()[corev1.LastAppliedConfigAnnotation]
	// kubectl keeps the annotation in step when it applies server-side.
	managers := appliers(stored)
	if slices.Contains(managers, "kubectl") || helmWroteLast(stored) {
		recorded = false
	}
	byHelm := patchedByHelm(stored)

	var merges []func() (map[string]any, error)
	if recorded {
		merges = append(merges, func() (map[string]any, error) { return clientSide([]byte(lastApplied), manifest, live) })
	}
	for _, manager := range managers {
		merges = append(merges, func() (map[string]any, error) { return serverSide(manager, manifest, live) })
	}
	if len(merges) == 0 || byHelm {
		merges = append(merges,
			func() (map[string]any, error) { return clientSide(nil, manifest, live) },
			func() (map[string]any, error) { return overwritten(manifest, stored), nil })
	}
	if byHelm {
		merges = append(merges, func() (map[string]any, error) { return keepingOthersEdits(manifest, stored) })
	}
	var outcomes []map[string]any
	for _, merge := range merges {
		outcome, err := merge()
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(outcomes, func(other map[string]any) bool { return reflect.DeepEqual(outcome, other) }) {
			outcomes = append(outcomes, outcome)
		}
	}
	return outcomes, nil
}

// written leaves out what a manifest saved from a cluster has, and an apply does not write.
func written(manifest map[string]any) map[string]any {
	manifest = runtime.DeepCopyJSON(manifest)
	delete(manifest, "status")
	for _, field := range []string{"namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"} {
		unstructured.RemoveNestedField(manifest, "metadata", field)
	}
	unstructured.RemoveNestedField(manifest, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	// kubectl always writes its own annotation, so an empty block does not remove the others.
	if annotations, found, _ := unstructured.NestedFieldNoCopy(manifest, "metadata", "annotations"); found && annotations == nil {
		unstructured.RemoveNestedField(manifest, "metadata", "annotations")
	}
	return manifest
}

// clientSide is kubectl apply's merge for a custom resource.
func clientSide(lastApplied []byte, manifest, live map[string]any) (map[string]any, error) {
	modified := runtime.DeepCopyJSON(manifest)
	// It fails only for metadata of the wrong shape, which validation reports.
	_ = unstructured.SetNestedField(modified, "", "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(lastApplied, encode(modified), encode(live))
	if err != nil {
		return nil, fmt.Errorf("merging it with the annotation %s: %w", corev1.LastAppliedConfigAnnotation, err)
	}
	return Patch(live, patch)
}

// Patch returns the object after a JSON merge patch.
func Patch(object map[string]any, patch []byte) (map[string]any, error) {
	merged, err := jsonpatch.MergePatch(encode(object), patch)
	if err != nil {
		return nil, err
	}
	var result map[string]any
	return result, json.Unmarshal(merged, &result)
}

// overwritten takes the whole spec from the manifest, and drops those of Plumbline's annotations that it lacks.
// An annotation that was set by hand stays: no tool has a record of it.
func overwritten(manifest map[string]any, live *unstructured.Unstructured) map[string]any {
	result := live.DeepCopy()
	result.Object["spec"] = runtime.DeepCopyJSONValue(manifest["spec"])
	byHand := fieldpath.NewSet()
	for _, entry := range live.GetManagedFields() {
		if slices.Contains([]string{"kubectl-annotate", "kubectl-patch", "kubectl-edit"}, entry.Manager) {
			byHand = byHand.Union(apis.OwnedFields(entry))
		}
	}
	kept := lo.PickBy(live.GetAnnotations(), func(key, _ string) bool {
		return !strings.HasPrefix(key, "plumbline/") || byHand.Has(fieldpath.MakePathOrDie("metadata", "annotations", key))
	})
	result.SetAnnotations(lo.Assign(kept, (&unstructured.Unstructured{Object: manifest}).GetAnnotations()))
	return result.Object
}

// encode cannot fail on what was decoded from JSON.
func encode(object map[string]any) []byte { return lo.Must(json.Marshal(object)) }
