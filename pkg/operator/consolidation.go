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
	"github.com/plumbline/plumbline/internal/upstream"
)

// fastConsolidation builds the disruption controller again, with our methods. It needs the account of the cluster's
// cost, and upstream hands out none. So each controller that shares that account is built again too, around a new one.
// Those that fill the cluster state with Nodes and NodeClaims get a client that makes these smaller.
func fastConsolidation(ctx context.Context, p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	provisioner, noProvisioner := upstream.Find[*provisioning.Provisioner](controllers)
	queue, noQueue := upstream.Find[*coredisruption.Queue](controllers)
	if err := errors.Join(noProvisioner, noQueue); err != nil {
		return nil, err
	}
	kube, provider, cluster := p.cluster.client.Client, p.cloud.whole, p.cluster.state
	methods, err := disruption.NewMethods(ctx, proof.Sources{
		Clock: p.Clock, Kube: kube, Cluster: cluster, Provisioner: provisioner, Provider: provider, Recorder: p.EventRecorder,
	}, queue)
	costs := cost.NewClusterCost(ctx, provider, kube)
	err = errors.Join(err,
		rebuild(controllers, upstream.NewDisruptionController(ctx, p.Clock, cluster, disruption.Client{Client: kube}, provisioner, provider, p.EventRecorder, queue, costs, methods)),
		rebuild(controllers, informer.NewNodePoolController(kube, provider, cluster, costs)),
		rebuild(controllers, informer.NewNodeController(disruption.StateClient{Client: kube}, cluster)),
		rebuild(controllers, informer.NewNodeClaimController(disruption.StateClient{Client: kube}, provider, cluster, costs)),
		rebuild(controllers, informer.NewPricingController(kube, provider, costs)))
	if !options.FromContext(ctx).DisableClusterStateObservability {
		err = errors.Join(err, rebuild(controllers, metricsnodepool.NewController(kube, provider, costs)))
	}
	return controllers, err
}

// rebuild puts a controller in the place of the one of its type.
func rebuild[T controller.Controller](controllers []controller.Controller, anew T) error {
	replaced, err := upstream.Replace(controllers, func(T) controller.Controller { return anew })
	copy(controllers, replaced)
	return err
}
