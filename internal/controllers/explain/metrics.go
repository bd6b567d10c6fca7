package explain

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/plumbline/plumbline/pkg/explain"
)

var (
	podsStuck = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_pods_stuck",
		Help: "Pending pods that get no node, by cause and by the NodePool that they were meant for.",
	}, []string{"cause", "nodepool"})
	analysisSeconds = promauto.With(metrics.Registry).NewHistogram(prometheus.HistogramOpts{
		Name: "plumbline_explanation_duration_seconds",
		Help: "Time taken to analyse one shape of pod.",
	})
	failures = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
		Name: "plumbline_explanation_failures_total",
		Help: "Analyses that ended in an error, a panic or their deadline.",
	})
)

// zeroLifetime is how long a series stays at zero, for alerts to resolve, before it goes.
const zeroLifetime = time.Hour

type series struct {
	cause    explain.Cause
	nodePool string
}

// gauge holds when each series of podsStuck was last above zero.
type gauge map[series]time.Time

func (g gauge) set(counts map[series]int, now time.Time) {
	for s := range counts {
		g[s] = now
	}
	for s, last := range g {
		if now.Sub(last) > zeroLifetime {
			podsStuck.DeleteLabelValues(string(s.cause), s.nodePool)
			delete(g, s)
			continue
		}
		podsStuck.WithLabelValues(string(s.cause), s.nodePool).Set(float64(counts[s]))
	}
}
