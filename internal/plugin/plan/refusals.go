package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/text"
)

// removedVersions are those of workloads' kinds that no cluster has served since Kubernetes 1.25.
var removedVersions = []string{"extensions/v1beta1", "apps/v1beta1", "apps/v1beta2", "batch/v1beta1", "batch/v2alpha1", "policy/v1beta1"}

// removedVersion refuses a workload that is written in one of removedVersions.
func removedVersion(m Manifest, namespace string) (Refusal, bool) {
	version, _ := m.Content["apiVersion"].(string)
	example, isWorkload := exampleOf(identify(m.Content).Kind)
	if !isWorkload || !slices.Contains(removedVersions, version) {
		return Refusal{}, false
	}
	refusal := m.refusal("apiVersion", fmt.Sprintf("Kubernetes no longer serves this kind in %s: use %s. If a chart chooses the version, give helm template --api-versions.",
		version, snapshot.KindOf(example).GroupVersion()))
	written := example.DeepCopyObject().(client.Object)
	_ = decodeIn(namespace, m, written) // It is named even so.
	refusal.Object = objectOf(written)
	skipped, _ := workloads.Hook(written)
	return refusal, !skipped
}

// whole is the workload's manifest with the fields that a snapshot lacks.
func (w *workload) whole() client.Object {
	whole := workloads.Blank(w.source.Whole, workloads.Kinds)
	if whole == nil || snapshot.Decode(w.source.Whole, whole) != nil {
		return w.written
	}
	return whole
}

// accepts records why the API server would refuse a workload, and tells whether it is played.
func (f *fleet) accepts(ctx context.Context, o *others, w *workload) bool {
	if w.written == nil {
		return true
	}
	// As for a pool, the plan goes on without an unknown field: some tools drop it.
	faults := slices.Concat(workloads.Validate(w.live, w.outcomes[0]), workloads.BrokenRules(w.live, w.whole(), w.outcomes[0]))
	if f.lacksNamespace(ctx, o, w) {
		w.notes = append(w.notes, fmt.Sprintf("There is no namespace %s yet. Your tool is taken to create it, as helm --create-namespace does. kubectl apply would refuse the object.", text.Quote(w.Namespace)))
	}
	for _, fault := range slices.Concat(w.misspelled(), faults) {
		o.refused = append(o.refused, w.refusal(fault))
	}
	return len(faults) == 0
}

// misspelled returns the unknown fields that are near misses. It notes the rest, which a newer cluster may have.
func (w *workload) misspelled() (faults []workloads.Fault) {
	// A snapshot does not show whether the workload was last applied with the same field.
	mayBeApplied := w.source.Whole != nil && w.live != nil && len(workloadChanges(w.live, w.outcomes[0])) == 0
	for _, field := range workloads.UnknownFields(lo.CoalesceMapOrEmpty(w.source.Whole, w.source.Content), w.live) {
		if field.Meant != "" && !mayBeApplied {
			faults = append(faults, workloads.Fault{Field: field.Path,
				Message: fmt.Sprintf("%s is an unknown field: did you mean %s? kubectl refuses it, and the plan is for a tool that drops it.", field.Path, field.Meant)})
			continue
		}
		w.notes = append(w.notes, fmt.Sprintf("The field at %s:%d, in %s, is not one that the plugin knows, and is not counted. kubectl refuses it unless the cluster knows it.",
			w.source.File, w.source.refusal(field.Path, "").Line, cmp.Or(field.Parent, "the object itself")))
	}
	w.notes = lo.Uniq(w.notes)
	return faults
}

// namespaceNamed prefers the input's to the cluster's. It returns nil if neither shows one.
func (f *fleet) namespaceNamed(ctx context.Context, o *others, name string) *corev1.Namespace {
	for _, object := range slices.Backward(o.supporting) {
		if namespace, isNamespace := object.(*corev1.Namespace); isNamespace && namespace.Name == name {
			return namespace
		}
	}
	if namespace := (&corev1.Namespace{}); f.snapshot.Get(ctx, client.ObjectKey{Name: name}, namespace) == nil {
		return namespace
	}
	return nil
}

func (f *fleet) lacksNamespace(ctx context.Context, o *others, w *workload) bool {
	// A document that could not be read may be the Namespace.
	if w.live != nil || len(o.unread) > 0 || manifest.HasPlaceholder(w.Namespace) || f.namespaceNamed(ctx, o, w.Namespace) != nil {
		return false
	}
	// Every cluster has some, so a list with none is not the cluster's.
	all, err := snapshot.All[corev1.Namespace](ctx, f.snapshot)
	return err == nil && len(all) > 0
}

// underPodSecurity returns what is left of an effect once Pod Security has judged the pods that a manifest makes.
func (f *fleet) underPodSecurity(ctx context.Context, w *workload, effect workloads.Effect) workloads.Effect {
	if w.written == nil || len(effect.New) == 0 && effect.DaemonPod == nil {
		return effect
	}
	namespace := f.namespaceNamed(ctx, f.others, w.Namespace)
	if namespace == nil {
		return effect
	}
	after := w.outcomes[0]
	if w.source.Whole != nil {
		after = w.whole()
	}
	fault, note := workloads.PodSecurity(namespace.Labels, w.live, after)
	if fault != nil {
		return workloads.Effect{Rejected: fault}
	}
	if note != "" {
		effect.Notes = append(effect.Notes, note)
	}
	return effect
}
