package operator

import (
	"context"

	"github.com/awslabs/operatorpkg/controller"
	coredisruption "sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/plumbline/plumbline/internal/controller/packing"
	"github.com/plumbline/plumbline/internal/controller/provisioner"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

type ledger = packing.Ledger

func newLedger(b base, c cluster) *ledger {
	return packing.NewLedger(proof.Sources{Clock: b.Clock, Kube: c.client.Client, Cluster: c.state, Recorder: b.EventRecorder})
}

// ownProvisioner wraps the provisioner for the fast path, for packing, or for both. No later feature can find upstream's.
func ownProvisioner(p parts, controllers []controller.Controller) ([]controller.Controller, error) {
	kube, cluster := p.cluster.client.Client, p.cluster.state
	return upstream.Replace(controllers, func(stock *provisioning.Provisioner) controller.Controller {
		own := provisioner.Controller{Provisioner: stock, Cluster: cluster, StartRound: noRound}
		if p.Gates.FastPath {
			own.StartRound = func(ctx context.Context) context.Context { return prune.StartProvisioningRound(ctx, kube, cluster) }
		}
		if p.Gates.Packing {
			own.Launcher = packing.Launcher{
				Clock: p.Clock, Kube: kube, Cluster: cluster, Provisioner: stock, Provider: p.cloud.whole, Recorder: p.EventRecorder, Ledger: p.ledger,
			}
		}
		return own
	})
}

// withPacking adds the moves that split a node, or replace several with several.
func withPacking(p parts, d disrupting, methods []coredisruption.Method) ([]coredisruption.Method, error) {
	return packing.After(methods, packing.Options{Sources: d.Sources, Queue: d.queue, Ledger: p.ledger, StartRound: p.simulationRound()})
}
