package disruption

import (
	"context"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
)

// surveyLife is how long a pass goes by one survey. A command is as old as that when upstream validates it.
const surveyLife = 15 * time.Second

// single hands upstream's single-node consolidation one candidate at a time, but for those that are proven to stay.
type single struct {
	wrapper
	order    func(context.Context, []*disruption.Candidate) []*disruption.Candidate
	reporter *reporter
	// overdue has the nodes that a pass had no time for, and that no pass has judged since. None is added until all are gone.
	overdue sets.Set[string]
	// disputed has the nodes whose last command did not survive its validation's simulation. They get no shortcut next time.
	disputed sets.Set[string]
}

func newSingle(stock *disruption.SingleNodeConsolidation, w wrapper) *single {
	return &single{
		wrapper: w, order: stock.SortCandidates, reporter: newReporter(w.from.Recorder),
		overdue: sets.New[string](), disputed: sets.New[string](),
	}
}

// ComputeCommands implements [disruption.Method]. As upstream's, it ends at the first command, or after three minutes.
// It begins in upstream's order, which has the largest savings first. Overdue nodes get the second half of the time.
func (s *single) ComputeCommands(ctx context.Context, budgets map[string]int, candidates ...*disruption.Candidate) ([]disruption.Command, error) {
	state, start := s.from.Cluster.ConsolidationState(), s.from.Clock.Now()
	if s.settled.Equal(state) {
		return nil, nil
	}
	allowed := withinBudgets(budgets, s.order(ctx, candidates))
	p, scores := &pass{single: s}, disruption.NewBalancedEvaluator(s.totals, s.from.Recorder)
	reordered := false
	for i := range allowed {
		elapsed, limit := s.from.Clock.Since(start), disruption.SingleNodeConsolidationTimeoutDuration
		if elapsed > limit {
			s.giveUp(ctx, allowed[i:])
			return nil, nil
		}
		if elapsed > limit/2 && !reordered {
			s.putOverdueFirst(allowed[i:])
			reordered = true
		}
		candidate := allowed[i]
		s.overdue.Delete(candidate.Name())
		if !scores.CanPassThreshold(candidate) {
			continue
		}
		simulation, stays := p.prepare(ctx, candidate)
		if stays {
			continue
		}
		judged.WithLabelValues(bySimulation).Inc()
		result, err := s.run(ctx, simulation, budgets, candidate)
		if result.disputed {
			s.disputed.Insert(candidate.Name())
		}
		if err != nil || result.validated {
			return result.commands, err
		}
	}
	clear(s.overdue)
	clear(s.disputed)
	if len(allowed) == len(candidates) {
		s.settled = state
	}
	return nil, nil
}

func (s *single) putOverdueFirst(candidates []*disruption.Candidate) {
	overdue, others := lo.FilterReject(candidates, func(c *disruption.Candidate, _ int) bool { return s.overdue.Has(c.Name()) })
	copy(candidates, append(overdue, others...))
}

// giveUp notes the candidates that a pass did not reach. While older ones wait, it adds none, so that a stream of new
// nodes cannot keep those waiting for ever.
func (s *single) giveUp(ctx context.Context, unreached []*disruption.Candidate) {
	disruption.ConsolidationTimeoutsTotal.Inc(map[string]string{disruption.ConsolidationTypeLabel: s.ConsolidationType()})
	log.FromContext(ctx).V(1).Info("single-node consolidation is out of time, and leaves some nodes to later passes", "unreached", len(unreached))
	names := sets.New(lo.Map(unreached, func(c *disruption.Candidate, _ int) string { return c.Name() })...)
	if s.overdue = s.overdue.Intersection(names); len(s.overdue) == 0 {
		s.overdue = names
	}
}

// A pass is one walk through the candidates.
type pass struct {
	*single
	// view is valid if usable is true. Either way, it is not taken anew until it expires.
	view    view
	usable  bool
	expires time.Time
}

// prepare proves that the candidate stays, or returns the context to simulate it in. In any doubt, that is ctx itself.
func (p *pass) prepare(ctx context.Context, candidate *disruption.Candidate) (simulation context.Context, stays bool) {
	if p.disputed.Has(candidate.Name()) {
		p.disputed.Delete(candidate.Name())
		fallbacks.WithLabelValues(fallbackValidation).Inc()
		return ctx, false
	}
	if now := p.from.Clock.Now(); now.After(p.expires) {
		p.expires = now.Add(surveyLife)
		p.usable = attempt(ctx, func() (err error) {
			p.view, err = p.survey(ctx)
			return err
		})
	}
	if !p.usable || !attempt(ctx, func() (err error) {
		simulation, stays, err = p.shortcut(candidate)
		return err
	}) {
		return ctx, false
	}
	return simulation, stays
}

func (p *pass) shortcut(candidate *disruption.Candidate) (simulation context.Context, stays bool, err error) {
	pods, err := p.view.PodsOf(p.view.round, candidate)
	if err != nil {
		return nil, false, err
	}
	reason, stays, err := p.view.Keeps(p.view.round, candidate, pods)
	if err != nil || !stays {
		return p.view.Narrow(p.view.round, pods), false, err
	}
	judged.WithLabelValues(byProof).Inc()
	p.reporter.report(candidate, reason)
	return nil, true, nil
}
