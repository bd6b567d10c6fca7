package holds

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// These are shares of a node's price.
const (
	// worthNaming keeps out other types that save no more than prices differ by chance.
	worthNaming = 0.05
	// ample is about what the next smaller size saves. The search goes on for as long as it has found less.
	ample = 0.45
)

var errOutOfTime = errors.New("the search is out of time")

// A screen asks for Karpenter's next step with one node, under one set of lifts after another.
type screen struct {
	search   *Search
	node     *node
	deadline time.Time
	// everyType has each step list all the types that would do.
	everyType bool
	// short is set once EC2 is found to lack a cheaper type that the pool allows.
	short bool
	// err is the first, after which nothing frees the node.
	err error
}

// A lead is a set of lifts that may free a node, beside its blockers.
type lead struct {
	lifts []lift
	// step is nil if only a whole rehearsal can tell.
	step *Step
	// share is the part of the node's price that the step saves. It is 1 for a node that should go at any price.
	share float64
	// staysPut is set for a fix that ends a nuisance, and is not meant to move the node.
	staysPut bool
	// ofGroup is set for a fix that gives the pods of many nodes fewer and larger ones. Its share is an estimate.
	ofGroup bool
	// telling is set for one that is worth a rehearsal even beside a fix that saves as much.
	telling bool
	// packs is set for one that leaves the rest to packing.
	packs bool

	// trial is nil until the lead has been rehearsed.
	trial *trial
	works bool
}

func (l *lead) choice() Choice {
	return cmp.Or(lo.Map(l.lifts, func(l lift, _ int) Choice { return l.choice })...)
}

func (sc *screen) step(ctx context.Context, lifts []lift) (step Step, frees bool) {
	if sc.err == nil && time.Now().After(sc.deadline) {
		sc.err = errOutOfTime
	}
	if sc.err != nil {
		return step, false
	}
	n := sc.node
	if len(n.movers) == 0 {
		return Step{Saving: n.price}, true
	}
	ctx, what := newDraft(sc.search.podsOf, lifts).suppose(ctx)
	schedule := func(ctx context.Context, r rehearsal.Removal) (scheduler.Results, error) {
		return sc.search.supposer.Without(ctx, what, r)
	}
	removal := rehearsal.Removal{Node: n.Node.Name, Pods: n.movers, Consolidating: n.running(), EveryType: sc.everyType}
	step, sc.err = sc.search.Next(ctx, schedule, Candidate{removal, n.price, n.spot()})
	// With no price for the node, only its deletion is sure to save.
	return step, sc.err == nil && step.Obstacle == "" && (n.priced || !n.running() || len(step.Results.NewNodeClaims) == 0)
}

// leads returns the smallest sets of lifts with which the node goes or shrinks: each lift that does so alone, and then
// a set of the others, if that may be milder or save more.
func (sc *screen) leads(ctx context.Context, today Step) (leads []*lead) {
	var others []lift
	for _, tier := range lo.PartitionBy(sc.search.lifts(ctx, sc.node, today), func(l lift) harm { return l.harm }) {
		// A node may have dozens of pods' terms. If to lift them all does nothing, neither does any one.
		hopeless := false
		if len(tier) > 2 && slices.Contains([]harm{podPreference, podSelector, guarantee, immovable, purpose}, tier[0].harm) {
			_, frees := sc.step(ctx, tier)
			hopeless = !frees
		}
		for _, l := range tier {
			if found := sc.alone(ctx, l, hopeless); found != nil {
				leads, sc.short = append(leads, found), sc.short || l.cause.Cause == nodecause.NotOffered
			} else if l.choice == "" {
				others = append(others, l)
			}
		}
	}
	if mildest, found := lo.Find(leads, func(l *lead) bool { return l.share >= ample && l.choice() == "" && offered(l.lifts) }); found {
		others = lo.Filter(others, func(l lift, _ int) bool { return l.harm <= harmOf(mildest.lifts) })
	}
	if set := sc.shrink(ctx, sc.grow(ctx, others)); len(set) > 1 {
		leads = append(leads, sc.settle(ctx, set))
	}
	return lo.Compact(leads)
}

func (sc *screen) alone(ctx context.Context, l lift, hopeless bool) *lead {
	if hopeless {
		return nil
	}
	return sc.settle(ctx, []lift{l})
}

// grow adds lifts by their harm until they free the node. It returns nil if they never do.
func (sc *screen) grow(ctx context.Context, lifts []lift) []lift {
	for i := 1; i < len(lifts); i++ {
		if i+1 < len(lifts) && lifts[i+1].harm == lifts[i].harm {
			continue
		}
		if step, frees := sc.step(ctx, lifts[:i+1]); frees && sc.worthwhile(lifts[:i+1], step) {
			return lifts[:i+1]
		}
	}
	return nil
}

// shrink drops each lift that the others can do without, the most harmful first.
func (sc *screen) shrink(ctx context.Context, set []lift) []lift {
	for i := len(set) - 1; i >= 0; i-- {
		rest := slices.Delete(slices.Clone(set), i, i+1)
		if step, frees := sc.step(ctx, rest); frees && sc.worthwhile(rest, step) {
			set = rest
		}
	}
	return set
}

// worthwhile is false for other types that save next to nothing, unless the cheaper one that the pool has cannot be had.
func (sc *screen) worthwhile(lifts []lift, step Step) bool {
	widens := slices.ContainsFunc(lifts, func(l lift) bool { return l.cause.Cause == nodecause.PoolRequirement })
	return !widens || sc.short || sc.shareOf(step) >= worthNaming
}

func (sc *screen) shareOf(step Step) float64 {
	if !sc.node.running() || len(step.Results.NewNodeClaims) == 0 {
		return 1
	}
	return step.Saving / sc.node.price
}

// settle narrows each lift of a set to the least that still frees the node. It returns nil if the set does not.
func (sc *screen) settle(ctx context.Context, set []lift) *lead {
	step, frees := sc.step(ctx, set)
	if !frees || !sc.worthwhile(set, step) {
		return nil
	}
	for i, broad := range set {
		if broad.narrow == nil {
			continue
		}
		narrowed := false
		for _, lesser := range broad.narrow(step) {
			trying := slices.Replace(slices.Clone(set), i, i+1, lesser)
			if next, frees := sc.step(ctx, trying); frees {
				set, step, narrowed = trying, next, true
				break
			}
		}
		// A whole kind of type is no answer.
		if !narrowed && broad.cause.Cause == nodecause.PoolRequirement {
			return nil
		}
	}
	if sc.err != nil {
		return nil
	}
	return &lead{lifts: set, step: &step, share: sc.shareOf(step)}
}

// rank puts the mildest leads first, unless they save less than half of what another does. What the workload is for, and
// the owner's choices, come last.
func rank(leads []*lead) {
	aside := func(l *lead) bool { return l.choice() != "" || harmOf(l.lifts) == purpose }
	best := lo.Max(lo.Map(leads, func(l *lead, _ int) float64 { return lo.Ternary(aside(l), 0, l.share) }))
	class := func(l *lead) int {
		switch {
		case l.choice() != "":
			return 3
		case aside(l):
			return 2
		case l.share < ample*best && harmOf(l.lifts) != outage:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(leads, func(a, b *lead) int {
		return cmp.Or(class(a)-class(b), cmp.Compare(harmOf(a.lifts), harmOf(b.lifts)), len(a.lifts)-len(b.lifts), cmp.Compare(b.share, a.share))
	})
}
