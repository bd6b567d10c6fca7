package operator

import (
	"context"

	"github.com/aws/karpenter-provider-aws/pkg/controllers/nodeclaim/garbagecollection"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"

	"github.com/plumbline/plumbline/internal/fastpath"
)

// speedUpProviders must come after the instance provider is built.
func (w *wiring) speedUpProviders() {
	if w.settings.Gates.FastPath {
		w.instanceTypes = fastpath.Memoise(w.instanceTypes, w.UnavailableOfferingsCache, w.CapacityReservationProvider, w.Clock)
		w.InstanceProvider = fastpath.NarrowLaunches(w.InstanceProvider)
	}
}

// speedUpCloudProvider must come after the overlays.
func (w *wiring) speedUpCloudProvider() {
	if w.settings.Gates.FastPath {
		w.launches = fastpath.RememberLaunches(fastpath.ForRounds(w.cloudProvider))
		w.retries = fastpath.RetrySoon(w.launches)
		w.cloudProvider = w.retries
	}
}

func (w *wiring) speedUpProvisioner(context.Context) error {
	if !w.settings.Gates.FastPath {
		return nil
	}
	provisioner, index, err := find[*provisioning.Provisioner](w.controllers)
	if err != nil {
		return err
	}
	w.controllers[index] = fastpath.Provisioner{Provisioner: provisioner}
	w.controllers = append(w.controllers, w.retries.Controller(w.cluster.Synced, provisioner.TriggerReconcile))
	return nil
}

// spareNewInstances rebuilds upstream's collector of instances, so that faster launches cannot outrun their claims.
func (w *wiring) spareNewInstances(context.Context) error {
	if !w.settings.Gates.FastPath {
		return nil
	}
	_, index, err := find[*garbagecollection.Controller](w.controllers)
	if err != nil {
		return err
	}
	w.controllers[index] = garbagecollection.NewController(w.GetClient(), w.launches.ForCollector(w.GetClient()))
	return nil
}
