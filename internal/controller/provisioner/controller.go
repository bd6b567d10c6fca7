// Package provisioner runs upstream's provisioner so that each of its passes is a scheduling round, in which the cloud
// provider hides the offerings that a pool cannot use, and the labels that no pod looks at. See designs/fast-path.md.
package provisioner

import (
	"context"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// Controller stands in for upstream's provisioner, under its name.
type Controller struct {
	*provisioning.Provisioner
	kube    client.Reader
	cluster *state.Cluster
}

// NewController takes a provisioner whose cloud provider is decorated by [prune.UsableOfferings] and
// [prune.Provider], and whose client by [prune.Client].
func NewController(upstream *provisioning.Provisioner, kube client.Reader, cluster *state.Cluster) Controller {
	return Controller{upstream, kube, cluster}
}

// Register adds the controller to the manager.
func (c Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile runs one round.
func (c Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	return c.Provisioner.Reconcile(prune.StartProvisioningRound(ctx, c.kube, c.cluster))
}
