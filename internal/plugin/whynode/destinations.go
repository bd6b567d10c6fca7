package whynode

import (
	"slices"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// A hurdle is a check that a node must pass to take a pod, in the order in which they are made. They are quick, and
// never refuse a node that the scheduler would use. The scheduler has more, such as volumes and spreads.
type hurdle uint8

const (
	room hurdle = iota
	taints
	selector
	ports
	antiAffinity
	consolidateAfter
	cleared
)

// destinations finds the existing nodes that are worth showing to the scheduler. It tries them in a fixed order and
// takes the first that fits, so a pod that lands on one of its first few candidates would do so among all of them.
type destinations struct {
	nodes []*member
	// settling are those within their pool's consolidateAfter.
	settling map[*member]bool
	byShape  map[searchKey]*search
	shapes   map[types.UID]string
	// domains has the nodes of each topology domain, by the labels that make one.
	domains map[[2]string][][]*member
}

type searchKey struct {
	shape         string
	consolidating bool
}

// search goes through the nodes for one shape of pod, only as far as it is asked to.
type search struct {
	pod           *corev1.Pod
	consolidating bool
	// requests are a slice, which is quicker to go through for each node than a map.
	requests []lo.Entry[corev1.ResourceName, resource.Quantity]
	milliCPU int64
	affinity nodeaffinity.RequiredNodeAffinity
	ports    []scheduling.HostPort
	// stops has the hurdle of each node that has been tried, and found are those that clear them all.
	stops []hurdle
	found []*member
}

func newDestinations(nodes []*member) *destinations {
	return &destinations{nodes: nodes, byShape: map[searchKey]*search{}, shapes: map[types.UID]string{}, domains: map[[2]string][][]*member{},
		settling: lo.SliceToMap(nodes, func(m *member) (*member, bool) {
			// The scheduler is not told of static pools.
			return m, m.Pool != nil && m.Pool.Spec.Replicas == nil && disruptionutils.IsUnderConsolidateAfter(m.Pool, m.state.NodeClaim, clock.RealClock{})
		})}
}

func (d *destinations) searchFor(pod *corev1.Pod, t trial) *search {
	if d.shapes[pod.UID] == "" {
		d.shapes[pod.UID] = podcause.Shape(pod)
	}
	own := t.without != nil && pod.Spec.NodeName == t.without.name()
	key := searchKey{d.shapes[pod.UID], t.consolidating && own && !podutils.IsPending(pod)}
	if d.byShape[key] == nil {
		requests := resources.RequestsForPods(pod)
		d.byShape[key] = &search{pod: pod, consolidating: key.consolidating, requests: lo.Entries(requests), milliCPU: requests.Cpu().MilliValue(),
			affinity: nodeaffinity.GetRequiredNodeAffinity(pod), ports: scheduling.GetHostPorts(pod)}
	}
	return d.byShape[key]
}

// stopsAt is the first hurdle that the node fails.
func (d *destinations) stopsAt(s *search, m *member) hurdle {
	for _, requested := range s.requests {
		if requested.Value.Cmp(m.free[requested.Key]) > 0 {
			return room
		}
	}
	if !tolerates(s.pod, m.taints) {
		return taints
	}
	if matches, err := s.affinity.Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: m.name(), Labels: m.state.Labels()}}); !matches && err == nil {
		return selector
	}
	switch {
	// The search serves many pods, so none of them is let off a conflict with itself.
	case m.state.HostPortUsage().Conflicts(&corev1.Pod{}, s.ports) != nil:
		return ports
	case avoids(s.pod, m.Pods):
		return antiAffinity
	case s.consolidating && d.settling[m]:
		return consolidateAfter
	}
	return cleared
}

// tolerates leaves out PreferNoSchedule, which the scheduler overlooks if it must.
func tolerates(pod *corev1.Pod, taints []corev1.Taint) bool {
	return lo.EveryBy(taints, func(taint corev1.Taint) bool {
		return taint.Effect == corev1.TaintEffectPreferNoSchedule || schedulinghelper.TolerationsTolerateTaint(logr.Discard(), pod.Spec.Tolerations, &taint, true)
	})
}

// avoids tells whether the pod must not share a node with one of these pods of its own namespace.
func avoids(pod *corev1.Pod, others []*corev1.Pod) bool {
	terms := lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		if term.TopologyKey != corev1.LabelHostname || term.NamespaceSelector != nil || len(term.Namespaces) > 0 {
			return false
		}
		selected, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		return err == nil && slices.ContainsFunc(others, func(other *corev1.Pod) bool {
			return other.Namespace == pod.Namespace && podutils.IsActive(other) && selected.Matches(labels.Set(other.Labels))
		})
	})
}

