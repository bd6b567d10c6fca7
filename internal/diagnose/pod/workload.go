package pod

import (
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// workloadOf returns what a user edits to change a pod, or nil for a pod with no owner.
func workloadOf(pod *corev1.Pod) *diagnose.Object {
	if metav1.GetControllerOfNoCopy(pod) == nil {
		return nil
	}
	return new(diagnose.Object(podspec.Workload(pod)))
}

// inWorkload says where advice about the pod is to be followed.
func (q *inquiry) inWorkload(advice string) string {
	if w := workloadOf(q.pod); w != nil {
		// A Job's template cannot be edited.
		return fmt.Sprintf("In %s%s %s, %s", lo.Ternary(w.Kind == "Job", "a new copy of ", ""), w.Kind, w.Name, lowerFirst(advice))
	}
	return advice
}

// A share is one container's part in a pod's request.
type share struct {
	role   role
	name   string
	index  int
	amount resource.Quantity
}

// A role is what asks for a share. Its value is its name in a sentence.
type role string

const (
	roleContainer role = "container"
	roleSidecar   role = "sidecar"
	roleInit      role = "init container"
	rolePod       role = "the pod's spec.resources"
	roleOverhead  role = "the RuntimeClass's overhead"
)

// sharesOf returns what adds up to a pod's request: the containers that run together, or else the init container that
// needs more than they do, with the sidecars that start before it.
func sharesOf(pod *corev1.Pod, name corev1.ResourceName) []share {
	var running, starting []share
	for i, c := range pod.Spec.InitContainers {
		s := share{roleInit, c.Name, i, c.Resources.Requests[name]}
		if lo.FromPtr(c.RestartPolicy) == corev1.ContainerRestartPolicyAlways {
			s.role = roleSidecar
			running = append(running, s)
		} else if together := append(slices.Clone(running), s); resources.Cmp(sum(together), sum(starting)) > 0 {
			starting = together
		}
	}
	for i, c := range pod.Spec.Containers {
		running = append(running, share{roleContainer, c.Name, i, c.Resources.Requests[name]})
	}
	shares := lo.Ternary(resources.Cmp(sum(starting), sum(running)) > 0, starting, running)
	if whole, ok := lo.FromPtr(pod.Spec.Resources).Requests[name]; ok {
		shares = []share{{role: rolePod, amount: whole}}
	}
	shares = append(shares, share{role: roleOverhead, amount: pod.Spec.Overhead[name]})
	return lo.Reject(shares, func(s share, _ int) bool { return s.amount.IsZero() })
}

func sum(shares []share) (total resource.Quantity) {
	for _, s := range shares {
		total.Add(s.amount)
	}
	return total
}

func (s share) field(name corev1.ResourceName) string {
	switch s.role {
	case roleContainer:
		return "spec.containers[*].resources.requests." + string(name)
	case rolePod:
		return "spec.resources.requests." + string(name)
	case roleOverhead:
		return "spec.overhead." + string(name)
	}
	return fmt.Sprintf("spec.initContainers[%d].resources.requests.%s", s.index, name)
}

// resourcesOf returns every place in which a pod can request something.
func resourcesOf(pod *corev1.Pod) []*corev1.ResourceRequirements {
	all := lo.Map(containersOf(pod), func(c *corev1.Container, _ int) *corev1.ResourceRequirements { return &c.Resources })
	return append(all, lo.Compact([]*corev1.ResourceRequirements{pod.Spec.Resources})...)
}

func containersOf(pod *corev1.Pod) []*corev1.Container {
	return slices.Concat(lo.ToSlicePtr(pod.Spec.InitContainers), lo.ToSlicePtr(pod.Spec.Containers))
}

func (s share) subject() string { return strings.TrimSpace(string(s.role) + " " + s.name) }

// lowerRequest brings the pod's total down to most. Each container that counts gives up the same part of its
// request, unless that is for a device.
func lowerRequest(pod *corev1.Pod, name corev1.ResourceName, most resource.Quantity) {
	most = minus(most, pod.Spec.Overhead[name])
	all := resourcesOf(pod)
	// Once the largest init container is lowered, the next may be too large.
	for range all {
		shares := lo.Reject(sharesOf(pod, name), func(s share, _ int) bool { return s.role == roleOverhead })
		total := sum(shares)
		if total.Cmp(most) <= 0 {
			return
		}
		left := most.Value()
		for i, s := range shares {
			at := map[role]int{roleContainer: len(pod.Spec.InitContainers) + s.index, rolePod: len(all) - 1}
			lowered := most
			if isDevice(name) {
				// Each later container keeps one, for as long as there are enough.
				pieces := min(s.amount.Value(), left, max(left-int64(len(shares)-1-i), 1))
				lowered, left = *resource.NewQuantity(pieces, resource.DecimalSI), left-pieces
			} else if len(shares) > 1 {
				lowered = scaled(name, s.amount, most.AsApproximateFloat64()/total.AsApproximateFloat64())
			}
			setRequest(all[lo.ValueOr(at, s.role, s.index)], name, lowered)
		}
	}
}

// scaled rounds down to a unit that people write.
func scaled(name corev1.ResourceName, q resource.Quantity, factor float64) resource.Quantity {
	switch value := q.AsApproximateFloat64() * factor; {
	case name == corev1.ResourceCPU:
		return *resource.NewMilliQuantity(int64(value*1000), resource.DecimalSI)
	case inBytes(name):
		return *resource.NewQuantity(int64(value/mebibyte)*mebibyte, resource.BinarySI)
	default:
		return *resource.NewQuantity(int64(value), resource.DecimalSI)
	}
}

func setRequest(r *corev1.ResourceRequirements, name corev1.ResourceName, request resource.Quantity) {
	if request.Sign() <= 0 {
		delete(r.Requests, name)
		delete(r.Limits, name)
		return
	}
	// An extended resource's limit must equal its request.
	if resources.Cmp(r.Limits[name], r.Requests[name]) == 0 {
		r.Limits[name] = request
	}
	r.Requests[name] = request
}
