package whypod

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// This file tells a node group that has been scaled to zero from one that nothing will grow.

const (
	// autoscalerName is the source of Cluster Autoscaler's events, and part of its pods' usual names.
	autoscalerName = "cluster-autoscaler"
	// autoscalerPatience is many times its default interval between scans, and longer than it takes to restart.
	autoscalerPatience = 5 * time.Minute
)

// awaitsAbsentGroup reports whether pods have long waited for a group with no node, with no autoscaler in sight.
func (v *investigation) awaitsAbsentGroup(ctx context.Context, pods []*corev1.Pod) bool {
	if v.history == nil || v.waited(pods[0]) < autoscalerPatience || v.explainer.AbsentGroup(pods[0]) == "" {
		return false
	}
	for _, pod := range pods {
		if slices.ContainsFunc(v.history[pod.UID], func(e corev1.Event) bool { return e.Source.Component == autoscalerName }) {
			return false
		}
	}
	var all corev1.PodList
	err := v.List(ctx, &all)
	v.note("whether Cluster Autoscaler runs", err)
	return err == nil && !slices.ContainsFunc(all.Items, func(pod corev1.Pod) bool { return strings.Contains(pod.Name, autoscalerName) })
}

func (v *investigation) explainAbsentGroup(pod *corev1.Pod, e podcause.Explanation) podcause.Explanation {
	stuck := podcause.Explanation{Cause: podcause.CauseSelector, Provider: e.Provider, Workload: e.Workload, Summary: fmt.Sprintf(
		"The pod selects %s, which no node or NodePool has. Nothing shows that Cluster Autoscaler is there to grow that node group.", v.explainer.AbsentGroup(pod))}
	if v.Brief == 0 {
		stuck.Fixes = []diagnose.Fix{
			{Text: "If the group is gone, select by " + karpv1.NodePoolLabelKey + " instead, or add the group's label to a NodePool's spec.template.metadata.labels, which drifts that pool's nodes."},
			{Text: "If the group has been scaled to zero, add a node to it, or run Cluster Autoscaler."},
		}
	}
	return stuck
}
