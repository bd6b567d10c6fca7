package rollout

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// reminderInterval renews an event before the API server drops it, by default after an hour.
	reminderInterval = 30 * time.Minute
	// messageLimit is within the 1,024 bytes that an event may have.
	messageLimit = 1000
)

var (
	haltedGauge = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_rollout_halted",
		Help: "1 while the pool's roll is halted, and otherwise 0. Only pools with the annotation plumbline/rollout have it.",
	}, []string{"nodepool"})
	nodesGauge = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "plumbline_rollout_nodes",
		Help: "The nodes of the pool's present roll that are waiting, being replaced, or replaced.",
	}, []string{"nodepool", "state"})
)

func forgetGauges(pool string) {
	haltedGauge.DeleteLabelValues(pool)
	nodesGauge.DeletePartialMatch(prometheus.Labels{"nodepool": pool})
}

// report tells of a roll's present record. last is the one before, and may be nil.
func (r *Rolls) report(ctx context.Context, current *roll, last *rollout.Record) {
	pool, record, before := current.pool, lo.FromPtr(current.record), lo.FromPtr(last)
	if now := r.Clock.Now(); last.HoldsConsolidation(now.Add(-idlePeriod-busyPeriod)) && !current.record.HoldsConsolidation(now) {
		// Consolidation may have found nothing to do only because the pool was held.
		r.Cluster.MarkUnconsolidated()
	}
	if current.mode == "" {
		forgetGauges(pool.Name)
		return
	}
	counts := record.Count(current.facts.Claims)
	nodesGauge.WithLabelValues(pool.Name, "waiting").Set(float64(counts.Waiting))
	nodesGauge.WithLabelValues(pool.Name, "replacing").Set(float64(counts.Replacing))
	nodesGauge.WithLabelValues(pool.Name, "replaced").Set(float64(counts.Replaced))
	haltedGauge.WithLabelValues(pool.Name).Set(lo.Ternary(record.Halt != nil, 1.0, 0.0))

	if record.Halt != nil {
		r.warn(current, apis.ReasonRolloutHalted, record.Halt.Message(pool.Name), record.Halt.Since)
	}
	if (record.Halt == nil) != (before.Halt == nil) {
		log.FromContext(ctx).Info(lo.Ternary(record.Halt != nil, "halted a roll", "a roll is no longer halted"), "NodePool", pool.Name)
	}
	if len(record.Passed) > 0 && (record.Zone != before.Zone || !slices.Equal(record.Passed, before.Passed)) {
		r.warn(current, apis.ReasonRolloutZonePassed, fmt.Sprintf("The roll goes on in %s, as none of the drifted nodes that are left in %s can be replaced now. "+
			"It comes back to them. See what holds them with: kubectl plumbline why nodepool/%s", record.Zone, text.Series(record.Passed, 6, "and"), pool.Name), record.Started)
	}
}

func (r *Rolls) warn(current *roll, reason, message string, since time.Time) {
	r.Recorder.Publish(events.Event{
		InvolvedObject: current.pool.DeepCopy(), Type: corev1.EventTypeWarning, Reason: reason, Message: text.Line(message, messageLimit),
		DedupeValues: []string{string(current.pool.UID), message, since.String()}, DedupeTimeout: reminderInterval,
	})
}
