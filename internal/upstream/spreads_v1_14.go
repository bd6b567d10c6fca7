//go:build karpenter1_14

package upstream

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NewSpreadDefaulter returns a function that does nothing, as this line has no default spreads.
func NewSpreadDefaulter(client.Client) func(context.Context, []*corev1.Pod) {
	return func(context.Context, []*corev1.Pod) {}
}
