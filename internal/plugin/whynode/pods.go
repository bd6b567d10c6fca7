package whynode

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// mostExplained bounds the pods for which the explainer finds the exact conflict. It takes about a second for each.
const mostExplained = 8

// placeless has a reason for each shape of pod that Karpenter finds no place for, or only one on a node that is not up yet.
func (s *simulation) placeless(ctx context.Context, t trial, results scheduler.Results) []nodecause.Reason {
	failed := lo.Reject(lo.Keys(results.PodErrors), func(pod *corev1.Pod, _ int) bool { return podutils.IsProvisionable(pod) })
	reasons := lo.Map(s.byShapes(failed), func(alike []*corev1.Pod, _ int) nodecause.Reason { return s.fitsNowhere(ctx, t, alike) })
	for _, node := range results.ExistingNodes {
		own := lo.Filter(node.Pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == t.without.name() })
		if len(own) > 0 && !node.Initialized() {
			reasons = append(reasons, nodecause.Reason{Cause: nodecause.DestinationStarting, Source: nodecause.OfPod(own[0], ""),
				Message: fmt.Sprintf("The place for %s would be on %s, which has not come up yet.", nodecause.PodNames(own), node.Name()), Fix: "Wait, or ask why about that node."})
		}
	}
	return reasons
}

func (s *simulation) byShapes(pods []*corev1.Pod) [][]*corev1.Pod {
	pods = slices.SortedFunc(slices.Values(pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return lo.PartitionBy(pods, s.shapeOf)
}

func (s *simulation) fitsNowhere(ctx context.Context, t trial, alike []*corev1.Pod) nodecause.Reason {
	pod := alike[0]
	if podutils.HasDRARequirements(pod) {
		return s.claimsDevices(alike)
	}
	reason := nodecause.Reason{Cause: nodecause.PodFitsNowhere, Source: nodecause.OfPod(pod, ""),
		Message: fmt.Sprintf("There is no other place for %s, on an existing node or a new one.", nodecause.PodNames(alike))}
	if pod.Spec.NodeName != t.without.name() {
		reason.Message = fmt.Sprintf("There is no place for %s of node %s, which is being deleted. Karpenter moves no other pod until there is.", nodecause.PodNames(alike), pod.Spec.NodeName)
	}
	if off, found := s.offExistingNodes(t, pod); found {
		reason.Field, reason.Fix, reason.Cost = off.Field, off.Fix, off.Cost
	}
	explanation, asked := s.explainPod(ctx, t.without, pod)
	switch {
	case !asked:
		reason.Fix = cmp.Or(reason.Fix, "For the conflict and its fix, ask why about this node alone.")
	case !explanation.Stuck():
		reason.Message += " Alone it would fit, but not beside the other pods that must move."
	default:
		reason.Message += " " + strings.ToUpper(explanation.Summary[:1]) + explanation.Summary[1:]
		reason.Fix, reason.Cost = lo.FirstOrEmpty(explanation.Fixes).Text, ""
		if own, found := lo.Find(explanation.Conflict, func(c podcause.Constraint) bool { return c.Kind == "Pod" && c.Field != "" }); found {
			reason.Field = own.Field
		}
	}
	return reason
}

// explainPod asks why the pod would be stuck if it were pending and the node were gone.
func (s *simulation) explainPod(ctx context.Context, without *fleetNode, pod *corev1.Pod) (podcause.Explanation, bool) {
	if s.explained++; s.explained > mostExplained {
		return podcause.Explanation{}, false
	}
	s.state.MarkForDeletion(without.state.ProviderID())
	defer s.state.UnmarkForDeletion(without.state.ProviderID())
	facts, err := whypod.Facts(ctx, s.Picture, s.state)
	if err != nil {
		return podcause.Explanation{}, false
	}
	explainer, err := podcause.New(ctx, facts)
	if err != nil {
		return podcause.Explanation{}, false
	}
	pending := s.original(pod).DeepCopy()
	pending.Spec.NodeName, pending.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	explanation, err := explainer.Explain(ctx, pending, podcause.Observed{})
	return explanation, err == nil
}

// keptOff names the pods that need a new node though others have room for them.
func (s *simulation) keptOff(t trial, pods []*corev1.Pod) []nodecause.Reason {
	own, others := lo.FilterReject(pods, func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == t.without.name() })
	reasons := lo.FilterMap(s.byShapes(own), func(alike []*corev1.Pod, _ int) (nodecause.Reason, bool) { return s.offExistingNodes(t, alike[0]) })
	if len(others) > 0 {
		reasons = append(reasons, waitingFor(others))
	}
	return reasons
}

func waitingFor(others []*corev1.Pod) nodecause.Reason {
	return nodecause.Reason{Cause: nodecause.OtherPodsWaiting, Source: nodecause.OfPod(others[0], ""),
		Message: fmt.Sprintf("A new node is also needed for %s, from elsewhere, and Karpenter counts that against this move until it is launched.", nodecause.PodNames(others))}
}

// offExistingNodes finds the field that keeps a pod from the nodes that have room for it. It returns false if none has.
func (s *simulation) offExistingNodes(t trial, pod *corev1.Pod) (nodecause.Reason, bool) {
	stop, nodes := s.furthest(pod, t)
	if stop == podspec.Room {
		return nodecause.Reason{}, false
	}
	field := map[podspec.Filter]string{
		podspec.Taints: "spec.tolerations", podspec.Ports: "spec.containers[].ports[].hostPort", podspec.AntiAffinity: "spec.affinity.podAntiAffinity", cleared: placementField(pod),
		podspec.Selector: lo.Ternary(len(pod.Spec.NodeSelector) > 0 && !slices.ContainsFunc(nodes, func(m *fleetNode) bool {
			return len(lo.PickBy(pod.Spec.NodeSelector, func(key, value string) bool { return m.state.Labels()[key] != value })) == 0
		}), "spec.nodeSelector", "spec.affinity.nodeAffinity"),
	}[stop]
	where := fmt.Sprintf("There is room for pod %s/%s on %s", pod.Namespace, pod.Name, text.Count(len(nodes), "other node"))
	if stop == settling {
		return nodecause.Reason{Cause: nodecause.ConsolidateAfter, Source: nodecause.OfPool(nodes[0].Pool, "spec.disruption.consolidateAfter"), Fix: "Wait, or shorten it.",
			Message: where + ", but Karpenter moves no pod to a node that is within its pool's consolidateAfter."}, true
	}
	return nodecause.Reason{Cause: nodecause.PodFitsNowhere, Source: nodecause.OfPod(pod, field), Message: fmt.Sprintf("%s, but its %s keeps it away.", where, field),
		Fix: "If the pod can do without that, relax it in its workload's template.", Cost: "The pod loses the placement that it asks for."}, field != ""
}

// placementField is what the scheduler checks beyond the filters. With none, the room has gone to the other pods that move.
func placementField(pod *corev1.Pod) string {
	fields := lo.PickByValues(map[string]bool{
		"spec.topologySpreadConstraints": len(podspec.SpreadKeys(pod)) > 0,
		"spec.affinity.podAffinity":      len(podspec.AffinityTerms(pod)) > 0,
		"spec.affinity.podAntiAffinity":  len(podspec.AntiAffinityTerms(pod)) > 0,
		"spec.volumes":                   podspec.HasClaims(pod),
	}, []bool{true})
	return strings.Join(slices.Sorted(slices.Values(lo.Keys(fields))), " or ")
}

func (s *simulation) several(t trial, claims []*scheduler.NodeClaim) []nodecause.Reason {
	firsts := lo.Map(claims, func(claim *scheduler.NodeClaim, _ int) *corev1.Pod { return claim.Pods[0] })
	return append([]nodecause.Reason{{Cause: nodecause.SeveralNodesNeeded, Source: nodecause.OfPod(firsts[1], ""),
		Message: fmt.Sprintf("Without it, %d new nodes would be needed, as %s would not share one. Karpenter never replaces one node with several.", len(claims), nodecause.PodNames(firsts))}},
		s.keptOff(t, lo.FlatMap(claims, func(claim *scheduler.NodeClaim, _ int) []*corev1.Pod { return claim.Pods }))...)
}
