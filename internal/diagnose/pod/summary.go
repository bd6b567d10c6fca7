package pod

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// explain words why this problem's pool cannot take the pod.
func (p *problem) explain(ctx context.Context, verdict Verdict) Explanation {
	if fault := p.pool.userDataFault(); fault != nil {
		return fault.explanation(p.pool)
	}
	if !p.pool.ready() || !p.load(ctx) {
		return p.notReady(ctx)
	}
	// The search works on stand-ins, so the real thing has the last word.
	if p.newNode(ctx, p.whole(ctx, p.pool)) != nil {
		return p.onNewNode(ctx, p.pool, verdict)
	}
	f := p.find(ctx)
	if f == nil {
		return Unknown(verdict)
	}
	p.specify(ctx, f)
	e := Explanation{NodePool: p.pool.Name, Conflict: p.zones.cite(f.conflict), Fixes: p.fixes(ctx, f)}
	e.Cause, e.Waiting = p.classify(f)
	e.Summary = sentences(p.statement(f), p.detail(ctx, e.Cause, f))
	if len(f.remaining) > 0 {
		e.Remaining = p.zones.cite(f.remaining)
	}
	return e
}

// specify narrows the constraints that cover many instance types to those that matter here.
func (p *problem) specify(ctx context.Context, f *finding) {
	if c := f.culprit; c.kind == kindRequest {
		c.origins = append(c.origins, p.origins(p.shortfall(ctx, c.resource, f.unblocked))...)
	}
	for _, c := range f.remaining.only(kindObstacle) {
		c.fact = p.blockedOfferings(c.obstacle, f.unblocked)
	}
	for _, c := range f.conflict.only(kindObstacle, kindAMI) {
		s := f.ways[c]
		if s == nil {
			s = p.solve(ctx, f.conflict.without(c))
		}
		switch {
		case s == nil:
		case c.kind == kindAMI:
			c.fact = p.withoutAMI(s)
		default:
			c.fact = p.blockedOfferings(c.obstacle, s)
			// Where nothing can be done to the obstacle itself, a way round it is the better advice.
			m := c.obstacle.meaning()
			c.remedies = func(*solution) []remedy {
				return []remedy{{text: m.advice(), lastResort: m.fix == "" || m.cause == CauseNoOffering}}
			}
		}
	}
}

func (p *problem) classify(f *finding) (Cause, Waiting) {
	onlyZones := lo.EveryBy(f.conflict.except(kindVolume, kindSubnets), func(c *constraint) bool { return c.requirement != nil && isZoneKey(c.requirement.Key) })
	var cause Cause
	waiting := WaitingWillNotHelp
	switch culprit := f.culprit; {
	case culprit.kind == kindObstacle:
		r := culprit.obstacle.meaning()
		cause, waiting = r.cause, r.waiting
	case culprit.kind == kindLimit:
		_, size := f.unblocked.smallest(culprit.resource)
		cause, waiting = CauseLimit, lo.Ternary(size.Cmp(p.pool.Spec.Limits[culprit.resource]) > 0, WaitingWillNotHelp, WaitingHelpsIfFreed)
	case f.conflict.has(kindAvoider, kindPodAffinity, kindSpread):
		cause, waiting = CauseTopology, waitingOnPods(f)
	case f.conflict.has(kindVolume) && !f.conflict.has(kindSubnets):
		cause = CauseVolume
	case onlyZones:
		cause = CauseZone
	default:
		cause = causeByKind(f)
	}
	if len(f.remaining) > 0 && waiting != WaitingWillNotHelp {
		waiting = WaitingUnlikely
	}
	return cause, waiting
}

func waitingOnPods(f *finding) Waiting {
	waiting := WaitingHelpsIfFreed
	for _, c := range f.conflict {
		switch fact := c.fact.(type) {
		case spreadFact:
			if fact.key.unusable() || fact.tooFewDomains() {
				return WaitingWillNotHelp
			}
			waiting = lo.Ternary(waiting == WaitingMayHelp, waiting, WaitingUnlikely)
		case podAffinityFact:
			if fact.key.unusable() || len(fact.elsewhere) > 0 {
				return WaitingWillNotHelp
			}
			if !fact.anti && len(fact.nodes) == 0 {
				waiting = WaitingMayHelp // the pod that it wants to be near may yet start
			}
		}
	}
	return waiting
}

func causeByKind(f *finding) Cause {
	if cause, ok := map[kind]Cause{kindTaint: CauseTaint, kindAMI: CauseAMI, kindSubnets: CauseZone, kindMinValues: CauseNodePoolRequirements}[f.culprit.kind]; ok {
		return cause
	}
	switch {
	case f.conflict.has(kindRequest, kindHostPort):
		return CauseResources
	case f.conflict.has(kindSelector):
		return CauseSelector
	}
	return CauseNodePoolRequirements
}

// statement sets what is asked for against what stands in its way. What EC2 or a limit refuses comes first, because
// the rest only says why nothing else will do.
func (p *problem) statement(f *finding) string {
	asked := f.conflict.only(kindVolume, kindSelector, kindRequest, kindHostPort, kindPodAffinity, kindSpread)
	against, join := f.conflict.without(asked...), p.zones.join
	switch {
	case len(f.conflict) == 1:
		return f.culprit.fact.statement(p.zones) + "."
	case f.culprit.kind >= kindLimit:
		// That a few odd types could never have launched is true, and beside the point.
		refusals := lo.Filter(f.conflict.only(kindLimit, kindObstacle), func(c *constraint, _ int) bool {
			return c == f.culprit || c.cost() == costOfWaiting
		})
		slices.Reverse(refusals)
		return strings.Join(lo.Compact([]string{join(refusals), join(f.conflict.except(kindLimit, kindObstacle))}), "; ") + "."
	case len(against) == 0 && len(asked.except(kindSelector)) == 0:
		return join(asked) + ", which no node can have together."
	case len(asked) == 0 || len(against) == 0:
		asked, against = f.conflict[:len(f.conflict)-1], f.conflict[len(f.conflict)-1:]
	}
	return join(asked) + ", but " + join(against) + "."
}

// detail adds the figure that makes the conflict plain.
func (p *problem) detail(ctx context.Context, cause Cause, f *finding) string {
	culprit := f.culprit
	switch {
	case culprit.kind == kindLimit && culprit.resource != resources.Node:
		m, size := f.unblocked.smallest(culprit.resource)
		return fmt.Sprintf("The smallest type that fits, %s, has %s.", m.Name, amount(culprit.resource, size))
	case culprit.kind == kindRequest:
		return p.shortfall(ctx, culprit.resource, f.unblocked).sentences(p.zones)
	case cause != CauseSelector && cause != CauseNodePoolRequirements, culprit.requirement == nil:
		return ""
	}
	return p.noSuchNode(f)
}

// noSuchNode is for a conflict between labels that does not speak for itself, as two on one key do.
func (p *problem) noSuchNode(f *finding) string {
	key := f.culprit.requirement.Key
	keys := scheduling.NewRequirements(f.conflict.requirements()...)
	switch {
	case len(keys) > 1 && len(f.conflict.except(kindSelector)) > 0:
		return "No instance type has all of that."
	case len(f.conflict) > 1:
		return ""
	case f.culprit.kind == kindSelector && !p.catalog.machines[0].Requirements.Has(key) && p.pool.offers.Has(key):
		return fmt.Sprintf("The nearest NodePool gives %s.", p.zones.describe(p.pool.offers.Get(key)))
	}
	return fmt.Sprintf("No instance type of EC2NodeClass %s has that.", p.pool.class.Name)
}
