package disruptionreports

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/upstream"
)

const countInterval = 15 * time.Second

var blockedGauge = prometheus.NewDesc("plumbline_nodes_blocked",
	"Nodes that are Running, Drifted or Deleting, by the first thing that holds up their consolidation, replacement or drain. The cause None is for the rest.",
	[]string{"nodepool", "state", "cause"}, nil)

type series struct {
	pool  string
	state nodecause.State
	cause nodecause.Cause
}

// Gauge counts nodes by what blocks their disruption. It runs no simulation.
type Gauge struct {
	kube    client.Client
	clock   clock.PassiveClock
	witness Witness
	// counts is empty on a standby, and after a failed count.
	counts atomic.Pointer[map[series]int]
}

// NewGauge returns the gauge.
func NewGauge(kube client.Client, clk clock.PassiveClock, witness Witness) *Gauge {
	return &Gauge{kube: kube, clock: clk, witness: witness}
}

// Register has the leader count at intervals. That takes every pod, which is too much for each scrape.
func (g *Gauge) Register(_ context.Context, m manager.Manager) error {
	return errors.Join(metrics.Registry.Register(g), m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			counts, err := g.count(ctx)
			g.counts.Store(&counts)
			if err != nil && ctx.Err() == nil {
				m.GetLogger().Error(err, "failed counting blocked nodes")
			}
		}, countInterval)
		return nil
	})))
}

// Describe implements prometheus.Collector.
func (*Gauge) Describe(out chan<- *prometheus.Desc) { out <- blockedGauge }

// Collect implements prometheus.Collector.
func (g *Gauge) Collect(out chan<- prometheus.Metric) {
	for s, count := range lo.FromPtr(g.counts.Load()) {
		out <- prometheus.MustNewConstMetric(blockedGauge, prometheus.GaugeValue, float64(count), s.pool, string(s.state), string(s.cause))
	}
}

func (g *Gauge) count(ctx context.Context) (map[series]int, error) {
	subjects, err := g.subjects(ctx)
	if err != nil || len(subjects) == 0 {
		return nil, err
	}
	budgets, err := pdb.NewLimits(ctx, g.kube)
	if err != nil {
		return nil, fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	counted, disrupting := upstream.BudgetUsage(lo.Map(subjects, func(s nodecause.Subject, _ int) *state.StateNode {
		// Karpenter's code writes to a claim's conditions as it reads them.
		return &state.StateNode{Node: s.Node, NodeClaim: &karpv1.NodeClaim{ObjectMeta: s.Claim.ObjectMeta, Status: *s.Claim.Status.DeepCopy()}}
	}))
	counts := map[series]int{}
	for _, s := range subjects {
		reasons, err := g.reasons(ctx, s, budgets, nodecause.Usage{Nodes: counted[s.Pool.Name], Disrupting: disrupting[s.Pool.Name]})
		if err != nil {
			return nil, err
		}
		counts[series{s.Pool.Name, s.State(), lo.FirstOr(reasons, nodecause.Reason{Cause: nodecause.None}).Cause}]++
	}
	return counts, nil
}

// subjects are our claims that have a pool and are past starting, without their pods. They share the cache's objects.
func (g *Gauge) subjects(ctx context.Context) ([]nodecause.Subject, error) {
	var (
		pools  karpv1.NodePoolList
		claims karpv1.NodeClaimList
		nodes  corev1.NodeList
	)
	for _, list := range []client.ObjectList{&pools, &claims, &nodes} {
		if err := g.kube.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing %T: %w", list, err)
		}
	}
	poolsByName := lo.KeyBy(lo.ToSlicePtr(pools.Items), (*karpv1.NodePool).GetName)
	nodesByID := lo.KeyBy(lo.ToSlicePtr(nodes.Items), func(node *corev1.Node) string { return node.Spec.ProviderID })
	delete(nodesByID, "")
	return lo.FilterMap(lo.ToSlicePtr(claims.Items), func(claim *karpv1.NodeClaim, _ int) (nodecause.Subject, bool) {
		s := nodecause.Subject{Claim: claim, Pool: poolsByName[claim.Labels[karpv1.NodePoolLabelKey]], Node: nodesByID[claim.Status.ProviderID], Now: g.clock.Now()}
		return s, !apis.IsOthers(claim) && s.Pool != nil && s.Node != nil && s.State() != nodecause.Starting
	}), nil
}

func (g *Gauge) reasons(ctx context.Context, s nodecause.Subject, budgets pdb.Limits, usage nodecause.Usage) ([]nodecause.Reason, error) {
	onNode := client.MatchingFields{"spec.nodeName": s.Node.Name}
	var pods corev1.PodList
	if err := g.kube.List(ctx, &pods, onNode, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing pods: %w", err)
	}
	s.Pods = lo.ToSlicePtr(pods.Items)
	if s.State() == nodecause.Deleting {
		var attachments storagev1.VolumeAttachmentList
		err := g.kube.List(ctx, &attachments, onNode, client.UnsafeDisableDeepCopy)
		return nodecause.Drain(s, budgets, lo.ToSlicePtr(attachments.Items)), err
	}
	reasons := nodecause.Blockers(s, budgets, usage)
	if len(reasons) == 0 && s.State() == nodecause.Drifted && g.witness.Refused(s.Claim.UID) {
		// Most often its pods have no other place, which it takes a simulation to show.
		return []nodecause.Reason{{Cause: nodecause.Unknown}}, nil
	}
	return reasons, nil
}
