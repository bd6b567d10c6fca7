package operator

import (
	"context"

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
		w.retries = fastpath.RetrySoon(fastpath.ForRounds(w.cloudProvider))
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
