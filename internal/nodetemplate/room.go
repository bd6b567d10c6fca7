package nodetemplate

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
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
		pod, requests, doubt := d.expected(s, pods)
		if !taken.admit(pod, requests, &harm) {
			return &harm
		}
		if doubt = cmp.Or(doubt, taken.doubt); doubt != nil {
			harm.Kind, harm.DaemonSet, harm.Pod = doubt.Kind, doubt.DaemonSet, doubt.Pod
			return &harm
		}
	}
	return nil
}

// preemptible is false only at the highest priority that there is.
func preemptible(pod *corev1.Pod) bool {
	return pod.Spec.PriorityClassName != "system-node-critical"
}

// canPreempt takes a pod that has been admitted. The victim may be a template, whose class has no value yet.
func canPreempt(pod, victim *corev1.Pod) bool {
	if lo.FromPtr(pod.Spec.PreemptionPolicy) == corev1.PreemptNever {
		return false
	}
	if victim.Spec.Priority == nil && victim.Spec.PriorityClassName != "" {
		return preemptible(victim)
	}
	return lo.FromPtr(pod.Spec.Priority) > lo.FromPtr(victim.Spec.Priority)
}

// requestsOf counts init containers, sidecars, overhead and a resize in progress, as kube-scheduler does.
func requestsOf(pod *corev1.Pod) corev1.ResourceList {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)
	return requests
}

// expected returns the DaemonSet's next pod, and its requests. The doubt is set if it may be larger, at the cost of one of pods.
func (d daemon) expected(s Subject, pods []*corev1.Pod) (pod *corev1.Pod, requests corev1.ResourceList, doubt *Harm) {
	// A limit is also the request where there is none. Karpenter's helper writes that into its argument.
	pod = daemonsetutils.PodForDaemonSet(d.set.DeepCopy())
	pod.Labels = d.next.Labels
	requests = lo.Assign(lo.FromPtr(pod.Spec.Resources).Limits, requestsOf(pod))
	elsewhere, doubt := d.sample(s, pods)
	if elsewhere == nil {
		return pod, requests, doubt
	}
	// For their ports.
	pod.Spec.Containers = append(pod.Spec.Containers, elsewhere.Spec.Containers...)
	pod.Spec.InitContainers = append(pod.Spec.InitContainers, elsewhere.Spec.InitContainers...)
	return pod, resources.MaxResources(requests, requestsOf(elsewhere)), doubt
}

// sample returns a pod on another node, if there is one, which shows what admission adds to the template. A LimitRange,
// a RuntimeClass or a webhook can change at any time, and we may read none of them. Nor do requests in the template bind
// a webhook. So where a larger pod could preempt, only a fresh one is proof. Anywhere else it is safe to find out, and
// the pod that results then sizes the other nodes.
func (d daemon) sample(s Subject, pods []*corev1.Pod) (sample *corev1.Pod, doubt *Harm) {
	if s.DaemonPod != nil {
		sample = s.DaemonPod(d.set)
	}
	if sample == nil {
		if slices.ContainsFunc(pods, preemptible) {
			doubt = &Harm{Kind: SizeUnknown, DaemonSet: client.ObjectKeyFromObject(d.set)}
		}
		return nil, doubt
	}
	victim, atRisk := lo.Find(pods, func(pod *corev1.Pod) bool { return canPreempt(sample, pod) })
	if !atRisk {
		return sample, nil
	}
	if s.FreshDaemonPod != nil {
		if fresh := s.FreshDaemonPod(d.set); fresh != nil {
			return fresh, nil
		}
	}
	return sample, &Harm{Kind: SizeOutdated, DaemonSet: client.ObjectKeyFromObject(d.set), Pod: client.ObjectKeyFromObject(victim)}
}

// room is a node and the pods that have a place on it. It has no taints: those are judged apart.
type room struct {
	podspec.Host
	// requests are those of each of Pods.
	requests []corev1.ResourceList
	// doubt names a DaemonSet among them whose pod may be larger than the place that it has.
	doubt *Harm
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
		if pod, requests, doubt := d.expected(s, pods); r.admit(pod, requests, &Harm{}) && doubt != nil {
			r.doubt = doubt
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
