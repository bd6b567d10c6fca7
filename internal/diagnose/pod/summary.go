package pod

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
)

// explain words why this problem's pool cannot take the pod.
func (p *problem) explain(ctx context.Context) Explanation {
	if fault := p.pool.userDataFault(); fault != nil {
		return fault.explanation(p.pool)
	}
	if e, found := p.windowsAsLinux(); found {
		return e
	}
	if !p.pool.ready() || !p.load(ctx) {
		return p.notReady(ctx)
	}
	// The search works on simplified copies, so the real thing has the last word.
	if p.newNode(ctx, p.whole(ctx, p.pool)) != nil {
		return p.onNewNode(ctx, p.pool)
	}
	if e, found := p.clashPastRecording(); found {
		return e
	}
	f := p.findDespiteRecording(ctx)
	if f == nil && len(p.assumed) > 0 {
		return p.undecided(p.assumed)
	}
	if f == nil {
		return Unknown(p.observed)
	}
	p.specify(ctx, f)
	e := Explanation{NodePool: p.pool.Name, Conflict: p.zones.cite(f.conflict), Estimate: f.estimate}.offering(p.candidates(ctx, f)...)
	e.Cause, e.Waiting = p.classify(f)
	if e.Summary = p.statement(f); f.culprit.rule.detail != nil {
		e.Summary = sentences(e.Summary, f.culprit.rule.detail(p, ctx, e.Cause, f))
	}
	if len(f.remaining) > 0 {
		e.Remaining = p.zones.cite(f.remaining)
	}
	return e
}

func (p *problem) specify(ctx context.Context, f *finding) {
	for _, r := range rules {
		if r.specify != nil {
			r.specify(p, ctx, f)
		}
	}
}

// classify asks the rules that have a part in the conflict for its cause.
func (p *problem) classify(f *finding) (cause Cause, waiting Waiting) {
	cause, waiting = CauseNodePoolRequirements, WaitingWillNotHelp
	if f.onlyZones() {
		cause = CauseZone
	}
	involved := lo.Uniq(lo.Map(f.conflict, func(c *constraint, _ int) *rule { return c.rule }))
	prevailing, others := lo.FilterReject(involved, func(r *rule, _ int) bool { return r.prevails })
	for _, r := range append(others, prevailing...) {
		if r.cause == nil {
			continue
		}
		if named, outlook := r.cause(p, f, r == f.culprit.rule); named != "" {
			cause, waiting = named, outlook
		}
	}
	if len(f.remaining) > 0 && waiting != WaitingWillNotHelp {
		waiting = WaitingUnlikely
	}
	return cause, waiting
}

// statement sets what is asked for against what stands in its way. What EC2 or a limit refuses comes first, because
// the rest only says why nothing else will do.
func (p *problem) statement(f *finding) string {
	asked := f.conflict.on(sideAsked)
	against, join := f.conflict.without(asked...), p.zones.join
	switch {
	case len(f.conflict) == 1:
		return f.culprit.fact.statement(p.zones) + "."
	case f.culprit.rule.side == sideRefused:
		// That a few odd types could never have launched is true, and beside the point.
		refusals := lo.Filter(f.conflict.on(sideRefused), func(c *constraint, _ int) bool {
			return c == f.culprit || c.cost() == costOfWaiting
		})
		slices.Reverse(refusals)
		return strings.Join(lo.Compact([]string{join(refusals), join(f.conflict.without(f.conflict.on(sideRefused)...))}), "; ") + "."
	case len(against) == 0 && len(asked.choices()) == len(asked):
		return join(asked) + ", which no node can have together."
	case len(asked) == 0 || len(against) == 0:
		asked, against = f.conflict[:len(f.conflict)-1], f.conflict[len(f.conflict)-1:]
	}
	// In one list with the zones that a pool allows, a zone that only counts for a spread would read as one of them.
	domains, rest := lo.FilterReject(against, func(c *constraint, _ int) bool { _, is := c.fact.(domainFact); return is })
	if len(domains) > 0 && len(rest) > 0 {
		return join(asked) + ", but " + join(rest) + ". Yet " + join(domains) + "."
	}
	return join(asked) + ", but " + join(against) + "."
}

// cite words constraints for an Explanation.
func (z zoneMap) cite(cs constraints) []Constraint {
	return lo.FlatMap(cs, func(c *constraint, _ int) []Constraint {
		cited := Constraint{Object: c.object, Field: c.field, Statement: c.fact.statement(z)}
		if f, drifts := c.fact.(interface{ gist() string }); drifts {
			cited.Gist = f.gist()
		}
		return append([]Constraint{cited}, z.citeOrigins(c.origins)...)
	})
}

func (z zoneMap) citeOrigins(origins []origin) []Constraint {
	return lo.Map(origins, func(o origin, _ int) Constraint { return newConstraint(o.object, o.field, o.fact.statement(z)) })
}

// A continuer is a fact with a shorter statement for when it follows another about the same object. That may be "".
type continuer interface {
	after(before fact, z zoneMap) string
}

// join lists statements without repeating their subjects.
func (z zoneMap) join(cs constraints) string {
	statements := lo.Map(cs, func(c *constraint, i int) string {
		if f, ok := c.fact.(continuer); ok && i > 0 && c.object == cs[i-1].object {
			return cmp.Or(f.after(cs[i-1].fact, z), c.fact.statement(z))
		}
		return c.fact.statement(z)
	})
	return text.Series(statements, len(statements), "and")
}
