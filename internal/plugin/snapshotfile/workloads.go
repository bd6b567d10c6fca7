package snapshotfile

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// Any change to a template restarts its pods, and a snapshot has only part of each. Digests stand for the rest.

const (
	// templatesAnnotation has a digest of each template that would leave the workload's as it is.
	templatesAnnotation = "plumbline/templates"
	// differsAnnotation goes into a manifest's template that has none of those, in place of what differs.
	differsAnnotation = "plumbline/withheld"
)

// shortDigest has 24 bits, fewer than the pod-template-hash that Kubernetes makes of the same text and puts in a label.
func shortDigest(salt, content []byte) string {
	digest := hmac.New(sha256.New, salt)
	digest.Write(content)
	return hex.EncodeToString(digest.Sum(nil)[:3])
}

// templateDigest leaves out the images, which have digests of their own.
func templateDigest(salt []byte, name string, workload client.Object) string {
	template := workloads.Template(workload)
	for _, c := range slices.Concat(lo.ToSlicePtr(template.Spec.InitContainers), lo.ToSlicePtr(template.Spec.Containers)) {
		c.Image = ""
	}
	// With the name in it, no digest shows that two workloads have the same secret.
	return shortDigest(salt, append(lo.Must(json.Marshal(template)), name...))
}

// addRecord keeps what decides a later apply of a workload or a PDB. Nobody applies the ReplicaSets of a Deployment, or
// the Jobs of a CronJob, and they are many.
func (r *redactor) addRecord(kind string, kept object, live client.Object) {
	if metav1.GetControllerOfNoCopy(live) != nil && (kind == "ReplicaSet" || kind == "Job") {
		return
	}
	record := workloads.RecordOf(live)
	if record.Spec != nil {
		record.Spec = at(r.redact(kind, object{"spec": record.Spec}), "spec")
	}
	annotate := func(key, value string) {
		lo.Must0(unstructured.SetNestedField(kept, value, "metadata", "annotations", key))
	}
	if annotate(workloads.RecordAnnotation, string(lo.Must(json.Marshal(record)))); kind == "PodDisruptionBudget" {
		return
	}
	annotate(templatesAnnotation, strings.Join(lo.Map(workloads.Equivalents(live), func(same client.Object, _ int) string {
		return templateDigest(r.salt, live.GetName(), same)
	}), ","))
}

// lackedByVersion1 are the fields of workloads' specs that were not kept then.
var lackedByVersion1 = []string{"strategy", "updateStrategy", "podManagementPolicy", "serviceName", "ordinals", "volumeClaimTemplates", "completionMode", "suspend"}

// alignWorkloads leaves alone a manifest that has nothing to be compared with.
func (f *File) alignWorkloads(ctx context.Context, view *snapshot.Snapshot, change *plan.Change) {
	r, incomplete := &redactor{}, change.Scale > 0
	if f.Version > 1 {
		r.salt = f.Salt
	}
	for i, manifest := range change.Others {
		written, live := workloads.Blank(manifest.Content, workloads.Kinds), workloads.Blank(manifest.Content, workloads.Kinds)
		if written == nil || snapshot.Decode(manifest.Content, written) != nil ||
			view.Get(ctx, client.ObjectKey{Namespace: cmp.Or(written.GetNamespace(), change.Namespace), Name: written.GetName()}, live) != nil {
			continue
		}
		kind := snapshot.KindOf(live).Kind
		if kind == "Pod" || kind == "PodDisruptionBudget" {
			continue
		}
		change.Others[i].Whole = runtime.DeepCopyJSON(manifest.Content)
		spec := at(r.redact(kind, object{"spec": manifest.Content["spec"]}), "spec")
		if f.Version == 1 {
			spec, incomplete = lo.OmitByKeys(spec, lackedByVersion1), true
		}
		manifest.Content["spec"] = spec
		if digests := live.GetAnnotations()[templatesAnnotation]; digests != "" && spec != nil && !strings.Contains(digests, templateDigest(f.Salt, live.GetName(), written)) {
			// It fails only for a null on the way, in a template that then differs anyway.
			_ = unstructured.SetNestedField(manifest.Content, "differs", append(strings.Split(workloads.TemplateField(live), "."), "metadata", "annotations", differsAnnotation)...)
		}
	}
	if incomplete && f.Version == 1 {
		change.Notes = append(change.Notes, "An earlier release made the snapshot, so it lacks workloads' strategies and claim templates, "+
			"and does not show a change of image or variable. Take a new one.")
	}
}
