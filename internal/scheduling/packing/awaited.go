package packing

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Plans has the claim that each pod was last planned on.
type Plans map[types.UID]string

// WithoutRepeats drops the claims whose pods all have a node on its way already. awaited has the pods whose plan
// stands, by claim.
//
// While nodes boot, upstream's scheduler deals their pods out again every few seconds, the largest first and by the
// order of the nodes' names. That seldom finds a tight plan a second time, and the pods that it leaves over would get
// nodes twice. A pod whose node has come up without it is never held back: that would slow its launch.
func WithoutRepeats(results scheduler.Results, pools map[string]*karpv1.NodePool, planned Plans) (claims []*scheduler.NodeClaim, awaited map[string][]*corev1.Pod) {
	nodes := map[string]*scheduler.ExistingNode{}
	for _, node := range results.ExistingNodes {
		if node.NodeClaim != nil && pools[node.Labels()[karpv1.NodePoolLabelKey]] != nil {
			nodes[node.NodeClaim.Name] = node
		}
	}
	pods := lo.Flatten(lo.Values(results.NodePoolToPodMapping()))
	awaited = lo.PickByKeys(lo.GroupBy(pods, func(pod *corev1.Pod) string { return planned[pod.UID] }), lo.Keys(nodes))
	stands := func(pod *corev1.Pod) bool { return awaited[planned[pod.UID]] != nil }
	// A pod with no such plan goes where the scheduler has just put it. That may take the room of others, and so on.
	for before := -1; before != len(awaited); {
		before = len(awaited)
		for name, own := range awaited {
			node := nodes[name]
			if !mayTake(node, slices.Concat(own, slices.DeleteFunc(slices.Clone(node.Pods), stands))) {
				delete(awaited, name)
			}
		}
	}
	claims = lo.Reject(results.NewNodeClaims, func(claim *scheduler.NodeClaim, _ int) bool {
		return pools[claim.NodePoolName] != nil && lo.EveryBy(claim.Pods, stands)
	})
	return claims, awaited
}

// isUnused tells whether a node runs nothing but DaemonSets.
func isUnused(node *scheduler.ExistingNode) bool {
	return podspec.Amount(node.PodRequests(), corev1.ResourcePods) <= podspec.Amount(node.DaemonSetRequests(), corev1.ResourcePods)
}

func mayTake(node *scheduler.ExistingNode, pods []*corev1.Pod) bool {
	taints := scheduling.Taints(node.Taints())
	return isUnused(node) && resources.Fits(resources.RequestsForPods(pods...), node.Available()) && lo.EveryBy(pods, func(pod *corev1.Pod) bool {
		// kube-scheduler has had its chance to bind a pod that has no node to one that is up.
		return taints.ToleratesPod(pod) == nil && (pod.Spec.NodeName != "" || !node.Initialized())
	})
}
