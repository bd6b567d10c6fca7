package proof

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A host is an existing node that consolidation could move a pod to.
type host struct {
	name   string
	labels facts
	taints []corev1.Taint
	ports  *scheduling.HostPortUsage
	room   corev1.ResourceList
	// These repeat two parts of room, which are quicker to compare.
	milliCPU, memory int64
	// settling is true within consolidateAfter of its last pod event, when it takes no running pod.
	settling bool
}

// hosts finds the nodes that may take a pod. It errs only by finding too many. It does not call [podspec.Needs.Fit],
// because a proof must read labels as Karpenter does, quirks included: see [placement.unsure].
type hosts struct {
	kube client.Reader
	// all is sorted by free CPU, the most first, and so is each list in admitting.
	all       []*host
	admitting map[admission][]*host
	// occupied has, by namespace and selector, the nodes that run a matching pod.
	occupied map[[2]string]sets.Set[string]
}

type admission struct {
	*placement
	unsureKeys string
}

func newHosts(from Sources, nodes state.StateNodes, pools []*karpv1.NodePool) *hosts {
	h := &hosts{kube: from.Kube, admitting: map[admission][]*host{}, occupied: map[[2]string]sets.Set[string]{}}
	poolNamed := lo.KeyBy(pools, func(p *karpv1.NodePool) string { return p.Name })
	known := labelCache{}
	for _, node := range nodes {
		// A simulation fails if it puts a candidate's pod on a node that is not initialized.
		if !node.Initialized() {
			continue
		}
		labels, room := known.requirementsOf(node.Labels()), node.Available()
		labels.Add(scheduling.NewRequirement(corev1.LabelHostname, corev1.NodeSelectorOpIn, node.HostName()))
		owner := poolNamed[node.Labels()[karpv1.NodePoolLabelKey]]
		h.all = append(h.all, &host{
			name: node.Name(), labels: facts{labels, always}, taints: node.Taints(), ports: node.HostPortUsage(),
			room: room, milliCPU: room.Cpu().MilliValue(), memory: room.Memory().Value(),
			settling: disruptionutils.IsUnderConsolidateAfter(owner, node.NodeClaim, from.Clock),
		})
	}
	slices.SortFunc(h.all, func(a, b *host) int { return cmp.Compare(b.milliCPU, a.milliCPU) })
	return h
}

// A labelCache has one requirement for each key and value. Most labels are the same on many nodes, and nothing writes to them.
type labelCache map[[2]string]*scheduling.Requirement

func (c labelCache) requirementsOf(labels map[string]string) scheduling.Requirements {
	requirements := make(scheduling.Requirements, len(labels))
	for key, value := range labels {
		label := [2]string{key, value}
		if c[label] == nil {
			c[label] = scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, value)
		}
		requirements.Add(c[label])
	}
	return requirements
}

// find returns up to limit nodes, other than its own, that are within the fence and may take the pod if nothing else moves.
func (h *hosts) find(ctx context.Context, m *mover, within fence, unsure sets.Set[string], limit int) ([]*host, error) {
	var found []*host
	d, requests := m.demand, m.requests
	milliCPU, memory, ports := requests.Cpu().MilliValue(), requests.Memory().Value(), scheduling.GetHostPorts(d.pod)
	repelling := sync.OnceValues(func() (sets.Set[string], error) { return h.repelling(ctx, d.pod) })
	for _, node := range h.thatAdmit(d.placement, unsure) {
		if node.milliCPU < milliCPU || len(found) == limit {
			break
		}
		if node.memory < memory || node.name == d.pod.Spec.NodeName || node.settling && !podutils.IsPending(d.pod) || !within.admitsHost(node, unsure) {
			continue
		}
		avoided, err := repelling()
		if err != nil {
			return nil, err
		}
		if !avoided.Has(node.name) && resources.Fits(requests, node.room) && node.labels.mayMeet(d.volumes, unsure) && node.ports.Conflicts(d.pod, ports) == nil {
			found = append(found, node)
		}
	}
	return found, nil
}

func (h *hosts) thatAdmit(p *placement, unsure sets.Set[string]) []*host {
	key := admission{p, strings.Join(sets.List(unsure.Intersection(p.keys)), ",")}
	if _, known := h.admitting[key]; !known {
		h.admitting[key] = lo.Filter(h.all, func(node *host, _ int) bool { return node.labels.mayMeet(p.terms, unsure) && p.tolerates(node.taints) })
	}
	return h.admitting[key]
}

// repelling returns nodes that the pod's required anti-affinity by hostname keeps it from. It leaves out the namespaces
// that a term selects by label, and all other kinds of topology.
func (h *hosts) repelling(ctx context.Context, pod *corev1.Pod) (sets.Set[string], error) {
	var nodes sets.Set[string]
	for _, term := range podspec.AntiAffinityTerms(pod) {
		if term.TopologyKey != corev1.LabelHostname || term.LabelSelector == nil {
			continue
		}
		for _, namespace := range podspec.Namespaces(pod, term) {
			running, err := h.running(ctx, namespace, term.LabelSelector)
			if err != nil {
				return nil, err
			}
			if nodes != nil {
				running = running.Union(nodes)
			}
			nodes = running
		}
	}
	return nodes, nil
}

func (h *hosts) running(ctx context.Context, namespace string, selector *metav1.LabelSelector) (sets.Set[string], error) {
	key := [2]string{namespace, selector.String()}
	if h.occupied[key] == nil {
		pods, err := runningPods(ctx, h.kube, namespace, selector)
		if err != nil {
			return nil, err
		}
		h.occupied[key] = sets.New(lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Spec.NodeName })...)
	}
	return h.occupied[key], nil
}
