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
	// heeded are all of them as they are stored, and refused those that it has found invalid or in conflict.
	heeded, refused []*karpv1alpha1.NodeOverlay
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
		if validated.IsFalse() {
			o.refused = append(o.refused, overlay)
		}
		if validated.IsFalse() || !on && !validated.IsTrue() {
			continue
		}
		if o.heeded = append(o.heeded, overlay); list != nil && setsPrice(overlay) {
			if slices.ContainsFunc(overlay.Spec.Requirements, selectsPools) {
				o.muddling = append(o.muddling, overlay)
			}
			overlay = withoutPrice(overlay)
		}
		if setsPrice(overlay) || len(overlay.Spec.Capacity) > 0 {
			o.applied = append(o.applied, overlay)
		}
	}
	return o
}

func setsPrice(overlay *karpv1alpha1.NodeOverlay) bool {
	return overlay != nil && (overlay.Spec.Price != nil || overlay.Spec.PriceAdjustment != nil)
}

func withoutPrice(overlay *karpv1alpha1.NodeOverlay) *karpv1alpha1.NodeOverlay {
	overlay = overlay.DeepCopy()
	overlay.Spec.Price, overlay.Spec.PriceAdjustment = nil, nil
	return overlay
}

// SoldUnder returns what Sold would be once the named NodeOverlays are stored, or deleted if nil. The notes say what had
// to be assumed. There is no function if the controller heeds no overlay.
func (p *Picture) SoldUnder(ctx context.Context, changed map[string]*karpv1alpha1.NodeOverlay) (sold TypesFor, notes []string, err error) {
	on, known := p.Controller.Gate("NodeOverlay")
	if known && !on {
		return nil, []string{"NodeOverlays change nothing, as the controller's feature gate NodeOverlay is off."}, nil
	}
	if _, err := p.Types(ctx); err != nil {
		return nil, nil, err
	}
	today := lo.KeyBy(p.overlays.heeded, (*karpv1alpha1.NodeOverlay).GetName)
	if !on && len(today) == 0 {
		notes = append(notes, "The controller's feature gate NodeOverlay cannot be read, and is taken to be on.")
	}
	if p.overlays.err != nil {
		notes = append(notes, "NodeOverlays cannot be listed, so the input's are taken to be the only ones.")
	}
	stored := p.overlays.heeded
	replaced := lo.Values(lo.PickByKeys(today, lo.Keys(changed)))
	if len(replaced) > 0 {
		// A conflict may end with the change. Upstream's controller judges them anew.
		stored = slices.Concat(stored, p.overlays.refused)
	}
	s := &shop{picture: p, overlays: lo.Compact(lo.Values(lo.Assign(lo.KeyBy(stored, (*karpv1alpha1.NodeOverlay).GetName), changed)))}
	if list, _ := p.prices(); list != nil {
		s.undone = lo.Filter(p.overlays.heeded, func(overlay *karpv1alpha1.NodeOverlay, _ int) bool { return setsPrice(overlay) })
		if slices.ContainsFunc(replaced, func(overlay *karpv1alpha1.NodeOverlay) bool { return overlay.Spec.Price != nil }) {
			notes = append(notes, "The controller does not publish the prices behind a NodeOverlay's spec.price. Where one no longer applies, Karpenter's built-in on-demand price stands in.")
		}
		if len(p.overlays.muddling) > 0 {
			notes = append(notes, fmt.Sprintf("NodeOverlay %s makes prices differ between pools, and the controller publishes only one pool's. Those under the input's overlays are a guess.", p.overlays.muddling[0].Name))
		}
	}
	return s.sold, notes, nil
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
