//go:build karpenter1_14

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
	"sigs.k8s.io/karpenter/pkg/state/cost"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
)

// BaseDisruptionCost is that of a node with no pods.
const BaseDisruptionCost = disruption.PerNodeBaseDisruptionCost

// DisruptionMethods returns the methods that the disruption controller has by default.
func DisruptionMethods(_ context.Context, clk clock.Clock, cluster *state.Cluster, kube client.Client, provisioner *provisioning.Provisioner,
	provider cloudprovider.CloudProvider, recorder events.Recorder, queue *disruption.Queue) []disruption.Method {
	return disruption.NewMethods(clk, cluster, kube, provisioner, provider, recorder, queue)
}

// NewDisruptionController builds the disruption controller with the given methods.
func NewDisruptionController(_ context.Context, clk clock.Clock, cluster *state.Cluster, kube client.Client, provisioner *provisioning.Provisioner,
	provider cloudprovider.CloudProvider, recorder events.Recorder, queue *disruption.Queue, costs *cost.ClusterCost, methods []disruption.Method) *disruption.Controller {
	return disruption.NewController(clk, kube, provisioner, provider, recorder, cluster, queue, costs, disruption.WithMethods(methods...))
}

// DefaultSpreadKeys returns nothing, as this line has no default spreads.
func DefaultSpreadKeys(context.Context) []string { return nil }

// SimulateConsolidation places the candidates' pods as consolidation would.
func SimulateConsolidation(ctx context.Context, kube client.Client, cluster *state.Cluster, provisioner *provisioning.Provisioner, clk clock.Clock,
	recorder events.Recorder, candidates ...*disruption.Candidate) (scheduler.Results, error) {
	return disruption.SimulateScheduling(ctx, kube, cluster, provisioner, clk, recorder, []scheduler.Options{scheduler.IsConsolidationSimulation}, candidates...)
}

// BudgetUsage returns, by pool, the nodes that a budget's percentage is of, and how many of them use it up.
func BudgetUsage(nodes []*state.StateNode) (counted, disrupting map[string]int) {
	// v1.14 exports only what is left of a budget, and only for a whole cluster.
	poolOf := func(node *state.StateNode) string { return node.Labels()[karpv1.NodePoolLabelKey] }
	inService := lo.Filter(nodes, func(node *state.StateNode, _ int) bool {
		return node.Managed() && node.Initialized() && !node.NodeClaim.StatusConditions().IsTrue(karpv1.ConditionTypeInstanceTerminating)
	})
	return lo.CountValuesBy(inService, poolOf), lo.CountValuesBy(lo.Filter(inService, func(node *state.StateNode, _ int) bool {
		return node.MarkedForDeletion() || nodeutils.GetCondition(node.Node, corev1.NodeReady).Status != corev1.ConditionTrue
	}), poolOf)
}

// NewStaticDrift returns the method that replaces a static pool's drifted nodes.
func NewStaticDrift(cluster *state.Cluster, provisioner *provisioning.Provisioner, provider cloudprovider.CloudProvider, _ events.Recorder) disruption.Method {
	return disruption.NewStaticDrift(cluster, provisioner, provider)
}
