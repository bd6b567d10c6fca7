package operator

import (
	"context"

	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/awslabs/operatorpkg/controller"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"

	"github.com/plumbline/plumbline/internal/controller/check"
	explaincontroller "github.com/plumbline/plumbline/internal/controller/explain"
	"github.com/plumbline/plumbline/internal/controller/intercept"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// The explainer listens in on Karpenter in two places: what it says of pods, and what EC2 says of its fleets.
type (
	podEvents = intercept.PodEvents
	refusals  = intercept.Refusals
)

func newPodEvents(core *coreoperator.Operator) *podEvents {
	return intercept.NewPodEvents(core.EventRecorder, core.Clock)
}

func newRefusals(ec2 sdk.EC2API) *refusals { return intercept.NewRefusals(ec2) }

// explanations adds the controllers that report mistakes in pools and classes, and explain stuck pods.
func explanations(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	obstacles := intercept.Obstacles{
		InstanceTypes: p.InstanceTypesProvider, Prices: p.PricingProvider, Shifts: p.ZonalShiftProvider, Refusals: p.providers.refusals,
	}
	cluster := podcause.Cluster{
		Client: p.GetClient(), State: p.cluster.state, InstanceTypes: p.cloud.whole.GetInstanceTypes, Obstacle: obstacles.Of, Clock: p.Clock,
		ZoneIDTopology: p.Gates.ZoneIDTopology,
	}
	return append(controllers,
		check.NewController(p.GetClient(), p.Clock, p.EventRecorder, p.InstanceTypesProvider,
			check.Selectors{Subnets: p.providers.subnets, SecurityGroups: p.SecurityGroupProvider, AMIs: p.AMIProvider}),
		explaincontroller.NewController(explaincontroller.Options{
			Pods: p.GetClient(), State: p.cluster.state, PodEvents: p.podEvents, Refusals: p.providers.refusals, Clock: p.Clock,
			NewExplainer: func(ctx context.Context) (explaincontroller.Explainer, error) { return podcause.New(ctx, cluster) },
		})), nil
}
