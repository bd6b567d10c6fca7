package operator

import (
	"context"

	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	decorators "github.com/plumbline/plumbline/internal/cloudprovider"
	"github.com/plumbline/plumbline/internal/controllers/zonelabel"
	"github.com/plumbline/plumbline/internal/providers/subnet"
	"github.com/plumbline/plumbline/internal/respell"
)

// learnZones must come after the instance provider is built.
func (w *wiring) learnZones() {
	if !w.settings.Gates.ZoneIDTopology {
		return
	}
	// The zones are learned before the annotation leaves any out.
	w.SubnetProvider = subnet.ByZoneID(w.zones.Subnets(w.SubnetProvider), w.EventRecorder)
	w.InstanceProvider = w.zones.Instances(w.InstanceProvider)
	w.respelling = respell.NewClient(w.coreClient, w.zones.IDs)
	w.coreClient = w.respelling
}

func (w *wiring) withTrueZoneIDs(provider cloudprovider.CloudProvider) cloudprovider.CloudProvider {
	if !w.settings.Gates.ZoneIDTopology {
		return provider
	}
	return decorators.WithTrueZoneIDs(provider, &w.zones)
}

func (w *wiring) labelZones(context.Context) error {
	if w.settings.Gates.ZoneIDTopology {
		w.controllers = append(w.controllers, w.respelling, zonelabel.NewController(w.GetClient(), w.cloudProvider, w.EventRecorder))
	}
	return nil
}
