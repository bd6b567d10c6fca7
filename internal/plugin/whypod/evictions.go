package whypod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumbline/plumbline/internal/plugin/history"
)

// evictions are those of the pod or the workload that was named.
func (v *investigation) evictions(ctx context.Context, s scope) []history.Eviction {
	if s.kind == "" {
		return nil
	}
	field, value := "involvedObject.kind", "Pod"
	if s.kind == "Pod" {
		field, value = "involvedObject.name", s.name
	}
	said, err := history.List(ctx, v.Direct, v.Namespace, field, value)
	v.note("whether pods were evicted", err)
	owns := history.PodsOf(s.kind, s.name)
	evicted := history.Evicted(lo.Filter(said, func(e corev1.Event, _ int) bool { return owns(e.InvolvedObject.Name) }),
		lo.SliceToMap(s.pods, func(pod *corev1.Pod) (types.UID, string) { return pod.UID, pod.Spec.NodeName }))
	if s.kind == "Pod" && len(evicted) == 0 {
		return nil
	}
	// Removals are events of pools. Only an eviction with no reason of its own needs the many events of nodes.
	kinds := []string{"NodePool"}
	unexplained := slices.ContainsFunc(evicted, func(e history.Eviction) bool { return e.Reason == "" })
	if unexplained {
		kinds = append(kinds, "Node")
	}
	var ofNodes []corev1.Event
	for _, kind := range kinds {
		found, err := history.List(ctx, v.Direct, corev1.NamespaceDefault, "involvedObject.kind", kind)
		if ofNodes = append(ofNodes, found...); unexplained {
			v.note("why their nodes were removed", err)
		}
	}
	past := cmp.Or(v.Logged, &history.History{})
	past.AddEvents(ofNodes)
	return past.Explain(evicted, fmt.Sprintf("%s %s/%s", s.kind, v.Namespace, s.name))
}

// markLeaving corrects the answer for a named pod that has a node only until its eviction is through.
func markLeaving(s scope, report *Report) {
	if s.kind != "Pod" || len(s.pods) == 0 || len(report.Groups) == 0 || len(report.Evictions) == 0 {
		return
	}
	if pod := s.pods[0]; pod.Spec.NodeName == report.Evictions[0].Node && pod.Spec.NodeName != "" && (pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed) {
		group := &report.Groups[0]
		group.Explanation.Summary = fmt.Sprintf("The pod was evicted from node %s.", pod.Spec.NodeName)
		group.Message = group.Explanation.Message()
	}
}
