package operator

import (
	"context"

	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awsinstance "github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	awsinstancetype "github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	awslaunchtemplate "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	awssubnet "github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	corecloudprovider "sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/metrics"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"

	"github.com/plumbline/plumbline/internal/controller/retry"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/pkg/cloudprovider"
	"github.com/plumbline/plumbline/pkg/providers/instance"
	"github.com/plumbline/plumbline/pkg/providers/instancetype"
	"github.com/plumbline/plumbline/pkg/providers/launchtemplate"
	"github.com/plumbline/plumbline/pkg/providers/subnet"
)

// newProviders decorates upstream's providers, innermost first.
func newProviders(ctx context.Context, b base) providers {
	p := providers{subnets: b.SubnetProvider, instanceTypes: b.InstanceTypesProvider, launchTemplates: b.LaunchTemplateProvider}
	if b.Gates.ZoneIDAtBoot {
		p.zonalTemplates = newZonalTemplates(withoutUserDataInLog(ctx), b)
		p.launchTemplates = p.zonalTemplates
	}
	p.launchTemplates = userDataHidden{p.launchTemplates}
	// The EC2NodeClass controller validates a class as it is written. Only launches change its user data.
	forLaunches, ec2 := p.launchTemplates, sdk.EC2API(b.EC2API)
	if b.Gates.TemplateSync {
		forLaunches = launchtemplate.WithStandIns(launchtemplate.WithMergedTaints(forLaunches, b.EventRecorder), b.EventRecorder)
	}
	if b.Gates.Explain {
		p.refusals = newRefusals(ec2)
		ec2 = p.refusals
	}
	p.instances = newInstanceProvider(ctx, b, ec2, forLaunches)
	if b.Gates.ZoneIDAtBoot {
		p.instances = instance.WithZonalTemplates(p.instances, p.zonalTemplates)
	}
	if b.Gates.ZoneIDTopology {
		p.instances = instance.WithZoneObserver(p.instances, b.zones.Learn)
		p.subnets = subnet.WithZoneIDFilter(subnet.WithZoneObserver(p.subnets, b.zones.Learn), b.EventRecorder)
	}
	if b.Gates.FastPath {
		p.instances = instance.WithClaimedTypesOnly(p.instances)
		p.instanceTypes = instancetype.WithCache(p.instanceTypes, b.UnavailableOfferingsCache, b.CapacityReservationProvider, b.Clock)
	}
	return p
}

// newCloudProviders decorates upstream's CloudProvider, innermost first.
func newCloudProviders(ctx context.Context, b base, p providers) cloudProviders {
	aws := newAWSCloudProvider(ctx, b, p)
	if b.Gates.ZoneIDTopology {
		aws = cloudprovider.WithTrueZoneIDs(aws, b.zones.ID)
	}
	if b.Gates.Rollouts {
		aws = cloudprovider.WithMaxAge(aws, b.GetClient(), b.Clock)
	}
	c := cloudProviders{withoutOverlays: metrics.Decorate(aws), capacityErrors: retry.NewSignal()}
	c.whole = overlay.Decorate(c.withoutOverlays, b.GetClient(), b.InstanceTypeStore)
	if b.Gates.FastPath || b.Gates.ConsolidationFastPath {
		c.whole = cloudprovider.WithUsableOfferings(c.whole)
	}
	if b.Gates.ConsolidationFastPath {
		c.whole = proof.WithNarrowing(c.whole)
	}
	if b.Gates.FastPath {
		c.whole, c.forCollector = cloudprovider.WithNewInstancesSpared(prune.Provider{CloudProvider: c.whole}, b.GetClient())
		c.whole = cloudprovider.WithCapacityErrorHook(c.whole, c.capacityErrors.Raise)
	}
	return c
}

// providers take the place of the operator's own.
type providers struct {
	subnets         awssubnet.Provider
	instanceTypes   awsinstancetype.Provider
	launchTemplates awslaunchtemplate.Provider
	instances       awsinstance.Provider
	// These are nil while their gates are off.
	zonalTemplates *launchtemplate.ZonalProvider
	refusals       *refusals
}

// cloudProviders are the places at which controllers take hold of the chain.
type cloudProviders struct {
	whole, withoutOverlays corecloudprovider.CloudProvider
	// forCollector is nil, and capacityErrors is never raised, unless FastPath is on.
	forCollector   corecloudprovider.CloudProvider
	capacityErrors retry.Signal
}
