// Package fetch reads from a cluster what package nodetemplate decides on. Its reader needs Karpenter's index of pods
// by node, which a controller's cache and a snapshot have.
package fetch

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// Subject fetches a claim's pool and node. They are the cache's own objects, and must not be changed.
// For a claim without a pool, the error is NotFound.
func Subject(ctx context.Context, reader client.Reader, claim *karpv1.NodeClaim) (nodetemplate.Subject, error) {
	subject := nodetemplate.Subject{Pool: &karpv1.NodePool{}, Claim: claim}
	if err := reader.Get(ctx, client.ObjectKey{Name: claim.Labels[karpv1.NodePoolLabelKey]}, subject.Pool, client.UnsafeDisableDeepCopy); err != nil {
		return subject, fmt.Errorf("getting the NodePool: %w", err)
	}
	if claim.Status.NodeName == "" {
		return subject, nil
	}
	node := &corev1.Node{}
	if err := reader.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, node, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
		return subject, fmt.Errorf("getting the Node: %w", err)
	}
	// Node names come from IP addresses, which are reused.
	if node.Name != "" && node.Spec.ProviderID == claim.Status.ProviderID {
		subject.Node = node
	}
	return subject, nil
}

// Assess is [nodetemplate.Assess], with pods fetched if they matter. The controller, the drift shield and the CLI share it.
func Assess(ctx context.Context, reader client.Reader, subject nodetemplate.Subject) (nodetemplate.Plan, error) {
	if plan := nodetemplate.Assess(subject); plan.Action != nodetemplate.Edit {
		return plan, nil
	}
	subject, err := WithPods(ctx, reader, subject)
	if err == nil && subject.Node == nil {
		subject.Arrivals, err = Arrivals(ctx, reader)
	}
	if err != nil {
		return nodetemplate.Plan{}, err
	}
	return nodetemplate.Assess(subject), nil
}

// WithPods adds the DaemonSets, and the node's pods with their volumes, which matter only when the Node is about to be changed.
func WithPods(ctx context.Context, reader client.Reader, subject nodetemplate.Subject) (nodetemplate.Subject, error) {
	if subject.Node == nil {
		return subject, nil
	}
	var sets appsv1.DaemonSetList
	if err := reader.List(ctx, &sets, client.UnsafeDisableDeepCopy); err != nil {
		return subject, fmt.Errorf("listing DaemonSets: %w", err)
	}
	pods, err := podsOn(ctx, reader, subject.Node.Name)
	if err != nil {
		return subject, err
	}
	subject.DaemonSets, subject.Pods, subject.Volumes = sets.Items, pods, map[client.ObjectKey][]*corev1.PersistentVolume{}
	for i := range pods {
		if subject.Volumes[client.ObjectKeyFromObject(&pods[i])], err = volumesOf(ctx, reader, &pods[i]); err != nil {
			return subject, err
		}
	}
	subject.DaemonPod = func(set *appsv1.DaemonSet) *corev1.Pod {
		return lo.FirstOrEmpty(daemonPods(ctx, reader, set, client.Limit(1)))
	}
	subject.FreshDaemonPod = func(set *appsv1.DaemonSet) *corev1.Pod { return freshDaemonPod(ctx, reader, set, subject.Pool) }
	return subject, nil
}

// freshFor is how long a pod is taken to show what admission does. Each node that is edited brings a newer one.
const freshFor = 5 * time.Minute

// freshDaemonPod returns the newest pod on a node that has the pool's present template, unless that is old. A DaemonSet
// that an edit attracts can have come to such a node only after the edit, so a plan and the controller start out alike.
func freshDaemonPod(ctx context.Context, reader client.Reader, set *appsv1.DaemonSet, pool *karpv1.NodePool) *corev1.Pod {
	young := lo.Filter(daemonPods(ctx, reader, set), func(pod *corev1.Pod, _ int) bool { return time.Since(pod.CreationTimestamp.Time) < freshFor })
	slices.SortFunc(young, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	hash := pool.Hash()
	pod, _ := lo.Find(young, func(pod *corev1.Pod) bool {
		node := &corev1.Node{}
		return reader.Get(ctx, client.ObjectKey{Name: pod.Spec.NodeName}, node, client.UnsafeDisableDeepCopy) == nil &&
			node.Labels[karpv1.NodePoolLabelKey] == pool.Name && node.Annotations[karpv1.NodePoolHashAnnotationKey] == hash
	})
	return pod
}

// daemonPods returns those that the DaemonSet made from its present template.
func daemonPods(ctx context.Context, reader client.Reader, set *appsv1.DaemonSet, options ...client.ListOption) []*corev1.Pod {
	// The DaemonSet controller adds this label, whose only constant is in a deprecated API group.
	current := lo.Assign(set.Spec.Template.Labels, map[string]string{"pod-template-generation": set.Annotations[appsv1.DeprecatedTemplateGeneration]})
	var pods corev1.PodList
	if reader.List(ctx, &pods, append(options, client.InNamespace(set.Namespace), client.MatchingLabels(current), client.UnsafeDisableDeepCopy)...) != nil {
		// The same reader has just listed pods, and a cache that has them does not fail.
		return nil
	}
	return lo.Filter(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) bool { return metav1.IsControlledBy(pod, set) })
}
