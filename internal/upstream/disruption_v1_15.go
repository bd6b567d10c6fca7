//go:build !karpenter1_14

package upstream

import (
	"context"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/cost"
	disruptionutils "sigs.k8s.io/karpenter/pkg/utils/disruption"
)

// BaseDisruptionCost is that of a node with no pods.
const BaseDisruptionCost = disruptionutils.PerNodeBaseDisruptionCost

// DisruptionMethods returns the methods that the disruption controller has by default.
func DisruptionMethods(ctx context.Context, clk clock.Clock, cluster *state.Cluster, kube client.Client, provisioner *provisioning.Provisioner,
	provider cloudprovider.CloudProvider, recorder events.Recorder, queue *disruption.Queue) []disruption.Method {
	return disruption.NewMethods(ctx, clk, cluster, kube, provisioner, provider, recorder, queue)
}

// NewDisruptionController builds the disruption controller with the given methods.
func NewDisruptionController(ctx context.Context, clk clock.Clock, cluster *state.Cluster, kube client.Client, provisioner *provisioning.Provisioner,
	provider cloudprovider.CloudProvider, recorder events.Recorder, queue *disruption.Queue, costs *cost.ClusterCost, methods []disruption.Method) *disruption.Controller {
	return disruption.NewController(ctx, clk, kube, provisioner, provider, recorder, cluster, queue, costs, disruption.WithMethods(methods...))
}

// DefaultSpreadKeys returns the topology keys of the spreads that the scheduler gives to pods that have none.
func DefaultSpreadKeys(ctx context.Context) []string {
	defaults := lo.FromPtr(lo.FromPtr(options.FromContext(ctx).SchedulerConfig).PodTopologySpread).DefaultConstraints
	return lo.Map(defaults, func(spread corev1.TopologySpreadConstraint, _ int) string { return spread.TopologyKey })
}

// SimulateConsolidation places the candidates' pods as consolidation would.
func SimulateConsolidation(ctx context.Context, kube client.Client, cluster *state.Cluster, provisioner *provisioning.Provisioner, clk clock.Clock,
	recorder events.Recorder, candidates ...*disruption.Candidate) (scheduler.Results, error) {
	return disruption.SimulateScheduling(ctx, kube, cluster, provisioner, clk, recorder, []scheduler.Options{scheduler.IsConsolidationSimulation}, disruption.SimulationOptions{}, candidates...)
}

// BudgetUsage returns, by pool, the nodes that a budget's percentage is of, and how many of them use it up.
func BudgetUsage(nodes []*state.StateNode) (counted, disrupting map[string]int) {
	return disruption.NodePoolStatsFromNodes(nodes, karpv1.DisruptionReasonUnderutilized)
}

// NewStaticDrift returns the method that replaces a static pool's drifted nodes.
func NewStaticDrift(cluster *state.Cluster, provisioner *provisioning.Provisioner, provider cloudprovider.CloudProvider, recorder events.Recorder) disruption.Method {
	return disruption.NewStaticDrift(cluster, provisioner, provider, recorder)
}
