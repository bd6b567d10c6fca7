// Package fallback keeps a panic in one of Plumbline's decorators from stopping a launch or a decision.
package fallback

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// A Step is a piece of work that Karpenter can do without.
type Step string

// The values of the metric's label.
const (
	Catalogue     Step = "catalogue"
	Consolidation Step = "consolidation"
	Launch        Step = "launch"
	Packing       Step = "packing"
	Retry         Step = "retry"
	ZoneIDs       Step = "zone_ids"
)

var panics = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
	Name: "plumbline_recovered_panics_total",
	Help: "Panics in a step that Plumbline adds, after which Karpenter went on without that step.",
}, []string{"step"})

// Try runs the work. If that panics, Try logs and counts it, and the caller goes on as the official controller would.
func Try(ctx context.Context, step Step, work func()) (finished bool) {
	defer func() {
		if cause := recover(); cause != nil {
			panics.WithLabelValues(string(step)).Inc()
			log.FromContext(ctx).Error(fmt.Errorf("%v", cause), "going on without a step of Plumbline's, after a panic", "step", step, "stack", string(debug.Stack()))
		}
	}()
	work()
	return true
}
