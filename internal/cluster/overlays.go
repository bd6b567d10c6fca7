package cluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// overlays are the NodeOverlays that the controller heeds.
type overlays struct {
	// applied are those to put on instance types. The controller's prices have had theirs already, so those are left out.
	applied []*karpv1alpha1.NodeOverlay
	// muddling make a price differ between pools, of which the controller publishes only one's.
	muddling []*karpv1alpha1.NodeOverlay
	// err is set if the kind is served and could not be listed.
	err error
}

func (p *Picture) readOverlays(ctx context.Context, list *prices.List) (o overlays) {
	on, known := p.Controller.Gate("NodeOverlay")
	if known && !on {
		return o
	}
	all, err := snapshot.All[karpv1alpha1.NodeOverlay](ctx, p.Snapshot)
	if !snapshot.IsNotServed(err) {
		o.err = err
	}
	for _, overlay := range all {
		// Only a controller that has the gate on writes this condition.
		validated := overlay.StatusConditions(status.WithObservedOnly()).Get(karpv1alpha1.ConditionTypeValidationSucceeded)
		if validated.IsFalse() || !on && !validated.IsTrue() {
			continue
		}
		if list != nil && (overlay.Spec.Price != nil || overlay.Spec.PriceAdjustment != nil) {
			if slices.ContainsFunc(overlay.Spec.Requirements, selectsPools) {
				o.muddling = append(o.muddling, overlay)
			}
			overlay = overlay.DeepCopy()
			overlay.Spec.Price, overlay.Spec.PriceAdjustment = nil, nil
		}
		if overlay.Spec.Price != nil || overlay.Spec.PriceAdjustment != nil || len(overlay.Spec.Capacity) > 0 {
			o.applied = append(o.applied, overlay)
		}
	}
	return o
}

func selectsPools(r karpv1alpha1.NodeSelectorRequirement) bool {
	return r.Key == karpv1.NodePoolLabelKey || !karpv1.WellKnownLabels.Has(lo.ValueOr(karpv1.NormalizedLabels, r.Key, r.Key))
}

// PriceDoubt says why the prices of some types may not be those that the controller goes by in a given pool, or returns "".
func (p *Picture) PriceDoubt(types []*cloudprovider.InstanceType) string {
	list, _ := p.prices()
	if on, _ := p.Controller.Gate("NodeOverlay"); on && p.overlays.err != nil && list == nil {
		return "NodeOverlays may change them, and cannot be read"
	}
	for _, overlay := range p.overlays.muddling {
		selects := scheduling.NewNodeSelectorRequirements(lo.Map(overlay.Spec.Requirements, func(r karpv1alpha1.NodeSelectorRequirement, _ int) corev1.NodeSelectorRequirement {
			return r.DeepCopy().AsNodeSelectorRequirement()
		})...)
		if slices.ContainsFunc(types, func(it *cloudprovider.InstanceType) bool { return it.Requirements.Intersects(selects) == nil }) {
			return fmt.Sprintf("NodeOverlay %s makes them differ between pools, and the controller publishes only one pool's", overlay.Name)
		}
	}
	return ""
}
