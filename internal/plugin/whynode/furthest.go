package whynode

import (
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// settling is the one filter of this file's own. It stops a node that has passed all of podspec's.
const (
	settling = podspec.Passed
	cleared  = settling + 1
)

// furthest is the last filter that any other node reaches for the pod, and the nodes that do, if that is past Room.
func (s *simulation) furthest(pod *corev1.Pod, t trial) (best podspec.Filter, nodes []*fleetNode) {
	waits := t.Consolidating && pod.Spec.NodeName == t.Node && !podutils.IsPending(pod)
	best = podspec.Room
	for i, stop := range s.stopsOf(pod) {
		m := s.fleetNodes[i]
		if stop == cleared && waits && s.isSettling(m) {
			stop = settling
		}
		switch {
		case m == t.without || stop == podspec.Room:
		case stop > best:
			best, nodes = stop, []*fleetNode{m}
		case stop == best:
			nodes = append(nodes, m)
		}
	}
	return best, nodes
}

// stopsOf passes over other pods' anti-affinity, as no field of this pod is to blame for it.
func (s *simulation) stopsOf(pod *corev1.Pod) []podspec.Filter {
	shape := s.shapeOf(pod)
	if s.stops[shape] == nil {
		pod = s.original(pod)
		needs := podspec.NeedsOf(pod, resources.RequestsForPods(pod))
		s.stops[shape] = lo.Map(s.fleetNodes, func(m *fleetNode, _ int) podspec.Filter {
			if m.state == nil || m.state.MarkedForDeletion() {
				return podspec.Room
			}
			if fit := needs.Fit(m.host); fit.Answer == podspec.No && fit.Filter != podspec.OthersAntiAffinity {
				return fit.Filter
			}
			return cleared
		})
	}
	return s.stops[shape]
}

// isSettling tells whether a node is within its pool's consolidateAfter. The scheduler is not told of static pools.
func (s *simulation) isSettling(m *fleetNode) bool {
	return m.Pool != nil && m.Pool.Spec.Replicas == nil && disruptionutils.IsUnderConsolidateAfter(m.Pool, m.state.NodeClaim, s.Clock)
}
