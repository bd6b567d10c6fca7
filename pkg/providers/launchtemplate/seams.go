package launchtemplate

// Upstream's provider has no way to resolve templates without creating them, or to share the cluster's templates with
// a second owner. This file gets both by standing between it and the resolver and EC2 client that it is built on.
// TestZonalTemplatesDifferFromStocksOnlyByTheLabel and TestTemplatesOfAnEarlierRun fail if upstream stops using them so.

import (
	"context"
	"errors"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

type (
	resolvingKey struct{}
	adoptingKey  struct{}
)

type resolution func(amifamily.Resolver) ([]*amifamily.LaunchTemplate, error)

// resolve returns the templates that stock would create for the request.
func (p *ZonalProvider) resolve(ctx context.Context, req request) ([]*amifamily.LaunchTemplate, error) {
	var deferred resolution
	if _, err := p.askStock(context.WithValue(ctx, resolvingKey{}, &deferred), req); err != nil {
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
	if deferred, ok := ctx.Value(resolvingKey{}).(*resolution); ok {
		*deferred = run
		return nil, nil
	}
	return run(i.Resolver)
}

// adopting marks the context in which upstream, once elected, lists the templates of earlier runs.
func adopting(ctx context.Context) context.Context {
	return context.WithValue(ctx, adoptingKey{}, true)
}

// adopter moves the zonal templates of that list to the store, so that each template has one owner to expire it.
type adopter struct {
	sdk.EC2API
	store *store
}

func (a adopter) DescribeLaunchTemplates(ctx context.Context, in *ec2.DescribeLaunchTemplatesInput, options ...func(*ec2.Options)) (*ec2.DescribeLaunchTemplatesOutput, error) {
	if ctx.Value(adoptingKey{}) == nil {
		return a.EC2API.DescribeLaunchTemplates(ctx, in, options...)
	}
	// Upstream lists once, and what it misses is never deleted. Nothing waits for the list, so it can try hard.
	out, err := a.EC2API.DescribeLaunchTemplates(ctx, in, append(options, func(o *ec2.Options) { o.RetryMaxAttempts = 10 })...)
	if err != nil {
		return nil, err
	}
	out.LaunchTemplates = slices.DeleteFunc(out.LaunchTemplates, func(template ec2types.LaunchTemplate) bool {
		name := lo.FromPtr(template.LaunchTemplateName)
		if isZonal(name) {
			a.store.adopt(name)
		}
		return isZonal(name)
	})
	return out, nil
}
