package podspec

import (
	"cmp"
	"maps"
	"net"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// Answer has room for doubt. A caller that must not lose a pod takes Maybe for No, and one that only spares the
// scheduler some work takes it for Yes.
type Answer uint8

// The answers.
const (
	No Answer = iota
	Maybe
	Yes
)

// A Filter is a check that a node must pass to take a pod.
type Filter uint8

// The filters, in the order in which they are applied. The schedulers have more, such as volumes and spreads.
const (
	Room Filter = iota
	Taints
	Selector
	Ports
	// AntiAffinity is the pod's own, and OthersAntiAffinity that of a pod on the node.
	AntiAffinity
	OthersAntiAffinity
	// Passed follows the last filter.
	Passed
)

// Host is a node as a new pod finds it.
type Host struct {
	// Node has the labels, and only the taints that are to count.
	Node *corev1.Node
	// Free is what its pods do not request.
	Free corev1.ResourceList
	Pods []*corev1.Pod
}

// Needs is a pod, parsed once to be tried on many nodes.
type Needs struct {
	Pod *corev1.Pod
	// requests is in order of name, and has none that is zero.
	requests []lo.Entry[corev1.ResourceName, resource.Quantity]
	affinity nodeaffinity.RequiredNodeAffinity
	ports    []hostPort
}

// NeedsOf takes the pod's requests from the caller, because Karpenter and kube-scheduler count a resize differently.
func NeedsOf(pod *corev1.Pod, requests corev1.ResourceList) Needs {
	n := Needs{Pod: pod, affinity: nodeaffinity.GetRequiredNodeAffinity(pod), ports: hostPorts(pod)}
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if amount := requests[name]; !amount.IsZero() {
			n.requests = append(n.requests, lo.Entry[corev1.ResourceName, resource.Quantity]{Key: name, Value: amount})
		}
	}
	return n
}

// Fit is whether a pod may go on a node. Unless the answer is Yes, the other fields say what is in the way.
type Fit struct {
	Answer Answer
	Filter Filter
	// Resource is set for Room, Port for Ports, and Other for the filters from Ports on.
	Resource corev1.ResourceName
	Port     int32
	Other    *corev1.Pod
}

// Fit returns the first filter that surely fails or, if there is none, the first that may.
func (n Needs) Fit(host Host) Fit {
	if name := n.Lacks(host.Free); name != "" {
		return Fit{Filter: Room, Resource: name}
	}
	if !Tolerates(n.Pod, host.Node.Spec.Taints) {
		return Fit{Filter: Taints}
	}
	fit := Fit{Answer: Yes, Filter: Passed}
	weigh := func(found Fit) {
		if found.Answer < fit.Answer || found.Answer == fit.Answer && found.Filter < fit.Filter {
			fit = found
		}
	}
	switch matches, err := n.affinity.Match(host.Node); {
	case !matches && err == nil:
		return Fit{Filter: Selector}
	case !matches:
		// Karpenter reads some terms that Kubernetes cannot parse.
		weigh(Fit{Answer: Maybe, Filter: Selector})
	}
	for _, other := range host.Pods {
		if podutils.IsTerminal(other) {
			continue
		}
		if port, free := n.portsFree(other); free != Yes {
			weigh(Fit{Answer: free, Filter: Ports, Port: port, Other: other})
		}
		if shares := mayShare(host.Node, n.Pod, other); shares != Yes {
			weigh(Fit{Answer: shares, Filter: AntiAffinity, Other: other})
		}
		if shares := mayShare(host.Node, other, n.Pod); shares != Yes {
			weigh(Fit{Answer: shares, Filter: OthersAntiAffinity, Other: other})
		}
	}
	return fit
}

// Lacks returns the first resource of which too little is free for the pod, or "".
func (n Needs) Lacks(free corev1.ResourceList) corev1.ResourceName {
	for _, requested := range n.requests {
		if requested.Value.Cmp(free[requested.Key]) > 0 {
			return requested.Key
		}
	}
	return ""
}

// mayShare tells whether the pod's required anti-affinity lets it share the node with the other.
func mayShare(node *corev1.Node, pod, other *corev1.Pod) Answer {
	answer := Yes
	for _, term := range AntiAffinityTerms(pod) {
		matches := Matches(pod, term, other)
		switch {
		case matches == No, !lo.HasKey(node.Labels, term.TopologyKey):
		// kube-scheduler counts a pod that is shutting down, and Karpenter does not.
		case matches == Maybe, podutils.IsTerminating(other):
			answer = Maybe
		default:
			return No
		}
	}
	return answer
}

// A hostPort of a sidecar counts for kube-scheduler, and not for Karpenter.
type hostPort struct {
	scheduling.HostPort
	sidecar bool
}

func (n Needs) portsFree(other *corev1.Pod) (clash int32, free Answer) {
	if len(n.ports) == 0 {
		return 0, Yes
	}
	free = Yes
	for _, held := range hostPorts(other) {
		for _, wanted := range n.ports {
			switch {
			case !wanted.Matches(held.HostPort):
			case wanted.sidecar || held.sidecar:
				clash, free = wanted.Port, Maybe
			default:
				return wanted.Port, No
			}
		}
	}
	return clash, free
}

func hostPorts(pod *corev1.Pod) (all []hostPort) {
	add := func(container corev1.Container, sidecar bool) {
		for _, port := range container.Ports {
			// The API server fills in these defaults for a pod, but not for a template.
			port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP)
			if pod.Spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			if port.HostPort != 0 {
				all = append(all, hostPort{scheduling.HostPort{IP: net.ParseIP(cmp.Or(port.HostIP, "0.0.0.0")), Port: port.HostPort, Protocol: port.Protocol}, sidecar})
			}
		}
	}
	for _, container := range pod.Spec.Containers {
		add(container, false)
	}
	for _, container := range pod.Spec.InitContainers {
		if lo.FromPtr(container.RestartPolicy) == corev1.ContainerRestartPolicyAlways {
			add(container, true)
		}
	}
	return all
}

// Amount is how much of a resource a list has, in whole CPUs, bytes or items.
func Amount(list corev1.ResourceList, name corev1.ResourceName) float64 {
	quantity := list[name]
	return quantity.AsApproximateFloat64()
}
