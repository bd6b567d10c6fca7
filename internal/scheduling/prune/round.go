package prune

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Upstream's provisioner takes no options, so a round reaches it through its context, its client and its cloud provider.

// A round is one pass of the provisioner, or the simulations of one moment. It fetches every pool's types, and only then schedules.
type round struct {
	// configured are the user's options. The scheduler reads the other copy, in which ReservedCapacity is off until a
	// pool turns out to have a reservation: with it on, each pod costs a search of every offering for one.
	configured *options.Options
	effective  options.Options
	// labels is nil unless the round is the provisioner's own.
	labels *labelsInUse
}

type roundKey struct{}

// StartRound returns the context for a round whose cloud provider is decorated by [UsableOfferings].
func StartRound(ctx context.Context) context.Context {
	r := &round{configured: options.FromContext(ctx), effective: *options.FromContext(ctx)}
	r.effective.FeatureGates.ReservedCapacity = false
	return options.ToContext(context.WithValue(ctx, roundKey{}, r), &r.effective)
}

// StartProvisioningRound is StartRound for a provisioner that also has a [Client] and a [Provider].
func StartProvisioningRound(ctx context.Context, kube client.Reader, cluster *state.Cluster) context.Context {
	ctx = StartRound(ctx)
	roundOf(ctx).labels = &labelsInUse{
		kube: kube, cluster: cluster, read: sets.New(upstream.DefaultSpreadKeys(ctx)...), doubt: options.FromContext(ctx).FeatureGates.CapacityBuffer,
	}
	return ctx
}

// roundOf returns nil outside a round.
func roundOf(ctx context.Context) *round {
	r, _ := ctx.Value(roundKey{}).(*round)
	return r
}

// UsableOfferings lists, within a round, only the offerings that a pool can use.
type UsableOfferings struct{ cloudprovider.CloudProvider }

// GetInstanceTypes implements [cloudprovider.CloudProvider].
func (u UsableOfferings) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	r := roundOf(ctx)
	if r == nil {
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
	allowed := apis.Requirements(pool)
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
