package operator

import (
	"context"
	"errors"

	"github.com/awslabs/operatorpkg/controller"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/disruption"
	metricsnodepool "sigs.k8s.io/karpenter/pkg/controllers/metrics/nodepool"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state/informer"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/state/cost"

	"github.com/plumbline/plumbline/internal/controller/disruption"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// disrupting is what the methods of disruption are built from.
type disrupting struct {
	proof.Sources
	queue *coredisruption.Queue
}

// noRound is for a cloud provider that lacks the fast path's decorators.
func noRound(ctx context.Context) context.Context { return ctx }

// simulationRound is what starts each simulation of ours.
func (p parts) simulationRound() func(context.Context) context.Context {
	if p.Gates.FastPath || p.Gates.ConsolidationFastPath {
		return prune.StartRound
	}
	return noRound
}

// newMethods returns the methods in the order in which they are tried, and the controllers that ours need.
func newMethods(ctx context.Context, p parts, d disrupting) (methods []coredisruption.Method, added []controller.Controller, err error) {
	if p.Gates.ConsolidationFastPath {
		methods, err = disruption.NewMethods(ctx, d.Sources, d.queue)
	} else {
		methods = upstream.DisruptionMethods(ctx, d.Clock, d.Cluster, d.Kube, d.Provisioner, d.Provider, d.Recorder, d.queue)
	}
	if err == nil && p.Gates.Packing {
		methods, err = withPacking(p, d, methods)
	}
	if err == nil && p.Gates.Rollouts {
		methods, added, err = withRollouts(p, d, methods)
	}
	return methods, added, err
}

// ownMethods builds the disruption controller again, with our methods. It needs the account of the cluster's
// cost, and upstream hands out none. So each controller that shares that account is built again too, around a new one.
// On the fast path, those that fill the cluster state with Nodes and NodeClaims get a client that makes these smaller.
func ownMethods(ctx context.Context, p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	provisioner, noProvisioner := upstream.Find[*provisioning.Provisioner](controllers)
	queue, noQueue := upstream.Find[*coredisruption.Queue](controllers)
	if err := errors.Join(noProvisioner, noQueue); err != nil {
		return nil, err
	}
	kube, provider, cluster := p.cluster.client.Client, p.cloud.whole, p.cluster.state
	methods, added, err := newMethods(ctx, p, disrupting{
		Clock: p.Clock, Kube: kube, Cluster: cluster, Provisioner: provisioner, Provider: provider, Recorder: p.EventRecorder, queue: queue,
	})
	forPasses, forState := kube, kube
	if p.Gates.ConsolidationFastPath {
		forPasses, forState = disruption.Client{Client: kube}, disruption.StateClient{Client: kube}
	}
	costs := cost.NewClusterCost(ctx, provider, kube)
	err = errors.Join(err,
		rebuild(controllers, upstream.NewDisruptionController(ctx, p.Clock, cluster, forPasses, provisioner, provider, p.EventRecorder, queue, costs, methods)),
		rebuild(controllers, informer.NewNodePoolController(kube, provider, cluster, costs)),
		rebuild(controllers, informer.NewNodeController(forState, cluster)),
		rebuild(controllers, informer.NewNodeClaimController(forState, provider, cluster, costs)),
		rebuild(controllers, informer.NewPricingController(kube, provider, costs)))
	if !options.FromContext(ctx).DisableClusterStateObservability {
		err = errors.Join(err, rebuild(controllers, metricsnodepool.NewController(kube, provider, costs)))
	}
	return append(controllers, added...), err
}

// rebuild puts a controller in the place of the one of its type.
func rebuild[T controller.Controller](controllers []controller.Controller, anew T) error {
	replaced, err := upstream.Replace(controllers, func(T) controller.Controller { return anew })
	copy(controllers, replaced)
	return err
}
