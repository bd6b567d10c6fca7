package launchtemplate

// Upstream's provider has no way to resolve templates without creating them. This file gets one by standing between it
// and its resolver. TestStocksTemplatesAreMadeExactly fails if upstream stops using the resolver so.

import (
	"context"
	"errors"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

type resolutionKey struct{}

// A resolution is a call of the resolver, with the arguments that upstream chose.
type resolution func(amifamily.Resolver) ([]*amifamily.LaunchTemplate, error)

// resolve returns the templates that stock would create for the request.
func (p *ZonalProvider) resolve(ctx context.Context, req request) ([]*amifamily.LaunchTemplate, error) {
	var deferred resolution
	ctx = context.WithValue(ctx, resolutionKey{}, &deferred)
	if _, err := p.upstream.EnsureAll(ctx, req.class, req.claim, req.instanceTypes, req.capacityType, req.tags, req.tenancy); err != nil {
		return nil, err
	}
	if deferred == nil {
		return nil, errors.New("upstream did not call its resolver")
	}
	return deferred(p.resolver)
}

// interceptor hands a resolution back to resolve, which runs it outside upstream's lock, and gives upstream nothing
// to create.
type interceptor struct{ amifamily.Resolver }

func (i interceptor) Resolve(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, instanceTypes []*cloudprovider.InstanceType,
	capacityType, tenancy string, options *amifamily.Options, placementGroup string, partition int32,
) ([]*amifamily.LaunchTemplate, error) {
	run := func(resolver amifamily.Resolver) ([]*amifamily.LaunchTemplate, error) {
		return resolver.Resolve(ctx, class, claim, instanceTypes, capacityType, tenancy, options, placementGroup, partition)
	}
	if deferred, ok := ctx.Value(resolutionKey{}).(*resolution); ok {
		*deferred = run
		return nil, nil
	}
	return run(i.Resolver)
}
