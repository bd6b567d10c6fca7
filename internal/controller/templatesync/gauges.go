package templatesync

import (
	"context"
	"fmt"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

const scrapeTimeout = 5 * time.Second

var (
	divergedGauge = prometheus.NewDesc("plumbline_nodes_diverged",
		"Nodes that lack a label or taint that their NodePool declares, or have it with another value.", []string{"nodepool"}, nil)
	unconvergedGauge = prometheus.NewDesc("plumbline_nodeclaims_unconverged",
		"NodeClaims that an edit in place has yet to reach, on the claim or on its node. Wait for zero before rolling back.", []string{"nodepool"}, nil)
)

// gauges counts from the cache at each scrape. Counting in Reconcile would miss the claims still in the queue,
// and show a zero that is not true just when someone is waiting for it.
type gauges struct {
	reader  client.Reader
	elected <-chan struct{}
}

type tally struct{ diverged, unconverged float64 }

func (*gauges) Describe(out chan<- *prometheus.Desc) {
	out <- divergedGauge
	out <- unconvergedGauge
}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	select {
	case <-g.elected:
	default:
		// A standby would double every sum.
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	tallies, err := g.count(ctx)
	if err != nil {
		// No series is better than a wrong zero, and an invalid metric would fail Karpenter's whole scrape.
		log.Log.Error(err, "failed counting diverged nodes")
		return
	}
	for pool, t := range tallies {
		out <- prometheus.MustNewConstMetric(divergedGauge, prometheus.GaugeValue, t.diverged, pool)
		out <- prometheus.MustNewConstMetric(unconvergedGauge, prometheus.GaugeValue, t.unconverged, pool)
	}
}

func (g *gauges) count(ctx context.Context) (map[string]*tally, error) {
	var pools karpv1.NodePoolList
	if err := g.reader.List(ctx, &pools, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodePools: %w", err)
	}
	var claims karpv1.NodeClaimList
	if err := g.reader.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing NodeClaims: %w", err)
	}
	tallies := map[string]*tally{}
	for i := range pools.Items {
		if apis.OtherProvider(&pools.Items[i]) == "" {
			tallies[pools.Items[i].Name] = &tally{}
		}
	}
	for i := range claims.Items {
		if t, pooled := tallies[claims.Items[i].Labels[karpv1.NodePoolLabelKey]]; pooled {
			if err := g.add(ctx, t, &claims.Items[i]); client.IgnoreNotFound(err) != nil {
				return nil, err
			}
		}
	}
	return tallies, nil
}

func (g *gauges) add(ctx context.Context, t *tally, claim *karpv1.NodeClaim) error {
	subject, err := fetch.Subject(ctx, g.reader, claim)
	if err != nil {
		return err
	}
	if len(nodetemplate.Divergence(subject)) > 0 {
		t.diverged++
	}
	if !nodetemplate.Unfinished(subject) {
		return nil
	}
	if subject, err = fetch.WithPods(ctx, g.reader, subject); err == nil && nodetemplate.Unfinished(subject) {
		t.unconverged++
	}
	return err
}
