package pod

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// limitRangerAnnotation is where the API server notes the defaults that it gave a pod, as in
// "LimitRanger plugin set: cpu, memory request for container a; cpu limit for container a".
const limitRangerAnnotation = "kubernetes.io/limit-ranger"

var defaultedRequests = regexp.MustCompile(`[:;] ([^:;]+) request for `)

// containerLimits returns the rules for containers in a namespace, by the name of their LimitRange.
func (e *Explainer) containerLimits(ctx context.Context, namespace string) (items []lo.Entry[string, corev1.LimitRangeItem]) {
	if e.cluster.LimitRanges == nil {
		return nil
	}
	for _, limitRange := range e.cluster.LimitRanges(ctx, namespace) {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				items = append(items, lo.Entry[string, corev1.LimitRangeItem]{Key: limitRange.Name, Value: item})
			}
		}
	}
	return items
}

// applyDefaults gives a pod that was made from a template the requests that the API server would.
func (e *Explainer) applyDefaults(ctx context.Context, pod *corev1.Pod) {
	for _, item := range e.containerLimits(ctx, pod.Namespace) {
		for _, container := range containersOf(pod) {
			for name, request := range lo.OmitByKeys(item.Value.DefaultRequest, lo.Keys(container.Resources.Requests)) {
				container.Resources.Requests[name] = request
				metav1.SetMetaDataAnnotation(&pod.ObjectMeta, limitRangerAnnotation,
					fmt.Sprintf("%s; %s request for container %s", pod.Annotations[limitRangerAnnotation], name, container.Name))
			}
		}
	}
}

// defaultOf returns nil unless a LimitRange gave the pod some of its request.
func (e *Explainer) defaultOf(ctx context.Context, pod *corev1.Pod, name corev1.ResourceName) *defaultFact {
	if !slices.ContainsFunc(defaultedRequests.FindAllStringSubmatch(pod.Annotations[limitRangerAnnotation], -1), func(match []string) bool {
		return slices.Contains(strings.Split(match[1], ", "), string(name))
	}) {
		return nil
	}
	item, _ := lo.Find(e.containerLimits(ctx, pod.Namespace), func(item lo.Entry[string, corev1.LimitRangeItem]) bool {
		return lo.HasKey(item.Value.DefaultRequest, name)
	})
	return &defaultFact{diagnose.Object{Kind: "LimitRange", Namespace: pod.Namespace, Name: item.Key}, name}
}

// origins is empty if the LimitRange is not known by name.
func (f *defaultFact) origins() []origin {
	if f == nil || f.limitRange.Name == "" {
		return nil
	}
	return []origin{{f.limitRange, "spec.limits[*].defaultRequest." + string(f.resource), f}}
}

// withinLimitRanges reports whether the API server would admit a pod's requests, as far as that can be known.
func (e *Explainer) withinLimitRanges(ctx context.Context, pod *corev1.Pod) bool {
	for _, item := range e.containerLimits(ctx, pod.Namespace) {
		for _, container := range containersOf(pod) {
			for name, request := range container.Resources.Requests {
				limit, ratio := container.Resources.Limits[name], item.Value.MaxLimitRequestRatio[name]
				if request.Cmp(item.Value.Min[name]) < 0 ||
					(!ratio.IsZero() && limit.AsApproximateFloat64() > ratio.AsApproximateFloat64()*request.AsApproximateFloat64()) {
					return false
				}
			}
		}
	}
	return true
}

// A defaultFact is a request that a LimitRange set. Only the plugin can know its name.
type defaultFact struct {
	limitRange diagnose.Object
	resource   corev1.ResourceName
}

func (f *defaultFact) phrase() string {
	if f.limitRange.Name == "" {
		return "the default of a LimitRange in " + f.limitRange.Namespace
	}
	return fmt.Sprintf("the default of LimitRange %s/%s", f.limitRange.Namespace, f.limitRange.Name)
}

func (f *defaultFact) statement(zoneMap) string {
	return fmt.Sprintf("the %s request is %s", f.resource, f.phrase())
}
