package operator

import (
	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclaim/garbagecollection"
	"github.com/awslabs/operatorpkg/controller"
	"github.com/samber/lo"
	metricsnode "sigs.k8s.io/karpenter/pkg/controllers/metrics/node"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/plumbline/plumbline/internal/controllers/nodemetrics"
	"github.com/plumbline/plumbline/internal/controllers/provisioner"
	"github.com/plumbline/plumbline/internal/controllers/retry"
	"github.com/plumbline/plumbline/internal/upstream"
)

// fastPath wraps the provisioner, and rebuilds the collector of instances so that faster launches cannot outrun their claims.
// It also paces the gauges of nodes, unless the user has turned those off.
func fastPath(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	controllers = lo.Map(controllers, func(c controller.Controller, _ int) controller.Controller {
		if gauges, found := c.(*metricsnode.Controller); found {
			return nodemetrics.Controller{Upstream: gauges, Clock: p.Clock}
		}
		return c
	})
	stock, err := upstream.Find[*provisioning.Provisioner](controllers)
	if err != nil {
		return nil, err
	}
	controllers, err = upstream.Replace(controllers, func(stock *provisioning.Provisioner) controller.Controller {
		return provisioner.NewController(stock, p.cluster.client.Client, p.cluster.state)
	})
	if err != nil {
		return nil, err
	}
	controllers, err = upstream.Replace(controllers, func(*garbagecollection.Controller) controller.Controller {
		return garbagecollection.NewController(p.GetClient(), p.cloud.forCollector)
	})
	return append(controllers, retry.NewController(p.cloud.capacityErrors, p.cluster.state.Synced, func() { upstream.TriggerProvisioning(stock) })), err
}
