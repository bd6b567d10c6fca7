package proof

// A simulation takes no list of types. It asks the provisioner's cloud provider, with its context, so that is where the
// narrow catalogue is slipped in.

import (
	"context"
	"slices"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

type narrowingKey struct{}

type narrowing struct {
	*Survey
	pods Pods
	// served has, by pool, the list that the simulations were given.
	served map[string][]*cloudprovider.InstanceType
}

type orderKey struct{}

// InOrderOf returns the context for the validation of a narrow simulation. It sees every type, with those of the
// simulation in the same order. Upstream keeps a replacement's 600 cheapest types and wants the validation to keep the
// same, and among types of one price that depends on the order that they came in.
func InOrderOf(ctx, simulation context.Context) context.Context {
	return context.WithValue(ctx, orderKey{}, simulation.Value(narrowingKey{}).(narrowing).served)
}

// Narrow returns the context for simulations that move some or all of the pods.
func (s *Survey) Narrow(ctx context.Context, pods Pods) context.Context {
	s.catalogue.learn(pods.demands)
	return context.WithValue(ctx, narrowingKey{}, narrowing{s, pods, map[string][]*cloudprovider.InstanceType{}})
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
		types, err := n.CloudProvider.GetInstanceTypes(ctx, nodePool)
		if served, validating := ctx.Value(orderKey{}).(map[string][]*cloudprovider.InstanceType); validating {
			prune.SortLike(types, served[nodePool.Name])
		}
		return types, err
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
	by.served[p.Name] = by.catalogue.lists[key]
	return by.catalogue.lists[key], nil
}
