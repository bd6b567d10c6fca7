package whynode

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// settling is the one filter of this file's own. It stops a node that has passed all of podspec's.
const (
	settling = podspec.Passed
	cleared  = settling + 1
)

// destinations finds the existing nodes that are worth showing to the scheduler. It tries them in a fixed order and
// takes the first that fits, so a pod that lands on one of its first few candidates would do so among all of them.
type destinations struct {
	nodes []*fleetNode
	// settling are those within their pool's consolidateAfter.
	settling map[*fleetNode]bool
	byShape  map[searchKey]*search
	shapes   map[types.UID]string
	// domains has the nodes of each topology domain, by the labels that make one.
	domains map[[2]string][][]*fleetNode
}

type searchKey struct {
	shape         string
	consolidating bool
}

// search goes through the nodes for one shape of pod, only as far as it is asked to.
type search struct {
	needs         podspec.Needs
	consolidating bool
	milliCPU      int64
	// stops has the filter that stopped each node that has been tried, and found are the nodes that none did.
	stops []podspec.Filter
	found []*fleetNode
}

func newDestinations(nodes []*fleetNode, now clock.Clock) *destinations {
	return &destinations{nodes: nodes, byShape: map[searchKey]*search{}, shapes: map[types.UID]string{}, domains: map[[2]string][][]*fleetNode{},
		settling: lo.SliceToMap(nodes, func(m *fleetNode) (*fleetNode, bool) {
			// The scheduler is not told of static pools.
			return m, m.Pool != nil && m.Pool.Spec.Replicas == nil && disruptionutils.IsUnderConsolidateAfter(m.Pool, m.state.NodeClaim, now)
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
		d.byShape[key] = &search{needs: podspec.NeedsOf(pod, requests), consolidating: key.consolidating, milliCPU: requests.Cpu().MilliValue()}
	}
	return d.byShape[key]
}

// stopsAt never stops a node that the scheduler would use. Other pods' anti-affinity is left to the scheduler, as no
// field of this pod is to blame for it.
func (d *destinations) stopsAt(s *search, m *fleetNode) podspec.Filter {
	switch fit := s.needs.Fit(m.host); {
	case fit.Answer == podspec.No && fit.Filter != podspec.OthersAntiAffinity:
		return fit.Filter
	case s.consolidating && d.settling[m]:
		return settling
	}
	return cleared
}

// candidate returns the nth node that passes the filters, or nil.
func (d *destinations) candidate(s *search, n int) *fleetNode {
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
	nodes []*fleetNode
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
				list.nodes, names, free = append(list.nodes, m), append(names, m.state.Name()), free+m.host.Free.Cpu().MilliValue()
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
func (d *destinations) domainHolders(t trial) []*fleetNode {
	choosy := slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool {
		return slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
			return c.NodeTaintsPolicy != nil || len(podspec.Expressions(pod)) > 0
		})
	})
	var holders []*fleetNode
	for _, key := range lo.Without(podspec.TopologyKeys(t.pods...), corev1.LabelHostname) {
		by := [2]string{key, lo.Ternary(choosy, karpv1.NodePoolLabelKey, key)}
		if d.domains[by] == nil {
			d.domains[by] = lo.PartitionBy(d.nodes, func(m *fleetNode) [2]string { return [2]string{m.state.Labels()[by[0]], m.state.Labels()[by[1]]} })
		}
		for _, domain := range d.domains[by] {
			holders = append(holders, lo.Slice(lo.Without(lo.Slice(domain, 0, 2), t.without), 0, 1)...)
		}
	}
	return holders
}

// sufficed tells whether each pod whose candidates were cut short has landed on one of them.
func (l shortlist) sufficed(results scheduler.Results) bool {
	landed := 0
	for _, node := range results.ExistingNodes {
		landed += lo.CountBy(node.Pods, func(pod *corev1.Pod) bool { return slices.Contains(l.cut[pod.UID], node.Name()) })
	}
	return landed == len(l.cut)
}

// furthest is the last filter that any other node reaches for the pod, and the nodes that do.
func (d *destinations) furthest(pod *corev1.Pod, t trial) (podspec.Filter, []*fleetNode) {
	s := d.searchFor(pod, t)
	d.candidate(s, len(d.nodes))
	best := podspec.Room
	for i, stop := range s.stops {
		best = lo.Ternary(d.nodes[i] == t.without, best, max(best, stop))
	}
	return best, lo.Filter(d.nodes, func(m *fleetNode, i int) bool { return m != t.without && s.stops[i] == best })
}
