package nodetemplate

import (
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	daemonsetutils "sigs.k8s.io/karpenter/pkg/utils/daemonset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// crowding finds a DaemonSet that the change attracts, and whose pod does not fit beside the node's other pods.
func crowding(s Subject, daemons []daemon, pods []*corev1.Pod, c change) *Harm {
	var taken *room
	for _, d := range daemons {
		harm, attracted := d.attraction(s, c)
		if !attracted {
			continue
		}
		if taken == nil {
			taken = occupy(s, daemons, pods, c.after)
		}
		pod, requests, sized := d.expected(s)
		if !taken.admit(pod, requests, &harm) {
			return &harm
		}
		if !sized {
			taken.unsized = d.set
		}
		// Where nothing can be preempted, it is safe to find out. The pod that results then sizes the other nodes.
		if taken.unsized != nil && slices.ContainsFunc(pods, preemptible) {
			harm.Kind, harm.DaemonSet = SizeUnknown, client.ObjectKeyFromObject(taken.unsized)
			return &harm
		}
	}
	return nil
}

// preemptible is false only at the highest priority that there is.
func preemptible(pod *corev1.Pod) bool {
	return pod.Spec.PriorityClassName != "system-node-critical"
}

// requestsOf counts init containers, sidecars, overhead and a resize in progress, as kube-scheduler does.
func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

// expected returns the DaemonSet's next pod, and its requests. Admission can make a pod larger than its template, by a
// LimitRange, a webhook or a RuntimeClass, and a pod on another node shows by how much. Without one, it is not sized.
func (d daemon) expected(s Subject) (pod *corev1.Pod, requests corev1.ResourceList, sized bool) {
	// A limit is also the request where there is none. Karpenter's helper writes that into its argument.
	pod = daemonsetutils.PodForDaemonSet(d.set.DeepCopy())
	pod.Labels = d.next.Labels
	requests = lo.Assign(lo.FromPtr(pod.Spec.Resources).Limits, requestsOf(pod))
	if s.DaemonPod == nil {
		return pod, requests, false
	}
	elsewhere := s.DaemonPod(d.set)
	if elsewhere == nil {
		return pod, requests, false
	}
	// For their ports.
	pod.Spec.Containers = append(pod.Spec.Containers, elsewhere.Spec.Containers...)
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, elsewhere.Spec.InitContainers...)
	return pod, resources.MaxResources(requests, requestsOf(elsewhere)), true
}

// room is a node and the pods that have a place on it. It has no taints: those are judged apart.
type room struct {
	podspec.Host
	// requests are those of each of Pods.
	requests []corev1.ResourceList
	// unsized is a DaemonSet among them whose pod may be larger than the place that it has.
	unsized *appsv1.DaemonSet
}

func newRoom(node *corev1.Node, pods []*corev1.Pod) *room {
	r := &room{Node: &corev1.Node{ObjectMeta: node.ObjectMeta}, Free: lo.Assign(node.Status.Allocatable.DeepCopy())}
	for _, pod := range pods {
		r.add(pod, requestsOf(pod))
	}
	return r
}

func (r *room) add(pod *corev1.Pod, requests corev1.ResourceList) {
	r.Pods, r.requests = append(r.Pods, pod), append(r.requests, requests)
	resources.SubtractFrom(r.Free, requests)
}

// occupy also keeps a place for each DaemonSet's pod that is due, unless it does not fit as things are.
func occupy(s Subject, daemons []daemon, pods []*corev1.Pod, node *corev1.Node) *room {
	r := newRoom(node, pods)
	for _, d := range daemons {
		if !d.due {
			continue
		}
		if pod, requests, sized := d.expected(s); r.admit(pod, requests, &Harm{}) && !sized {
			r.unsized = d.set
		}
	}
	return r
}

// admit gives the pod a place if it surely has one, and otherwise writes into harm why not.
func (r *room) admit(pod *corev1.Pod, requests corev1.ResourceList, harm *Harm) bool {
	switch fit := podspec.NeedsOf(pod, requests).Fit(r.Host); {
	case fit.Answer == podspec.Yes:
		r.add(pod, requests)
		return true
	case fit.Other == nil:
		harm.Kind, harm.Resource, harm.Needed, harm.Free, harm.Pod = NoRoom, fit.Resource, requests[fit.Resource], r.Free[fit.Resource], r.largest(fit.Resource)
	case fit.Filter == podspec.Ports:
		harm.Kind, harm.Port, harm.Pod = PortTaken, fit.Port, client.ObjectKeyFromObject(fit.Other)
	default:
		harm.Kind, harm.Pod = AntiAffinity, client.ObjectKeyFromObject(fit.Other)
	}
	return false
}

// largest returns the pod that takes the most of a resource.
func (r *room) largest(name corev1.ResourceName) (largest client.ObjectKey) {
	var most resource.Quantity
	for i, requests := range r.requests {
		if used := requests[name]; used.Cmp(most) > 0 {
			most, largest = used, client.ObjectKeyFromObject(r.Pods[i])
		}
	}
	return largest
}
