package pod

import (
	"context"
	"math"
	"slices"

	"github.com/samber/lo"
)

// correction returns constraints that must be lifted for the rest to pass, none of them needlessly. Constraints are
// kept in order for as long as they can be, so those that are easiest to change take the blame.
func (p *problem) correction(ctx context.Context) constraints {
	if p.lifted != nil {
		return p.lifted
	}
	p.lifted = p.correctionOf(ctx, p.constraints)
	return p.lifted
}

func (p *problem) correctionOf(ctx context.Context, all constraints) constraints {
	lifted := constraints{}
	var kept constraints
	var keep func(constraints)
	keep = func(next constraints) {
		switch together := slices.Concat(kept, next); {
		case p.passes(ctx, together):
			kept = together
		case len(next) <= 1:
			lifted = append(lifted, next...)
		default:
			keep(next[:len(next)/2])
			keep(next[len(next)/2:])
		}
	}
	keep(all)
	return lifted
}

// conflict shrinks kept, which passes, to a minimal set that culprit makes fail. The result includes culprit.
func (p *problem) conflict(ctx context.Context, kept constraints, culprit *constraint) constraints {
	// Dropping a constraint can cause a failure of its own: without its selector, a pod spreads over more zones.
	// So what is left must fail with the culprit and pass without it.
	conflicts := func(others constraints) bool {
		return !p.passes(ctx, append(slices.Clone(others), culprit)) && p.passes(ctx, others)
	}
	var drop func(constraints)
	drop = func(some constraints) {
		if rest := kept.without(some...); conflicts(rest) {
			kept = rest
		} else if len(some) > 1 {
			drop(some[len(some)/2:])
			drop(some[:len(some)/2])
		}
	}
	drop(kept)
	return lo.Filter(p.constraints, func(c *constraint, _ int) bool { return c == culprit || slices.Contains(kept, c) })
}

// distance is how much would have to change for the pool to take the pod.
func (p *problem) distance(ctx context.Context) int {
	if p.pool.oversized != nil {
		return math.MaxInt
	}
	if !p.load(ctx) {
		return p.mismatch() + costOfReadiness
	}
	lifted := p.correction(ctx)
	if len(lifted) > 1 {
		// One mistake in the pool can be at odds with several things that the pod asks for.
		mistakes := p.constraints.choices()
		if mistake, ok := lo.Find(mistakes, func(c *constraint) bool { return p.passes(ctx, p.constraints.without(c)) }); ok {
			lifted = constraints{mistake}
		}
	}
	return lo.SumBy(lifted, (*constraint).cost) + lo.Ternary(p.pool.ready(), 0, costOfReadiness)
}

// A finding is a conflict with the ways out of it.
type finding struct {
	conflict constraints
	culprit  *constraint
	// unblocked is what the scheduler finds with the whole correction lifted.
	unblocked *solution
	// ways has, for each constraint whose lifting is enough, what the scheduler then finds.
	ways map[*constraint]*solution
	// remaining must be lifted as well.
	remaining constraints
	// estimate is for the Explanation.
	estimate string
}

// find returns nil if the search comes to nothing that holds up.
func (p *problem) find(ctx context.Context) *finding {
	for _, r := range rules {
		if r.findFirst == nil {
			continue
		}
		if f := r.findFirst(p, ctx); f != nil {
			return f
		}
	}
	f := p.search(ctx)
	for _, r := range rules {
		if f != nil && r.reblame != nil {
			r.reblame(f)
		}
	}
	return f
}

func (p *problem) search(ctx context.Context) *finding {
	lifted := p.correction(ctx)
	kept := p.constraints.without(lifted...)
	f := &finding{unblocked: p.solve(ctx, kept), ways: map[*constraint]*solution{}}
	if len(lifted) == 0 || f.unblocked == nil {
		return nil
	}
	f.culprit = lifted[0]
	f.conflict = p.conflict(ctx, kept, f.culprit)
	candidates := f.conflict
	if f.culprit.rule.external {
		// Any wider choice may get round what EC2 withholds, not only the one that the conflict happens to name.
		candidates = lo.Union(candidates, kept.choices())
	}
	// One change may settle several conflicts, so that is tried first.
	for _, f.remaining = range []constraints{nil, lifted[1:]} {
		for _, c := range candidates {
			if s := p.solve(ctx, p.constraints.without(f.remaining...).without(c)); s != nil {
				f.ways[c] = s
			}
		}
		if len(f.ways) > 0 {
			return f
		}
	}
	return nil
}

// without returns what the scheduler finds once one constraint of a conflict is lifted, or nil.
func (p *problem) without(ctx context.Context, f *finding, c *constraint) *solution {
	if s := f.ways[c]; s != nil {
		return s
	}
	return p.solve(ctx, f.conflict.without(c))
}
