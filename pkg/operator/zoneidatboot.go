package operator

import (
	"context"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/patrickmn/go-cache"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"

	"github.com/plumbline/plumbline/internal/controllers/joined"
	"github.com/plumbline/plumbline/internal/providers/launchtemplate"
)

// withoutTemplateAdoption hides the election from the AWS operator. Once elected, the launch template provider that
// it builds would adopt all of the cluster's templates and delete those that it does not use, ours among them.
func (w *wiring) withoutTemplateAdoption(core *coreoperator.Operator) *coreoperator.Operator {
	if !w.settings.Gates.ZoneIDAtBoot {
		return core
	}
	hidden := *core
	hidden.Manager = neverElected{core.Manager}
	return &hidden
}

type neverElected struct{ manager.Manager }

func (neverElected) Elected() <-chan struct{} { return nil }

// useZonalTemplates replaces the operator's launch template provider, and returns the decorator that the instance
// provider needs for it.
func (w *wiring) useZonalTemplates(ctx context.Context) func(instance.Provider) instance.Provider {
	if !w.settings.Gates.ZoneIDAtBoot {
		return func(provider instance.Provider) instance.Provider { return provider }
	}
	discovered := w.LaunchTemplateProvider.(*stock.DefaultProvider)
	provider := launchtemplate.NewProvider(ctx, launchtemplate.Options{
		EC2: w.EC2API, Resolver: w.AMIResolver, Recorder: w.EventRecorder, Clock: w.Clock, Budget: w.settings.TemplateBudget,
		NewStock: func(ctx context.Context, ec2 sdk.EC2API, resolver amifamily.Resolver) *stock.DefaultProvider {
			return stock.NewDefaultProvider(ctx, cache.New(awscache.DefaultTTL, awscache.DefaultCleanupInterval), ec2,
				eks.NewFromConfig(w.Config), resolver, w.SecurityGroupProvider, w.SubnetProvider, w.PlacementGroupProvider,
				w.CABundle, w.Elected(), discovered.KubeDNSIP, discovered.ClusterEndpoint)
		},
	})
	w.LaunchTemplateProvider = provider
	w.controllers = append(w.controllers, provider, joined.NewController(provider))
	return provider.Launches
}