// candidate returns the nth node that clears the hurdles, or nil.
func (d *destinations) candidate(s *search, n int) *member {
	for len(s.found) <= n && len(s.stops) < len(d.nodes) {
		m := d.nodes[len(s.stops)]
		stop := d.stopsAt(s, m)
		if s.stops = append(s.stops, stop); stop == cleared {
			s.found = append(s.found, m)
		}
	}
	return lo.NthOrEmpty(s.found, n)
}

// shortlist is the nodes for one run.
type shortlist struct {
	nodes []*member
	// cut has, for each pod that has more candidates than these, the names of its own.
	cut map[types.UID][]string
}

// shortlist gives each shape of pod a node for each such pod and some to spare, and enough to hold all the CPU asked for.
func (d *destinations) shortlist(t trial, spare int) shortlist {
	list := shortlist{nodes: d.domainHolders(t), cut: map[types.UID][]string{}}
	bySearch := lo.GroupBy(t.pods, func(pod *corev1.Pod) *search { return d.searchFor(pod, t) })
	var cpu int64
	for s, pods := range bySearch {
		cpu += s.milliCPU * int64(len(pods))
	}
	for s, pods := range bySearch {
		var names []string
		n, free := 0, int64(0)
		for ; d.candidate(s, n) != nil && (len(names) < len(pods)+spare || free < cpu && len(names) < len(t.pods)); n++ {
			if m := d.candidate(s, n); m != t.without {
				list.nodes, names, free = append(list.nodes, m), append(names, m.state.Name()), free+m.free.Cpu().MilliValue()
			}
		}
		for _, pod := range lo.Ternary(d.candidate(s, n) != nil, pods, nil) {
			list.cut[pod.UID] = names
		}
	}
	list.nodes = lo.Uniq(list.nodes)
	return list
}

// domainHolders has a node in each domain that a pod spreads over, since an empty domain counts too. If a pod counts
// only the nodes that it selects or tolerates, it has one of each pool.
func (d *destinations) domainHolders(t trial) []*member {
	choosy := slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.NodeTaintsPolicy != nil || len(expressionsOf(pod)) > 0
		})
	})
	var holders []*member
	for _, key := range lo.Without(topologyKeys(t.pods), corev1.LabelHostname) {
		by := [2]string{key, lo.Ternary(choosy, karpv1.NodePoolLabelKey, key)}
		if d.domains[by] == nil {
			d.domains[by] = lo.PartitionBy(d.nodes, func(m *member) [2]string { return [2]string{m.state.Labels()[by[0]], m.state.Labels()[by[1]]} })
		}
		for _, domain := range d.domains[by] {
			holders = append(holders, lo.Slice(lo.Without(lo.Slice(domain, 0, 2), t.without), 0, 1)...)
		}
	}
	return holders
}

// topologyKeys are the labels by which the pods count other pods, in sorted order.
func topologyKeys(pods []*corev1.Pod) []string {
	var keys []string
	for _, pod := range pods {
		for _, spread := range pod.Spec.TopologySpreadConstraints {
			keys = append(keys, spread.TopologyKey)
		}
		affinity := lo.FromPtr(pod.Spec.Affinity)
		with, apart := lo.FromPtr(affinity.PodAffinity), lo.FromPtr(affinity.PodAntiAffinity)
		for _, term := range slices.Concat(with.RequiredDuringSchedulingIgnoredDuringExecution, apart.RequiredDuringSchedulingIgnoredDuringExecution) {
			keys = append(keys, term.TopologyKey)
		}
		for _, term := range slices.Concat(with.PreferredDuringSchedulingIgnoredDuringExecution, apart.PreferredDuringSchedulingIgnoredDuringExecution) {
			keys = append(keys, term.PodAffinityTerm.TopologyKey)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// sufficed tells whether each pod whose candidates were cut short has landed on one of them.
func (l shortlist) sufficed(results scheduler.Results) bool {
	landed := 0
	for _, node := range results.ExistingNodes {
		landed += lo.CountBy(node.Pods, func(pod *corev1.Pod) bool { return slices.Contains(l.cut[pod.UID], node.Name()) })
	}
	return landed == len(l.cut)
}

// furthest is the last hurdle that any other node reaches for the pod, and the nodes that do.
func (d *destinations) furthest(pod *corev1.Pod, t trial) (hurdle, []*member) {
	s := d.searchFor(pod, t)
	d.candidate(s, len(d.nodes))
	best := room
	for i, stop := range s.stops {
		best = lo.Ternary(d.nodes[i] == t.without, best, max(best, stop))
	}
	return best, lo.Filter(d.nodes, func(m *member, i int) bool { return m != t.without && s.stops[i] == best })
}
