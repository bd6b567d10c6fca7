//go:build !karpenter1_14

package upstream

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

// NewSpreadDefaulter returns a function that gives the cluster's default spreads to pods that have none, as the
// scheduler does. It sets only that field, and remembers the Services and owners that it has read.
func NewSpreadDefaulter(kube client.Client) func(context.Context, []*corev1.Pod) {
	return scheduler.NewDefaultTopologySpreadInjector(kube).Inject
}
