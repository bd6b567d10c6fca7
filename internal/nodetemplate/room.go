package nodetemplate

import (
	"cmp"
	"maps"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	daemonsetutils "sigs.k8s.io/karpenter/pkg/utils/daemonset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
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
		newcomer, sized := d.footprint(s)
		if !taken.admit(newcomer, &harm) {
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

// footprint is what one pod takes from a node.
type footprint struct {
	pod      *corev1.Pod
	requests corev1.ResourceList
	ports    []scheduling.HostPort
}

// footprintOf counts init containers, sidecars, overhead and a resize in progress, as kube-scheduler does.
func footprintOf(pod *corev1.Pod) footprint {
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true})
	requests[corev1.ResourcePods] = *resource.NewQuantity(1, resource.DecimalSI)

	sidecars := lo.Filter(pod.Spec.InitContainers, func(c corev1.Container, _ int) bool {
		return lo.FromPtr(c.RestartPolicy) == corev1.ContainerRestartPolicyAlways
	})
	// The API server fills in these defaults for a pod, but not for a DaemonSet's template.
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, sidecars) {
		for _, port := range container.Ports {
			port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			port.HostPort = lo.Ternary(pod.Spec.HostNetwork, port.ContainerPort, port.HostPort)
			ports = append(ports, port)
		}
	}
	return footprint{pod, requests, scheduling.GetHostPorts(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: ports}}}})}
}

// footprint is that of the DaemonSet's next pod. Admission can make a pod larger than its template, by a LimitRange, a
// webhook or a RuntimeClass, and a pod on another node shows by how much. Without one, the template is only a least size.
func (d daemon) footprint(s Subject) (f footprint, sized bool) {
	// A limit is also the request where there is none. Karpenter's helper writes that into its argument.
	pod := daemonsetutils.PodForDaemonSet(d.set.DeepCopy())
	pod.Labels = d.next.Labels
	f = footprintOf(pod)
	whole := lo.FromPtr(pod.Spec.Resources)
	for name, limit := range whole.Limits {
		if !lo.HasKey(f.requests, name) {
			f.requests[name] = limit
		}
	}
	if s.DaemonPod != nil {
		if elsewhere := s.DaemonPod(d.set); elsewhere != nil {
			admitted := footprintOf(elsewhere)
			return footprint{pod, resources.MaxResources(f.requests, admitted.requests), append(f.ports, admitted.ports...)}, true
		}
	}
	return f, false
}

// room is a node and the pods that have a place on it.
type room struct {
	node    *corev1.Node
	tenants []footprint
	// unsized is a DaemonSet among them whose pod may be larger than the place that it has.
	unsized *appsv1.DaemonSet
}

// occupy also keeps a place for each DaemonSet's pod that is due, unless it does not fit as things are.
func occupy(s Subject, daemons []daemon, pods []*corev1.Pod, node *corev1.Node) *room {
	r := &room{node: node, tenants: lo.Map(pods, func(pod *corev1.Pod, _ int) footprint { return footprintOf(pod) })}
	for _, d := range daemons {
		if !d.due {
			continue
		}
		if f, sized := d.footprint(s); r.admit(f, &Harm{}) && !sized {
			r.unsized = d.set
		}
	}
	return r
}

// admit gives the newcomer a place, or writes into harm why there is none.
func (r *room) admit(newcomer footprint, harm *Harm) bool {
	for _, name := range slices.Sorted(maps.Keys(newcomer.requests)) {
		needed := newcomer.requests[name]
		if free, largest := r.free(name); !needed.IsZero() && needed.Cmp(free) > 0 {
			harm.Kind, harm.Resource, harm.Needed, harm.Free, harm.Pod = NoRoom, name, needed, free, largest
			return false
		}
	}
	for _, tenant := range r.tenants {
		if port, clash := lo.Find(newcomer.ports, func(port scheduling.HostPort) bool { return slices.ContainsFunc(tenant.ports, port.Matches) }); clash {
			harm.Kind, harm.Port, harm.Pod = PortTaken, port.Port, client.ObjectKeyFromObject(tenant.pod)
			return false
		}
		if repels(newcomer.pod, tenant.pod, r.node) || repels(tenant.pod, newcomer.pod, r.node) {
			harm.Kind, harm.Pod = AntiAffinity, client.ObjectKeyFromObject(tenant.pod)
			return false
		}
	}
	r.tenants = append(r.tenants, newcomer)
	return true
}

// free returns what is left of a resource, and the pod that takes the most of it.
func (r *room) free(name corev1.ResourceName) (free resource.Quantity, largest client.ObjectKey) {
	free = r.node.Status.Allocatable[name].DeepCopy()
	var most resource.Quantity
	for _, tenant := range r.tenants {
		used := tenant.requests[name]
		if free.Sub(used); used.Cmp(most) > 0 {
			most, largest = used, client.ObjectKeyFromObject(tenant.pod)
		}
	}
	return free, largest
}

// repels tells whether a pod's required anti-affinity rules out sharing the node with another pod.
// A Subject holds no namespaces, so a namespace selector is taken to match.
func repels(pod, other *corev1.Pod, node *corev1.Node) bool {
	terms := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		namespaces := lo.CoalesceSliceOrEmpty(term.Namespaces, []string{pod.Namespace})
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && selector.Matches(labels.Set(other.Labels)) && lo.HasKey(node.Labels, term.TopologyKey) &&
			(term.NamespaceSelector != nil || slices.Contains(namespaces, other.Namespace))
	})
}
