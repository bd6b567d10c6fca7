package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/snapshot"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/pkg/explain"
)

// targetPods returns the named pod, or else the pending pods of a workload or of the namespace.
func targetPods(ctx context.Context, reader, everything client.Reader, namespace, target string) ([]*corev1.Pod, error) {
	kind, name, qualified := strings.Cut(target, "/")
	if !qualified {
		kind, name = "pod", target
	}
	key := client.ObjectKey{Namespace: namespace, Name: name}
	selector := labels.Everything()
	switch kind = strings.ToLower(kind); {
	case target == "":
	case name == "":
		return nil, fmt.Errorf("%s has no name after the slash", text.Quote(target))
	case slices.Contains([]string{"po", "pod", "pods"}, kind):
		var pod corev1.Pod
		if err := reader.Get(ctx, key, &pod); err != nil {
			return nil, fmt.Errorf("in namespace %s: %w", namespace, err)
		}
		return []*corev1.Pod{&pod}, nil
	default:
		var err error
		if selector, err = workloadSelector(ctx, reader, kind, key); err != nil {
			return nil, err
		}
	}
	var list corev1.PodList
	if err := everything.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabelsSelector{Selector: selector}, client.MatchingFields{"spec.nodeName": ""}); err != nil {
		return nil, snapshot.ListError("pods", err)
	}
	pods := lo.Reject(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod, _ int) bool { return podutils.IsTerminal(pod) || podutils.IsTerminating(pod) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

func workloadSelector(ctx context.Context, reader client.Reader, kind string, key client.ObjectKey) (labels.Selector, error) {
	var (
		workload client.Object
		selector **metav1.LabelSelector
	)
	// kubectl prints kinds with their group, as in deployment.apps.
	switch short, _, _ := strings.Cut(kind, "."); short {
	case "deploy", "deployment", "deployments":
		w := &appsv1.Deployment{}
		workload, selector = w, &w.Spec.Selector
	case "sts", "statefulset", "statefulsets":
		w := &appsv1.StatefulSet{}
		workload, selector = w, &w.Spec.Selector
	case "rs", "replicaset", "replicasets":
		w := &appsv1.ReplicaSet{}
		workload, selector = w, &w.Spec.Selector
	case "job", "jobs":
		w := &batchv1.Job{}
		workload, selector = w, &w.Spec.Selector
	default:
		return nil, fmt.Errorf("cannot explain a %s: give a pod, deployment, statefulset, replicaset or job", text.Quote(kind))
	}
	if err := reader.Get(ctx, key, workload); err != nil {
		return nil, fmt.Errorf("in namespace %s: %w", key.Namespace, err)
	}
	return metav1.LabelSelectorAsSelector(*selector)
}

func (a *app) completePendingPods(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	reader, err := a.cluster()
	namespace, namespaceErr := a.namespace()
	if len(args) > 0 || err != nil || namespaceErr != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	// What cannot be listed is not offered.
	if kind, _, qualified := strings.Cut(typed, "/"); qualified && strings.HasPrefix(kind, "deploy") {
		var list appsv1.DeploymentList
		_ = reader.List(cmd.Context(), &list, client.InNamespace(namespace))
		return lo.Map(list.Items, func(d appsv1.Deployment, _ int) string { return kind + "/" + d.Name }), cobra.ShellCompDirectiveNoFileComp
	}
	pods, _ := targetPods(cmd.Context(), reader, reader, namespace, "")
	return lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Name }), cobra.ShellCompDirectiveNoFileComp
}

// podHistory has each pod's events, oldest first.
type podHistory map[types.UID][]corev1.Event

func readHistory(ctx context.Context, reader client.Reader, namespace string, pods []*corev1.Pod) (podHistory, error) {
	selector := client.MatchingFields{"involvedObject.kind": "Pod"}
	if len(pods) == 1 {
		selector = client.MatchingFields{"involvedObject.name": pods[0].Name}
	}
	var list corev1.EventList
	if err := reader.List(ctx, &list, client.InNamespace(namespace), selector); err != nil {
		return nil, err
	}
	// Times are in whole seconds, and a refusal comes just after its nomination.
	rank := func(e corev1.Event) int { return lo.Ternary(e.Reason == events.Nominated, 0, 1) }
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), rank(a)-rank(b))
	})
	return lo.GroupBy(list.Items, func(e corev1.Event) types.UID { return e.InvolvedObject.UID }), nil
}

// failure is Karpenter's last word on a pod, unless that was to nominate it for a node.
func (h podHistory) failure(pod *corev1.Pod) string {
	last, _, found := lo.FindLastIndexOf(h[pod.UID], func(e corev1.Event) bool {
		return e.Source.Component == "karpenter" && slices.Contains([]string{events.FailedScheduling, events.InsufficientCapacityError, events.Nominated}, e.Reason)
	})
	if !found || last.Reason == events.Nominated {
		return ""
	}
	return fmt.Sprintf("(%s) %s", ago(last.LastTimestamp.Time), strings.TrimPrefix(last.Message, "Failed to schedule pod, "))
}

// explanation is the newest that the controller gave any of the pods, or nil.
func (h podHistory) explanation(pods []*corev1.Pod) *controllerWord {
	var newest *controllerWord
	for _, pod := range pods {
		for _, e := range h[pod.UID] {
			if e.Reason == explain.EventReason && (newest == nil || !e.LastTimestamp.Time.Before(newest.Time)) {
				newest = &controllerWord{e.Message, e.LastTimestamp.UTC()}
			}
		}
	}
	return newest
}

func ago(t time.Time) string { return duration.HumanDuration(time.Since(t)) + " ago" }
