package cloudprovider

import (
	"context"

	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// StartSchedulingRound returns the context for one pass of Karpenter's provisioner, or for its simulations. Its cloud
// provider must be decorated by [WithUsableOfferings]. ctx must hold Karpenter's options.
func StartSchedulingRound(ctx context.Context) context.Context { return prune.StartRound(ctx) }

// WithUsableOfferings lists only the offerings that a pool can use, to a caller within [StartSchedulingRound]. Every
// other caller sees them all, as drift and the pricing of existing nodes must. Put it outside the NodeOverlay decorator.
func WithUsableOfferings(inner cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	return prune.UsableOfferings{CloudProvider: inner}
}
