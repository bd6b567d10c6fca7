package explain

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

var (
	podsStuck = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_pods_stuck",
		Help: "Pending pods that get no node, by cause and by the NodePool that they were meant for.",
	}, []string{"cause", "nodepool"})
	loopNodes = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_launch_loop_nodes",
		Help: "Nodes that a NodePool has launched in a loop, for pods that cannot use them.",
	}, []string{"nodepool"})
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

// A series has no cause in a gauge that lacks that label.
type series struct {
	cause    podcause.Cause
	nodePool string
}

func (s series) labels() []string { return append(lo.Compact([]string{string(s.cause)}), s.nodePool) }

// gauge remembers when each of its series was last above zero.
type gauge struct {
	vector *prometheus.GaugeVec
	seen   map[series]time.Time
}

func newGauge(vector *prometheus.GaugeVec) gauge { return gauge{vector, map[series]time.Time{}} }

func (g gauge) set(counts map[series]int, now time.Time) {
	for s := range counts {
		g.seen[s] = now
	}
	for s, last := range g.seen {
		if now.Sub(last) > zeroLifetime {
			g.vector.DeleteLabelValues(s.labels()...)
			delete(g.seen, s)
			continue
		}
		g.vector.WithLabelValues(s.labels()...).Set(float64(counts[s]))
	}
}
