package packing

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/metrics"

	"github.com/plumbline/plumbline/internal/controller/provisioner"
	"github.com/plumbline/plumbline/internal/scheduling/packing"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

// leastPatience is added to the time that upstream's scheduler took, to give packing's deadline. That is for a starved
// process: the search bounds its own work, at a fraction of a second for each pool.
const leastPatience = 5 * time.Second

// Launcher implements [provisioner.Launcher]. Its provisioner's client must be decorated by [provisioner.Client].
type Launcher struct {
	proof.Sources
	Ledger *Ledger
}

// Wanted tells whether any pool has opted in.
func (l Launcher) Wanted(ctx context.Context) bool {
	pools, err := packing.Pools(ctx, l.Kube)
	return err == nil && len(pools) > 0
}

// Launch has upstream schedule the pods, and makes the claims. It returns upstream's own results.
func (l Launcher) Launch(ctx context.Context) (scheduler.Results, error) {
	// The scheduler overwrites what it had planned for each pod, so that is noted as it lists them.
	planned, began := packing.Plans{}, time.Now()
	results, err := l.Provisioner.Schedule(provisioner.Overhearing(ctx, func(pod *corev1.Pod) {
		if claim := l.Cluster.PodNodeClaimMapping(client.ObjectKeyFromObject(pod)); claim != "" {
			planned[pod.UID] = claim
		}
	}))
	if err != nil {
		return results, err
	}
	claims := results.NewNodeClaims
	if err := guarded(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, leastPatience+time.Since(began))
		defer cancel()
		packed, err := l.pack(ctx, results, planned)
		claims = lo.Ternary(err == nil, packed, claims)
		return err
	}); err != nil {
		launches.WithLabelValues(outcomeOf(err)).Inc()
		log.FromContext(ctx).Error(err, "launching without packing")
	}
	if len(claims) == 0 {
		return results, nil
	}
	_, err = l.Provisioner.CreateNodeClaims(ctx, claims, provisioning.WithReason(metrics.ProvisionedReason), provisioning.RecordPodNomination)
	if err := guarded(ctx, func() error { return l.Ledger.charge(ctx, claims) }); err != nil {
		log.FromContext(ctx).Error(err, "failed recording a move that did not pay")
	}
	return results, err
}

func (l Launcher) pack(ctx context.Context, results scheduler.Results, planned packing.Plans) ([]*scheduler.NodeClaim, error) {
	pools, err := packing.Pools(ctx, l.Kube)
	if err != nil {
		return nil, err
	}
	needed, awaited := packing.WithoutRepeats(results, pools, planned)
	if len(needed) < len(results.NewNodeClaims) {
		launches.WithLabelValues(outcomeAwaited).Inc()
		l.Cluster.UpdatePodToNodeClaimMapping(awaited)
	}
	results.NewNodeClaims = needed
	launch, err := packing.Repack(ctx, l.Sources, results)
	for name, pool := range launch.Pools {
		launches.WithLabelValues(string(pool.Outcome)).Inc()
		log.FromContext(ctx).Info("weighed a launch", "NodePool", name, "outcome", pool.Outcome, "hourly", pool.Price, "hourly-unpacked", pool.PlainPrice)
	}
	return launch.Claims, err
}
