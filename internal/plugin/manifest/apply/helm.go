package apply

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/plumbline/plumbline/internal/apis"
)

const helmRelease = "meta.helm.sh/release-name"

// isHelm is true of Helm, and of the programs that embed it. Those write under their own names, and own its annotation.
func isHelm(entry metav1.ManagedFieldsEntry) bool {
	return strings.Contains(strings.ToLower(entry.Manager), "helm") ||
		apis.Owns(entry, "metadata", "annotations", helmRelease) && !strings.HasPrefix(entry.Manager, "kubectl")
}

// helmWroteLast tells whether the last-applied annotation is older than a write of Helm's, which leaves it as it was.
func helmWroteLast(live *unstructured.Unstructured) bool {
	entries := live.GetManagedFields()
	i := slices.IndexFunc(entries, func(entry metav1.ManagedFieldsEntry) bool {
		return apis.Owns(entry, "metadata", "annotations", corev1.LastAppliedConfigAnnotation)
	})
	return i >= 0 && slices.ContainsFunc(entries, func(entry metav1.ManagedFieldsEntry) bool { return isHelm(entry) && entries[i].Time.Before(entry.Time) })
}

// patchedByHelm tells whether Helm 3 manages the object. Helm 4 applies server-side, and is like any other applier.
func patchedByHelm(live *unstructured.Unstructured) bool {
	managed := live.GetAnnotations()[helmRelease] != ""
	for _, entry := range live.GetManagedFields() {
		if isHelm(entry) && entry.Operation == metav1.ManagedFieldsOperationApply {
			return false
		}
		managed = managed || isHelm(entry)
	}
	return managed
}

// keepingOthersEdits is Helm 3's upgrade if its last manifest agrees with this one on the fields that others have since
// changed. Helm sends only the difference between the two manifests, so those fields stay as they are.
func keepingOthersEdits(manifest map[string]any, live *unstructured.Unstructured) (map[string]any, error) {
	manifest = runtime.DeepCopyJSON(manifest)
	for _, entry := range live.GetManagedFields() {
		if isHelm(entry) || entry.Subresource == "status" {
			continue
		}
		for path := range apis.OwnedFields(entry).Leaves().All() {
			names := namesOf(path)
			current, _, _ := unstructured.NestedFieldNoCopy(live.Object, names...)
			// To own a map is not to own its entries.
			if _, isMap := current.(map[string]any); !isMap {
				unstructured.RemoveNestedField(manifest, names...)
			}
		}
	}
	return clientSide(nil, manifest, live.Object)
}

// namesOf stops at a list, which a merge patch replaces whole.
func namesOf(path fieldpath.Path) []string {
	var names []string
	for _, step := range path {
		if step.FieldName == nil {
			break
		}
		names = append(names, *step.FieldName)
	}
	return names
}
