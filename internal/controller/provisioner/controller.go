// Package provisioner runs upstream's provisioner so that each of its passes is a scheduling round, in which the cloud
// provider hides the offerings that a pool cannot use, and the labels that no pod looks at. See designs/fast-path.md.
// It also lets packing take over a pass once its batch of pods is complete. See designs/packing.md.
package provisioner

import (
	"context"

	"github.com/awslabs/operatorpkg/reconciler"
	"github.com/awslabs/operatorpkg/singleton"
	"github.com/samber/lo"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/upstream"
)

// A Launcher schedules a batch of pods and makes their claims, in upstream's place.
type Launcher interface {
	// Wanted is asked for each batch. If it is false, upstream goes on by itself.
	Wanted(context.Context) bool
	Launch(context.Context) (scheduler.Results, error)
}

// Controller stands in for upstream's provisioner, under its name.
type Controller struct {
	*provisioning.Provisioner
	Cluster *state.Cluster
	// StartRound returns the context for one pass.
	StartRound func(context.Context) context.Context
	// Launcher may be nil. With one, the provisioner's client must be decorated by [Client].
	Launcher Launcher
}

// Register adds the controller to the manager.
func (c Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.Name()).WatchesRawSource(singleton.Source()).Complete(singleton.AsReconciler(c))
}

// Reconcile runs one round.
func (c Controller) Reconcile(ctx context.Context) (reconciler.Result, error) {
	if c.Launcher == nil {
		return c.Provisioner.Reconcile(c.StartRound(ctx))
	}
	batch := &batchEnd{stop: c.Launcher.Wanted}
	result, err := c.Provisioner.Reconcile(batch.into(c.StartRound(ctx)))
	if !batch.stopped {
		return result, err
	}
	results, err := c.Launcher.Launch(c.StartRound(injection.WithControllerName(ctx, c.Name())))
	if err != nil {
		return reconciler.Result{}, err
	}
	if options.FromContext(ctx).FeatureGates.CapacityBuffer {
		return c.tendBuffers(ctx, results)
	}
	return reconciler.Result{RequeueAfter: singleton.RequeueImmediately}, nil
}

// tendBuffers does the rest of upstream's pass. It notes the nodes that hold a CapacityBuffer's room, which keeps them
// from being removed as empty. Only a pass of upstream's own can write a buffer's status, so one follows as soon as
// there is nothing that it would launch.
func (c Controller) tendBuffers(ctx context.Context, results scheduler.Results) (reconciler.Result, error) {
	counts := map[string]int{}
	for _, node := range results.ExistingNodes {
		if held := lo.CountBy(node.Pods, provisioning.IsVirtualPod); held > 0 {
			counts[node.ProviderID()] = held
		}
	}
	c.Cluster.UpdateBufferPodCounts(counts)
	upstream.TriggerProvisioning(c.Provisioner)
	if len(results.NewNodeClaims) > 0 {
		return reconciler.Result{RequeueAfter: singleton.RequeueImmediately}, nil
	}
	atOnce := *options.FromContext(ctx)
	atOnce.BatchIdleDuration = 0
	return c.Provisioner.Reconcile(c.StartRound(options.ToContext(ctx, &atOnce)))
}
