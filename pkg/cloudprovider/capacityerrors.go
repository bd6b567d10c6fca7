package cloudprovider

import (
	"context"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// WithCapacityErrorHook calls refused each time that a launch fails for lack of capacity. The launch waits for it, so
// it must return at once.
func WithCapacityErrorHook(inner cloudprovider.CloudProvider, refused func()) cloudprovider.CloudProvider {
	return capacityErrorHook{inner, refused}
}

type capacityErrorHook struct {
	cloudprovider.CloudProvider
	refused func()
}

func (h capacityErrorHook) Create(ctx context.Context, claim *karpv1.NodeClaim) (*karpv1.NodeClaim, error) {
	created, err := h.CloudProvider.Create(ctx, claim)
	if cloudprovider.IsInsufficientCapacityError(err) {
		h.refused()
	}
	return created, err
}
