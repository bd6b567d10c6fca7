package cluster

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// SettingsOf returns ctx with another controller's settings in place of the running one's.
func SettingsOf(ctx context.Context, controller running.Controller) context.Context {
	return controller.WithSettings(instancetypes.WithDefaults(ctx))
}

// SoldBy is SoldUnder for a controller that may have other settings. There is no function if that would be Sold.
func (p *Picture) SoldBy(ctx context.Context, controller running.Controller, changed map[string]*karpv1alpha1.NodeOverlay) (TypesFor, error) {
	if _, err := p.Types(ctx); err != nil {
		return nil, err
	}
	other, resized := *p, !sameTypes(SettingsOf(ctx, p.Controller), SettingsOf(ctx, controller))
	if resized {
		other.byClass = map[*awsv1.EC2NodeClass][]*cloudprovider.InstanceType{}
	}
	was, _ := p.Controller.Gate("NodeOverlay")
	switch is, _ := controller.Gate("NodeOverlay"); {
	case is && !was:
		stored, _ := snapshot.All[karpv1alpha1.NodeOverlay](ctx, p.Snapshot) // As in SoldUnder, none is heeded that cannot be listed.
		other.Controller, changed = controller, lo.Assign(lo.KeyBy(stored, (*karpv1alpha1.NodeOverlay).GetName), changed)
	case was && !is:
		changed = map[string]*karpv1alpha1.NodeOverlay{}
		for _, overlay := range slices.Concat(p.overlays.heeded, p.overlays.refused) {
			changed[overlay.Name] = nil
		}
	}
	var sold TypesFor
	if len(changed) > 0 {
		var err error
		if sold, _, err = other.SoldUnder(ctx, changed); err != nil {
			return nil, err
		}
	}
	if !resized {
		return sold, nil
	}
	if sold == nil {
		sold = (&shop{picture: &other, overlays: p.overlays.applied}).sold
	}
	return func(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
		return sold(SettingsOf(ctx, controller), pool, class)
	}, nil
}

// sameTypes compares the settings that instance types are made from.
func sameTypes(a, b context.Context) bool {
	ours, theirs := awsoptions.FromContext(a), awsoptions.FromContext(b)
	return ours.VMMemoryOverheadPercent == theirs.VMMemoryOverheadPercent && ours.ReservedENIs == theirs.ReservedENIs &&
		options.FromContext(a).FeatureGates.ReservedCapacity == options.FromContext(b).FeatureGates.ReservedCapacity
}
