package proof

// A simulation takes no list of types. It asks the provisioner's cloud provider, with its context, so that is where the
// narrow catalogue is slipped in.

import (
	"context"
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

type narrowingKey struct{}

type narrowing struct {
	*Survey
	pods Pods
}

// Narrow returns the context for simulations that move some or all of the pods.
func (s *Survey) Narrow(ctx context.Context, pods Pods) context.Context {
	s.catalogue.learn(pods.demands)
	return context.WithValue(ctx, narrowingKey{}, narrowing{s, pods})
}

// WithNarrowing serves a caller within [Survey.Narrow] from the survey's catalogue. Put it outside every other
// decorator that changes instance types.
func WithNarrowing(inner cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	return narrowed{inner}
}

type narrowed struct{ cloudprovider.CloudProvider }

func (n narrowed) GetInstanceTypes(ctx context.Context, nodePool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	by, narrow := ctx.Value(narrowingKey{}).(narrowing)
	if !narrow {
		return n.CloudProvider.GetInstanceTypes(ctx, nodePool)
	}
	p := newPool(nodePool)
	takes := func(d *demand) bool { return p.mayTake(d, by.pods.unsure) }
	key := listing{p.Name, p.Generation, slices.ContainsFunc(by.pods.demands, takes) || slices.ContainsFunc(by.bystanders, takes)}
	if by.catalogue.lists[key] == nil {
		types, err := n.CloudProvider.GetInstanceTypes(ctx, nodePool)
		if err != nil {
			return types, err
		}
		by.catalogue.lists[key] = by.catalogue.narrow(p, types, key.wanted)
	}
	return by.catalogue.lists[key], nil
}
