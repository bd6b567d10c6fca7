package operator

import (
	"context"

	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/controller/intercept/interlock"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/zones"
)

// A Chain is the outer end of the decorators: what Karpenter's core is given.
type Chain struct {
	Client                         client.Client
	CloudProvider, WithoutOverlays cloudprovider.CloudProvider
}

// NewChain decorates an operator's client and providers as [Run] does, and starts no controller. With it, upstream's
// scheduler runs in one process on the very chain that the image has.
func NewChain(ctx context.Context, operator *awsoperator.Operator, config settings.Settings) Chain {
	b := base{Operator: operator, Settings: config, zones: zones.NewAccount(), interlock: interlock.New(clock.RealClock{})}
	cloud := newCloudProviders(ctx, b, newProviders(ctx, b))
	return Chain{Client: newCoreClient(b).Client, CloudProvider: cloud.whole, WithoutOverlays: cloud.withoutOverlays}
}
