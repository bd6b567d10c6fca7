package nodetemplate

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// CordonAnnotation marks a cordon as ours, so that it is lifted even after a restart. It lists the DaemonSets that it keeps room for.
const CordonAnnotation = "plumbline/template-cordon-v1"

var cordonTaint = scheduling.Taints{{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}}

// Cordon returns the node closed to new pods, so that none takes the room of the DaemonSets that a write attracts.
// A taint of our own would keep those off as well, whereas every DaemonSet tolerates a cordon.
func Cordon(node *corev1.Node, attracted []client.ObjectKey) *corev1.Node {
	names := lo.Map(attracted, func(set client.ObjectKey, _ int) string { return set.String() })
	node = node.DeepCopy()
	node.Spec.Unschedulable = true
	node.Annotations = lo.Assign(node.Annotations, map[string]string{CordonAnnotation: strings.Join(names, ",")})
	return node
}

// Uncordon undoes [Cordon].
func Uncordon(node *corev1.Node) *corev1.Node {
	node = node.DeepCopy()
	node.Spec.Unschedulable = false
	delete(node.Annotations, CordonAnnotation)
	return node
}

// Cordoned tells whether the node has a cordon of ours.
func Cordoned(node *corev1.Node) bool {
	return lo.HasKey(node.Annotations, CordonAnnotation)
}

// KeepsRoom tells whether a DaemonSet for which the node is cordoned is about to get a pod there.
func KeepsRoom(s Subject) bool {
	names := strings.Split(s.Node.Annotations[CordonAnnotation], ",")
	return slices.ContainsFunc(daemonsOf(s, boundPods(s)), func(d daemon) bool {
		return d.due && slices.Contains(names, client.ObjectKeyFromObject(d.set).String())
	})
}
