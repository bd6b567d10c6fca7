// Package operator wires upstream Karpenter's parts together with Plumbline's. This file follows the order in which
// the parts depend on each other; each feature's own wiring is in a file named after it, and does nothing when its
// gate is off.
package operator

import (
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscloudprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	"github.com/aws/karpenter-provider-aws/pkg/cloudprovider/registrationhooks"
	awscontrollers "github.com/aws/karpenter-provider-aws/pkg/controllers"
	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/patrickmn/go-cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/metrics"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	corecontrollers "sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/node/health"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/fastpath"
	"github.com/plumbline/plumbline/internal/providers/zone"
	"github.com/plumbline/plumbline/internal/respell"
	"github.com/plumbline/plumbline/internal/settings"
)

// Run reads the flags and variables, and runs the controller until the process ends.
func Run() error {
	config, err := settings.FromEnvironment()
	if err != nil {
		return err
	}
	ctx, core := coreoperator.NewOperator()
	log.FromContext(ctx).Info("starting Plumbline", "version", coreoperator.Version, "gates", config.Gates)
	w := &wiring{settings: config}
	ctx = w.buildOperator(ctx, core)
	w.buildProviders(ctx)
	if err := w.buildCloudProvider(ctx); err != nil {
		return err
	}
	if err := w.buildControllers(ctx); err != nil {
		return err
	}
	w.WithControllers(ctx, w.controllers...).Start(ctx)
	return nil
}

// wiring is upstream's operator, whose providers the features replace with decorated ones, and what is built on it.
type wiring struct {
	*awsoperator.Operator
	settings settings.Settings

	// launchAPI is the EC2 client that launches and terminates instances.
	launchAPI sdk.EC2API
	// launchTemplates serves launches. The operator's LaunchTemplateProvider serves the EC2NodeClass controller.
	launchTemplates launchtemplate.Provider
	// instanceTypes serves the cloud provider.
	instanceTypes instancetype.Provider
	// coreClient is the client that core's controllers are given.
	coreClient client.Client
	taps       explainTaps
	respelling *respell.Client
	zones      zone.Provider
	retries    *fastpath.Retries
	launches   *fastpath.Launches

	withoutOverlays, cloudProvider cloudprovider.CloudProvider
	cluster                        *state.Cluster
	controllers                    []controller.Controller
}

func (w *wiring) buildOperator(ctx context.Context, core *coreoperator.Operator) context.Context {
	w.tapVerdicts(core)
	ctx, w.Operator = awsoperator.NewOperator(ctx, w.withoutTemplateAdoption(core))
	w.Manager = core.Manager
	w.launchAPI = w.EC2API
	w.instanceTypes = w.InstanceTypesProvider
	w.coreClient = w.GetClient()
	if coreoptions.FromContext(ctx).FeatureGates.ReservedCapacity {
		awsv1.CapacityReservationsEnabled = true
	}
	return ctx
}

// buildProviders replaces the operator's instance provider, so that all its users share one instance cache.
func (w *wiring) buildProviders(ctx context.Context) {
	zonalLaunches := w.useZonalTemplates(ctx)
	w.launchTemplates = w.LaunchTemplateProvider
	w.completeJoiningNodes()
	w.tapRefusals()
	w.InstanceProvider = zonalLaunches(instance.NewDefaultProvider(ctx, w.Config.Region, w.EventRecorder, w.launchAPI,
		w.UnavailableOfferingsCache, w.SubnetProvider, w.launchTemplates, w.CapacityReservationProvider,
		w.PlacementGroupProvider, w.ZonalShiftProvider, cache.New(cache.NoExpiration, cache.NoExpiration)))
	w.learnZones()
	w.speedUpProviders()
}

func (w *wiring) buildCloudProvider(ctx context.Context) error {
	provider := awscloudprovider.New(w.instanceTypes, w.InstanceProvider, w.EventRecorder,
		w.GetClient(), w.AMIProvider, w.SecurityGroupProvider, w.CapacityReservationProvider, w.PlacementGroupProvider,
		w.InstanceTypeStore, w.CABundle,
		awscloudprovider.WithLegacyRepairPolicies(coreoptions.FromContext(ctx).LegacyNodeRepair),
		awscloudprovider.WithRebootForRepair(awsoptions.FromContext(ctx).FeatureGates.RebootForRepair))
	w.withoutOverlays = metrics.Decorate(w.withTrueZoneIDs(provider))
	w.cloudProvider = overlay.Decorate(w.withoutOverlays, w.GetClient(), w.InstanceTypeStore)
	w.speedUpCloudProvider()

	repairPolicies, err := health.NewRepairPolicyMatcher(ctx, w.cloudProvider)
	if err != nil {
		return fmt.Errorf("reading the node repair policies: %w", err)
	}
	w.cluster = state.NewCluster(w.Clock, w.coreClient, w.cloudProvider, state.WithRepairPolicyMatcher(repairPolicies))
	return nil
}

func (w *wiring) buildControllers(ctx context.Context) error {
	core := corecontrollers.NewControllers(ctx, w.Manager, w.Clock, w.coreClient, w.EventRecorder, w.cloudProvider,
		w.withoutOverlays, w.cluster, w.InstanceTypeStore, w.PredictionStore,
		corecontrollers.WithRegistrationHook(registrationhooks.NewPlacementGroupRegistrationHook(w.InstanceProvider)))
	aws := awscontrollers.NewControllers(ctx, w.Manager, w.Config, w.Clock, w.EC2API, w.GetClient(), w.EventRecorder,
		w.UnavailableOfferingsCache, w.SSMCache, w.ValidationCache, w.RecreationCache, w.cloudProvider, w.SubnetProvider,
		w.SecurityGroupProvider, w.InstanceProfileProvider, w.InstanceProvider, w.PricingProvider, w.AMIProvider,
		w.LaunchTemplateProvider, w.VersionProvider, w.InstanceTypesProvider, w.CapacityReservationProvider,
		w.PlacementGroupProvider, w.AMIResolver, w.ZonalShiftProvider, w.InstanceStatusProvider, w.CABundle, w.CELEnvironment)
	w.controllers = slices.Concat(core, aws, w.controllers)

	// Features that add to upstream's controllers, or wrap one.
	for _, wire := range []func(context.Context) error{
		w.labelZones,
		w.syncTemplates,
		w.checkConfiguration,
		w.explainStuckPods,
		w.speedUpProvisioner,
		w.spareNewInstances,
	} {
		if err := wire(ctx); err != nil {
			return err
		}
	}
	return nil
}
