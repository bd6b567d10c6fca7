// Package nodemetrics paces upstream's controllers of the gauges that have a series for each node. They set every series
// anew every five or ten seconds, which in a large cluster at rest is most of what the process does.
package nodemetrics

import (
	"context"
	"time"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"k8s.io/utils/clock"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

const (
	// A pause of restFactor times the last run keeps the work to a hundredth of a core. longestRest is a usual scrape interval.
	restFactor  = 100
	longestRest = 30 * time.Second
)

// Upstream is the controller that is paced.
type Upstream interface {
	singleton.Reconciler
	Name() string
}

// Controller replaces upstream's controller of the karpenter_nodes_* gauges, under its name.
type Controller struct {
	Upstream
	Clock clock.PassiveClock
}

// Register adds the controller to the manager.
func (c Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile never asks to run sooner than upstream does.
func (c Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	began := c.Clock.Now()
	result, err := c.Upstream.Reconcile(ctx)
	if err == nil {
		result.RequeueAfter = max(result.RequeueAfter, min(restFactor*c.Clock.Since(began), longestRest))
	}
	return result, err
}
