package cloudprovider

// Upstream's provisioner takes no options, so this file reaches it through its context and its cloud provider. The
// differential test in test/fastpath fails if that stops giving the same decisions.

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

// A round is one pass of the provisioner. It fetches every pool's types, and only then schedules.
type round struct {
	// configured are the user's options. The scheduler reads the other copy, in which ReservedCapacity is off until a
	// pool turns out to have a reservation: with it on, each pod costs a search of every offering for one.
	configured *options.Options
	effective  options.Options
}

type roundKey struct{}

// StartSchedulingRound returns the context for one pass of Karpenter's provisioner, or for its simulations. Its cloud
// provider must be decorated by [WithUsableOfferings]. ctx must hold Karpenter's options.
func StartSchedulingRound(ctx context.Context) context.Context {
	r := &round{configured: options.FromContext(ctx), effective: *options.FromContext(ctx)}
	r.effective.FeatureGates.ReservedCapacity = false
	return options.ToContext(context.WithValue(ctx, roundKey{}, r), &r.effective)
}

// WithUsableOfferings lists only the offerings that a pool can use, to a caller within [StartSchedulingRound]. Every
// other caller sees them all, as drift and the pricing of existing nodes must. Put it outside the NodeOverlay decorator.
func WithUsableOfferings(inner cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	return usableOfferings{inner}
}

type usableOfferings struct{ cloudprovider.CloudProvider }

func (u usableOfferings) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	r, inRound := ctx.Value(roundKey{}).(*round)
	if !inRound {
		return u.CloudProvider.GetInstanceTypes(ctx, pool)
	}
	ctx = options.ToContext(ctx, r.configured)
	types, err := u.CloudProvider.GetInstanceTypes(ctx, pool)
	if fallback.Try(ctx, fallback.Catalogue, func() { r.keepUsable(types, pool) }) {
		return types, err
	}
	r.effective.FeatureGates.ReservedCapacity = r.configured.FeatureGates.ReservedCapacity
	return u.CloudProvider.GetInstanceTypes(ctx, pool)
}

func (r *round) keepUsable(types []*cloudprovider.InstanceType, pool *karpv1.NodePool) {
	allowed := scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...)
	allowed.Add(scheduling.NewLabelRequirements(pool.Spec.Template.Labels).Values()...)
	// The types are this call's own. Those that the pool excludes stay, because they bring topology domains.
	for _, it := range types {
		it.Offerings = lo.Filter(it.Offerings, func(o *cloudprovider.Offering, _ int) bool {
			if o.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeReserved) {
				r.effective.FeatureGates.ReservedCapacity = r.configured.FeatureGates.ReservedCapacity
				return true
			}
			// Any overlaid price, usable or not, changes the fleet's allocation strategy.
			return o.IsPriceOverlaid() || o.Available && admits(allowed, o)
		})
	}
}

// admits looks only at the keys for which an offering has a value. What a pool excludes there, no pod can bring back.
func admits(allowed scheduling.Requirements, o *cloudprovider.Offering) bool {
	for _, key := range [...]string{karpv1.CapacityTypeLabelKey, corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID} {
		if limit, value := allowed[key], o.Requirements[key]; limit != nil && value != nil && !value.HasIntersection(limit) {
			return false
		}
	}
	return true
}
