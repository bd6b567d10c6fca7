package retry

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
)

// Karpenter is the state of upstream's controllers, which tells whether a round may be brought forward.
type Karpenter struct {
	Kube    client.Reader
	Cluster *state.Cluster
	Queue   *disruption.Queue
}

// Synced is false while any claim has no instance.
func (k Karpenter) Synced(ctx context.Context) bool { return k.Cluster.Synced(ctx) }

// RoundIsDue tells whether upstream would soon run a round by itself, and would find in it what a round finds now.
func (k Karpenter) RoundIsDue(ctx context.Context) bool {
	// The queue is read first, because a command that it gives up has lost its marks by the time that it is gone.
	return !k.hasLostReplacement() && (k.hasLeavingNode() || k.hasPendingPod(ctx))
}

// hasLostReplacement is true from the refusal of a replacement until the queue gives its command up. Meanwhile the
// command's nodes count as leaving, so a round would launch a node for pods that are going to stay.
func (k Karpenter) hasLostReplacement() bool {
	k.Queue.RLock()
	defer k.Queue.RUnlock()
	for _, command := range k.Queue.ProviderIDToCommand {
		for _, replacement := range command.Replacements {
			if !k.Cluster.NodeClaimExists(replacement.Name) {
				return true
			}
		}
	}
	return false
}

func (k Karpenter) hasLeavingNode() bool {
	for node := range k.Cluster.Nodes() {
		// A refused claim may be here too, on its way out, but it has no node.
		if node.Node != nil && node.MarkedForDeletion() {
			return true
		}
	}
	return false
}

func (k Karpenter) hasPendingPod(ctx context.Context) bool {
	var unbound corev1.PodList
	err := k.Kube.List(ctx, &unbound, client.MatchingFields{"spec.nodeName": ""}, client.UnsafeDisableDeepCopy)
	return err == nil && slices.ContainsFunc(unbound.Items, func(pod corev1.Pod) bool { return podutils.IsProvisionable(&pod) })
}
