package operator

import (
	"errors"

	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclaim/garbagecollection"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	metricsnode "sigs.k8s.io/karpenter/pkg/controllers/metrics/node"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/plumbline/plumbline/internal/controller/nodemetrics"
	"github.com/plumbline/plumbline/internal/controller/retry"
	"github.com/plumbline/plumbline/internal/upstream"
)

// fastPath retries after a capacity error, and rebuilds the collector of instances so that faster launches cannot outrun their claims.
// It also paces the gauges of nodes and claims, unless the user has turned those off.
func fastPath(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	controllers = lo.Map(controllers, func(c controller.Controller, _ int) controller.Controller {
		switch stock := c.(type) {
		case *metricsnode.Controller:
			return nodemetrics.Controller{Upstream: stock, Clock: p.Clock}
		case *status.GenericObjectController[*corev1.Node]:
			return nodemetrics.OfNodes(stock)
		case *status.Controller[*karpv1.NodeClaim]:
			return nodemetrics.OfClaims(stock)
		}
		return c
	})
	stock, noProvisioner := upstream.Find[*provisioning.Provisioner](controllers)
	queue, noQueue := upstream.Find[*disruption.Queue](controllers)
	if err := errors.Join(noProvisioner, noQueue); err != nil {
		return nil, err
	}
	controllers, err := upstream.Replace(controllers, func(*garbagecollection.Controller) controller.Controller {
		return garbagecollection.NewController(p.GetClient(), p.cloud.forCollector)
	})
	state := retry.Karpenter{Kube: p.GetClient(), Cluster: p.cluster.state, Queue: queue}
	return append(controllers, retry.NewController(p.cloud.capacityErrors, state, func() { upstream.TriggerProvisioning(stock) })), err
}
