package plan

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
)

// Only these fields of a workload are put in words. They hold no secret, and a snapshot has them all.
var (
	shownOfSpec = []string{"replicas", "paused", "strategy", "updateStrategy", "ordinals", "parallelism", "completions", "suspend",
		"selector", "minAvailable", "maxUnavailable", "unhealthyPodEvictionPolicy"}
	shownOfPod = []string{"nodeName", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName",
		"priorityClassName", "runtimeClassName", "resources", "hostNetwork", "terminationGracePeriodSeconds"}
)

// describe reports false if nothing that counts is changed.
func (w *workload) describe() (ObjectChange, bool) {
	switch {
	case len(w.outcomes) == 0:
		return ObjectChange{Object: w.Object, Operation: Deleted}, true
	case w.live == nil:
		return ObjectChange{Object: w.Object, Operation: Created}, true
	}
	fields := workloadChanges(w.live, w.outcomes[0])
	return ObjectChange{Object: w.Object, Operation: Updated, Fields: fields}, len(fields) > 0
}

func workloadChanges(live, after client.Object) []FieldChange {
	template, same := workloads.TemplateField(live), workloads.SameTemplate(live, after)
	changes := specdiff.Compare(shownFields(live, !same), shownFields(after, !same), "spec")
	fields := lo.Map(changes, func(c specdiff.Change, _ int) FieldChange {
		// A snapshot has only a digest of an image.
		if c.Path[len(c.Path)-1] == "image" && strings.HasSuffix(c.Path[len(c.Path)-2], "]") {
			return FieldChange{Field: c.Field(), Message: c.Field() + " differs"}
		}
		return FieldChange{Field: c.Field(), Message: c.String()}
	})
	if !same && !slices.ContainsFunc(changes, func(c specdiff.Change) bool { return c.Under(template) }) {
		fields = append(fields, FieldChange{Field: template, Message: template + " differs in a field that is not shown, such as a variable or an annotation"})
	}
	return fields
}

// shownFields has each container under a name of its own, as containers[web], so that a change names its field.
func shownFields(o client.Object, withTemplate bool) map[string]any {
	spec := workloads.Spec(o)
	content := map[string]any{"spec": lo.PickByKeys(spec, shownOfSpec)}
	set := func(value any, field string) {
		lo.Must0(unstructured.SetNestedField(content, value, strings.Split(field, ".")...)) // Each step is a map of our own.
	}
	if job, found, _ := unstructured.NestedMap(spec, "jobTemplate", "spec"); found {
		set(lo.PickByKeys(job, shownOfSpec), "spec.jobTemplate.spec")
	}
	if !withTemplate {
		return content
	}
	template := workloads.Template(o)
	pod := lo.PickByKeys(contentOf(&template.Spec), shownOfPod)
	for list, containers := range map[string][]corev1.Container{"containers": template.Spec.Containers, "initContainers": template.Spec.InitContainers} {
		for _, c := range containers {
			fields := map[string]any{"image": c.Image}
			if resources := contentOf(&c.Resources); len(resources) > 0 {
				fields["resources"] = resources
			}
			pod[list+"["+c.Name+"]"] = fields
		}
	}
	metadata := corev1.PodTemplateSpec{Labels: template.Labels,
		Annotations: lo.PickBy(template.Annotations, func(key, _ string) bool { return strings.HasPrefix(key, "karpenter.sh/") })}.ObjectMeta
	set(map[string]any{"spec": pod, "metadata": contentOf(&metadata)}, workloads.TemplateField(o))
	return content
}

// contentOf takes a pointer to one of Kubernetes' own types, which always convert.
func contentOf(value any) map[string]any {
	return lo.Must(runtime.DefaultUnstructuredConverter.ToUnstructured(value))
}
