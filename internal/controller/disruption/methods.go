// Package disruption gives upstream's disruption controller quicker forms of its two methods of consolidation. Upstream's
// own methods still compute and validate every command. See designs/consolidation.md.
package disruption

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// NewMethods returns upstream's methods in upstream's order, with single-node and multi-node consolidation wrapped.
// The provider must be decorated by [prune.UsableOfferings], and around that by [proof.WithNarrowing].
func NewMethods(ctx context.Context, from proof.Sources, queue *disruption.Queue) ([]disruption.Method, error) {
	methods := upstream.DisruptionMethods(ctx, from.Clock, from.Cluster, from.Kube, from.Provisioner, from.Provider, from.Recorder, queue)
	parts := disruption.MakeConsolidation(from.Clock, from.Cluster, from.Kube, from.Provisioner, from.Provider, from.Recorder, queue)
	wrapped := 0
	for i, method := range methods {
		switch stock := method.(type) {
		case *disruption.SingleNodeConsolidation:
			methods[i] = newSingle(stock, wrapper{Method: stock, from: from, validator: disruption.NewSingleConsolidationValidator(parts),
				fresh: func(v disruption.Validator) upstreamMethod {
					return disruption.NewSingleNodeConsolidation(parts, disruption.WithValidator(v))
				}})
			wrapped++
		case *disruption.MultiNodeConsolidation:
			methods[i] = &multi{wrapper: wrapper{Method: stock, from: from, validator: disruption.NewMultiConsolidationValidator(parts),
				fresh: func(v disruption.Validator) upstreamMethod {
					return disruption.NewMultiNodeConsolidation(parts, disruption.WithValidator(v))
				}}}
			wrapped++
		}
	}
	if wrapped != 2 {
		return nil, fmt.Errorf("upstream Karpenter has %d methods of consolidation, and Plumbline needs its single-node and its multi-node one", wrapped)
	}
	return methods, nil
}

type upstreamMethod interface {
	disruption.Method
	disruption.NodePoolTotalsSetter
	IsConsolidated() bool
}

// wrapper is what the two methods share. The Method that it embeds picks the candidates, and names the method in metrics.
type wrapper struct {
	disruption.Method
	from      proof.Sources
	validator disruption.Validator
	// fresh returns an upstream method that has yet to run, and so does not take the cluster for consolidated.
	fresh  func(disruption.Validator) upstreamMethod
	totals map[string]disruption.NodePoolTotals
	// settled is the state of the cluster at the start of the last pass that found nothing, with no budget in its way.
	settled time.Time
}

// SetNodePoolTotals takes what the Balanced policy scores by.
func (w *wrapper) SetNodePoolTotals(totals map[string]disruption.NodePoolTotals) { w.totals = totals }

// An outcome is what an upstream method made of some candidates.
type outcome struct {
	commands []disruption.Command
	// validated is true if there was a command, valid or not. disputed is true if it came from a narrow simulation,
	// and the validation's ended otherwise.
	validated, disputed bool
	// exhausted is true if there was none, and no budget was in the way.
	exhausted bool
}

// run has upstream compute a command in the context that a survey gave for the simulation, or else in ctx itself.
func (w *wrapper) run(ctx, simulation context.Context, budgets map[string]int, candidates ...*disruption.Candidate) (result outcome, err error) {
	if simulation != ctx && attempt(ctx, func() error {
		// The narrow catalogue is built in here, when upstream asks for it. Upstream uses up the budgets as it goes.
		result, err = w.compute(simulation, proof.InOrderOf(ctx, simulation), maps.Clone(budgets), candidates)
		return nil
	}) {
		return result, err
	}
	result, err = w.compute(ctx, ctx, budgets, candidates)
	result.disputed = false
	return result, err
}

// compute takes two contexts so that, whatever a simulation was spared, the validation sees the whole catalogue.
func (w *wrapper) compute(simulation, validation context.Context, budgets map[string]int, candidates []*disruption.Candidate) (result outcome, err error) {
	method := w.fresh(validatorFunc(func(command disruption.Command, wait time.Duration) (disruption.Command, error) {
		command, err := w.validator.Validate(validation, command, wait)
		_, result.disputed = errors.AsType[*disruption.SchedulingValidationError](err)
		result.validated = true
		return command, err
	}))
	method.SetNodePoolTotals(w.totals)
	result.commands, err = method.ComputeCommands(simulation, budgets, candidates...)
	result.exhausted = method.IsConsolidated()
	return result, err
}

type validatorFunc func(disruption.Command, time.Duration) (disruption.Command, error)

func (f validatorFunc) Validate(_ context.Context, command disruption.Command, wait time.Duration) (disruption.Command, error) {
	return f(command, wait)
}

// A view is a survey, and the scheduling round in which its types were listed.
type view struct {
	*proof.Survey
	round context.Context
}

func (w *wrapper) survey(ctx context.Context) (v view, err error) {
	v.round = prune.StartRound(ctx)
	v.Survey, err = proof.NewSurvey(v.round, w.from)
	return v, err
}

// attempt runs a shortcut. If that fails or panics, it counts a fallback, and the caller goes on without it.
func attempt(ctx context.Context, shortcut func() error) (worked bool) {
	var err error
	if !fallback.Try(ctx, fallback.Consolidation, func() { err = shortcut() }) {
		err = errors.New("a panic")
	}
	if errors.Is(err, proof.ErrDevices) {
		fallbacks.WithLabelValues(fallbackDevices).Inc()
	} else if err != nil {
		fallbacks.WithLabelValues(fallbackError).Inc()
		log.FromContext(ctx).V(1).Info("consolidating without shortcuts", "cause", err)
	}
	return err == nil
}
