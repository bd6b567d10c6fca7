// Package packing carries out, for the pools that opt in, what package scheduling/packing finds: cheaper launches, and
// moves that replace nodes with several others. See designs/packing.md.
package packing

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

// The outcomes in the metrics, beside those of a launch that package scheduling/packing names.
const (
	outcomeAwaited = "awaited"
	outcomeError   = "error"
	outcomeTimeout = "timeout"

	outcomeStarted  = "started"
	outcomeTooSmall = "too_small"
	outcomeInvalid  = "invalid"
	outcomeUnpaid   = "unpaid"
)

var (
	launches = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "plumbline_packing_launches_total",
		Help: "Batches of pods in pools with packing, by what became of them. Unless packed or awaited, they got the official controller's nodes.",
	}, []string{"outcome"})
	moves = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "plumbline_packing_moves_total",
		Help: "Groups of nodes whose replacement packing has simulated, by what became of them. An unpaid move was also started.",
	}, []string{"outcome"})
)

var errPanicked = errors.New("a panic")

// guarded turns a panic into an error.
func guarded(ctx context.Context, work func() error) (err error) {
	if !fallback.Try(ctx, fallback.Packing, func() { err = work() }) {
		return errPanicked
	}
	return err
}

func outcomeOf(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return outcomeTimeout
	}
	return outcomeError
}
