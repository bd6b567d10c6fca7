// Package operator wires upstream Karpenter's parts together with Plumbline's, and does nothing else. Each step takes
// what it needs and returns what it built. Start at Run; decorators.go has the whole chain of decorators.
package operator

import (
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	"github.com/awslabs/operatorpkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/log"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/controller/intercept/interlock"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/internal/zones"
)

// Run reads the flags and variables, and runs the controller until the process ends.
func Run() error {
	config, err := settings.FromEnvironment()
	if err != nil {
		return err
	}
	ctx, core := coreoperator.NewOperator()
	log.FromContext(ctx).Info("starting Plumbline", "version", coreoperator.Version, "gates", config.Gates)

	ctx, base := newBase(ctx, core, config)
	providers := newProviders(ctx, base)
	cloud := newCloudProviders(ctx, base, providers)
	cluster, err := newCluster(ctx, base, cloud, newCoreClient(base))
	if err != nil {
		return err
	}
	controllers, err := newControllers(ctx, parts{base, providers, cloud, cluster, newLedger(base, cluster)})
	if err != nil {
		return err
	}
	base.WithControllers(ctx, controllers...).Start(ctx)
	return nil
}

// base is upstream's operator and our settings. Its providers are upstream's own, and are never replaced.
type base struct {
	*awsoperator.Operator
	settings.Settings
	// zones is learned from the subnets and instances that Karpenter describes anyway.
	zones *zones.Account
	// podEvents is nil unless Explain is on.
	podEvents *podEvents
	// witness is nil unless DisruptionReports is on.
	witness *witness
	// interlock stands between edits in place and disruptions.
	interlock *interlock.Interlock
}

func newBase(ctx context.Context, core *coreoperator.Operator, config settings.Settings) (context.Context, base) {
	tapped, podEvents := *core, (*podEvents)(nil)
	if config.Gates.Explain {
		podEvents = newPodEvents(core)
		tapped.EventRecorder = podEvents
	}
	var deletions *witness
	if config.Gates.DisruptionReports {
		tapped, deletions = withWitness(tapped)
	}
	shown := &tapped
	if config.Gates.ZoneIDAtBoot {
		shown = upstream.WithoutElection(shown)
	}
	ctx, operator := awsoperator.NewOperator(ctx, shown)
	operator.Operator = &tapped
	if coreoptions.FromContext(ctx).FeatureGates.ReservedCapacity {
		awsv1.CapacityReservationsEnabled = true
	}
	return ctx, base{Operator: operator, Settings: config, zones: zones.NewAccount(), podEvents: podEvents, witness: deletions, interlock: interlock.New(core.Clock)}
}

// parts is all that controllers are built from.
type parts struct {
	base
	providers providers
	cloud     cloudProviders
	cluster   cluster
	// ledger is shared by packing's launches and its moves.
	ledger *ledger
}

// A feature adds controllers to upstream's, or wraps some of them.
type feature struct {
	on   bool
	wire func(parts, []controller.Controller) ([]controller.Controller, error)
}

func newControllers(ctx context.Context, p parts) (controllers []controller.Controller, err error) {
	controllers = slices.Concat(coreControllers(ctx, p), awsControllers(ctx, p))
	for _, f := range []feature{
		{p.Gates.ZoneIDAtBoot, zoneIDAtBoot},
		{p.Gates.ZoneIDTopology, zoneIDTopology},
		{p.Gates.TemplateSync, templateSync},
		{p.Gates.Explain, explanations},
		{p.Gates.DisruptionReports, disruptionReports},
		{p.Gates.ConsolidationFastPath || p.Gates.Packing || p.Gates.Rollouts, func(p parts, all []controller.Controller) ([]controller.Controller, error) {
			return ownMethods(ctx, p, all)
		}},
		{p.Gates.Rollouts, wakingRolls},
		{p.Gates.Packing, billGauges},
		{p.Gates.FastPath, fastPath},
		{p.Gates.FastPath || p.Gates.Packing, ownProvisioner},
	} {
		if !f.on {
			continue
		}
		if controllers, err = f.wire(p, controllers); err != nil {
			return nil, err
		}
	}
	return controllers, nil
}
