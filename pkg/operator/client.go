package operator

import (
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/controller/provisioner"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
)

// coreClient is the client that core's controllers are given.
type coreClient struct {
	client.Client
	// respelling is nil unless ZoneIDTopology is on.
	respelling *zoneids.Client
}

// newCoreClient decorates the manager's client, innermost first.
func newCoreClient(b base) coreClient {
	kube := coreClient{Client: b.GetClient()}
	if b.Gates.TemplateSync {
		kube.Client = completingRegistrations(kube.Client, b)
	}
	if b.Gates.ZoneIDTopology {
		kube.respelling = zoneids.NewClient(kube.Client, b.zones.Map)
		kube.Client = kube.respelling
	}
	if b.Gates.FastPath {
		kube.Client = prune.Client{Client: kube.Client}
	}
	if b.Gates.Packing {
		kube.Client = provisioner.Client{Client: kube.Client}
	}
	return kube
}
