package instancetypes

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// Overlaid returns a pool's types as NodeOverlays change them. Upstream's own controller works that out, for this pool alone.
func Overlaid(ctx context.Context, pool *karpv1.NodePool, types []*cloudprovider.InstanceType, overlays []*karpv1alpha1.NodeOverlay) ([]*cloudprovider.InstanceType, error) {
	if len(overlays) == 0 {
		return types, nil
	}
	objects := append(lo.Map(overlays, func(o *karpv1alpha1.NodeOverlay, _ int) client.Object { return o }), pool)
	kube, store := snapshot.WithoutStatusWrites(snapshot.Of(objects...)), nodeoverlay.NewInstanceTypeStore()
	controller := nodeoverlay.NewController(clock.RealClock{}, kube, fixedTypes{types: types}, store, state.NewCluster(clock.RealClock{}, kube, nil))
	if _, err := controller.Reconcile(ctx, reconcile.Request{}); err != nil {
		return nil, fmt.Errorf("applying NodeOverlays: %w", err)
	}
	return store.ApplyAll(pool.Name, types)
}

// fixedTypes is asked for nothing else, so its embedded interface is nil.
type fixedTypes struct {
	cloudprovider.CloudProvider
	types []*cloudprovider.InstanceType
}

func (f fixedTypes) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return f.types, nil
}
