package cloudprovider

import (
	"context"

	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
)

// WithMaxAge reports a claim as drifted once it is older than its pool's annotation plumbline/max-age. Any other
// reason for drift comes first. No hash changes, so without this decorator Karpenter clears the condition by itself.
func WithMaxAge(inner cloudprovider.CloudProvider, pools client.Reader, clk clock.PassiveClock) cloudprovider.CloudProvider {
	return maxAge{inner, pools, clk}
}

type maxAge struct {
	cloudprovider.CloudProvider
	pools client.Reader
	clock clock.PassiveClock
}

func (m maxAge) IsDrifted(ctx context.Context, claim *karpv1.NodeClaim) (cloudprovider.DriftReason, error) {
	reason, err := m.CloudProvider.IsDrifted(ctx, claim)
	if reason != "" || err != nil {
		return reason, err
	}
	var pool karpv1.NodePool
	if err := m.pools.Get(ctx, client.ObjectKey{Name: apis.PoolName(claim)}, &pool, client.UnsafeDisableDeepCopy); err != nil {
		return "", client.IgnoreNotFound(err)
	}
	if at, ages := apis.AgesOutAt(&pool, claim); ages && !m.clock.Now().Before(at) {
		return apis.MaxAgeDrifted, nil
	}
	return "", nil
}
