package holds

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

const (
	// mostFixes is how many are offered for a node, the owner's choices aside.
	mostFixes = 3
	// readsPerTrial is about how many times as long as the reading of the cluster the shortest rehearsal takes.
	readsPerTrial = 4
)

// A trial is the rehearsal of one fix, which may be that of several groups.
type trial struct {
	result fixes.Result
	// err is ErrRefused, ErrUnrehearsable or errOutOfTime.
	err error
	// removed are the nodes that go with the fix and not without it, and saving is nil if a price is not known.
	removed []*node
	saving  *float64
}

// A rehearser plays fixes until its deadline.
type rehearser struct {
	search   *Search
	fixes    *fixes.Trial
	deadline time.Time
	// longest keeps one fix from taking the time of all.
	longest time.Duration
	// trials is by the words of the fix.
	trials map[string]*trial
}

// confirm rehearses the leads: until each group has a fix, and then for the others. thorough goes on to every lead.
func (s *Search) confirm(ctx context.Context, inquiries []*inquiry, q Question, deadline time.Time, thorough bool) error {
	r := &rehearser{search: s, deadline: deadline, longest: q.Limit / time.Duration(min(max(len(inquiries), 1), 3)), trials: map[string]*trial{}}
	var err error
	if r.fixes, err = fixes.NewTrial(ctx, s.picture); err != nil {
		return err
	}
	if len(s.refused) > 0 {
		r.fixes.Refuse(lo.Keys(s.refused)...)
	}
	// What is likely to save most comes first.
	inquiries = slices.SortedStableFunc(slices.Values(inquiries), func(a, b *inquiry) int { return cmp.Compare(b.promise(), a.promise()) })
	for _, round := range []func(*inquiry, *lead) bool{
		func(in *inquiry, l *lead) bool { return in.firstFix() == nil && l.mild() },
		func(in *inquiry, l *lead) bool { return in.wants(l, thorough) },
		// A guarantee is given up only where nothing milder could help.
		func(in *inquiry, l *lead) bool {
			return in.firstFix() == nil && harmOf(l.lifts) == guarantee && !slices.ContainsFunc(in.leads, (*lead).mild)
		},
	} {
		for i, in := range inquiries {
			for _, l := range in.leads {
				if !in.mayTry(l) || !round(in, l) {
					continue
				}
				q.Progress(fmt.Sprintf("Rehearsing fixes: %d of %d groups of like nodes", i, len(inquiries)))
				if err := r.try(ctx, in, l); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// mayTry is false for a lead that has been rehearsed, that is no fix, or that rules out types for a split that packing makes anyway.
func (q *inquiry) mayTry(l *lead) bool {
	splits := slices.ContainsFunc(l.lifts, func(each lift) bool { return each.cause.Cause == nodecause.SeveralNodesNeeded })
	return l.trial == nil && offered(slices.Concat(q.blockers, l.lifts)) && (!splits || !q.packingMayDo())
}

// mild tells whether a step has shown a fix to work that gives up no guarantee, and is not the owner's choice.
func (l *lead) mild() bool {
	return l.step != nil && l.choice() == "" && harmOf(l.lifts) < guarantee && (len(l.lifts) == 0 || offered(l.lifts))
}

// promise is the most that a step has shown the group to save. It has no bound for nodes that should go.
func (q *inquiry) promise() float64 {
	if !q.node().running() {
		return 1e9
	}
	return priceOf(q.asked) * lo.Max(lo.Map(q.leads, func(l *lead, _ int) float64 {
		return lo.Ternary(l.choice() == "" && harmOf(l.lifts) < immovable, l.share, 0)
	}))
}

// wants tells whether a lead could add to the fixes that the group has.
func (q *inquiry) wants(l *lead, thorough bool) bool {
	working := lo.Filter(q.leads, func(other *lead, _ int) bool { return other.works && other.choice() == l.choice() })
	// Spot and arm64, or other families, are worth a line beside a fix only if they save clearly more.
	outdone := q.outdone(l)
	switch harm := harmOf(l.lifts); {
	case harm == guarantee, slices.ContainsFunc(working, func(other *lead) bool { return wordsOf(other.lifts) == wordsOf(l.lifts) }):
		return false
	case l.choice() != "":
		return len(working) == 0 && (thorough || !outdone)
	case thorough, l.staysPut, l.telling:
		return true
	case l.ofGroup && !slices.ContainsFunc(working, func(other *lead) bool { return other.ofGroup }):
		return !slices.ContainsFunc(working, func(other *lead) bool { return !other.ofGroup && other.share >= l.share })
	case len(working) >= mostFixes:
		return false
	case l.step == nil:
		return !slices.ContainsFunc(working, (*lead).suffices)
	default:
		return !outdone || harm != otherFamilies && (harm != otherSizes || q.node().running())
	}
}

func (q *inquiry) outdone(l *lead) bool {
	return slices.ContainsFunc(q.leads, func(other *lead) bool {
		return other.works && other.choice() == "" && other.share+2*worthNaming > l.share
	})
}

// suffices tells whether a fix that works leaves too little for a merge or a split to be worth a rehearsal.
func (l *lead) suffices() bool { return l.share >= ample || l.step == nil || len(l.lifts) == 0 }

func (r *rehearser) try(ctx context.Context, in *inquiry, l *lead) error {
	lifts := slices.Concat(in.blockers, l.lifts)
	key := in.node().Pool.Name + " " + wordsOf(lifts)
	if r.trials[key] == nil {
		played, err := r.play(ctx, in.node(), lifts)
		if err != nil {
			return err
		}
		r.trials[key] = played
	}
	switch l.trial = r.trials[key]; {
	case errors.Is(l.trial.err, errOutOfTime):
		in.cut = true
	case l.trial.err != nil:
		// The step has shown it to work, and the fix says why no more could be done.
		l.works = l.step != nil && errors.Is(l.trial.err, fixes.ErrUnrehearsable)
	default:
		l.works = l.trial.result.Harmless() && len(l.trial.result.Stalls) == 0 && (l.staysPut || l.trial.frees(in, l))
		in.goesAnyway = in.goesAnyway || in.node().running() && !in.blocked && lo.EveryBy(in.asked, func(n *node) bool { return consolidated(l.trial.result.Without, n) })
	}
	return nil
}

func (r *rehearser) play(ctx context.Context, n *node, lifts []lift) (*trial, error) {
	left := time.Until(r.deadline)
	if left < readsPerTrial*r.search.readTime {
		return &trial{err: errOutOfTime}, nil
	}
	limited, cancel := context.WithTimeout(ctx, min(left, r.longest))
	defer cancel()
	t := &trial{}
	t.result, t.err = r.fixes.About(limited, fixOf(lifts), n.Pool.Name)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case t.err != nil && limited.Err() != nil:
		t.err = errOutOfTime
	case t.err == nil:
		t.removed = lo.Filter(r.search.nodes, func(other *node, _ int) bool { return t.result.Removes(other.Claim.Name) })
		t.countEarlier()
		if effect := t.result.Fix.Rehearsed; effect.Hourly != nil {
			t.saving = new(-*effect.Hourly)
		}
	case !errors.Is(t.err, fixes.ErrRefused) && !errors.Is(t.err, fixes.ErrUnrehearsable):
		return nil, t.err
	}
	return t, nil
}

// countEarlier adds to the effect the drifted nodes that go now, and without the fix only when they expire.
func (t *trial) countEarlier() {
	expiring := lo.Keyify(lo.FilterMap(t.result.Without.Gone, func(gone rehearsal.Departure, _ int) (string, bool) {
		return gone.NodeClaim, gone.Cause == rehearsal.Expiry
	}))
	effect := *t.result.Fix.Rehearsed
	for _, gone := range t.result.With.Gone {
		if gone.Cause == rehearsal.Drift && lo.HasKey(expiring, gone.NodeClaim) {
			effect.RemovedNodes, effect.NewNodes, effect.RestartedPods = effect.RemovedNodes+1, effect.NewNodes+min(len(gone.Successors), 1), effect.RestartedPods+len(gone.Pods)
		}
	}
	t.result.Fix.Rehearsed = &effect
}

// frees tells whether the fix does for a group what it is for. Which of several like nodes stays is chance.
func (t *trial) frees(in *inquiry, l *lead) bool {
	n := in.node()
	if !n.running() {
		// To take an edit back ends a stall too, with the node in place.
		return t.result.Removes(n.Claim.Name) || stalled(t.result.Without, n) && !stalled(t.result.With, n)
	}
	// Two nodes may come to share one, and then either may be the one that goes.
	merges := len(l.lifts) > 0 && l.step != nil && len(l.step.Results.NewNodeClaims) == 0
	if !lo.Some(t.removed, lo.Ternary(merges, n.pool.nodes, in.like)) {
		return false
	}
	if t.saving == nil {
		return l.step != nil
	}
	return *t.saving > lo.Ternary(l.step == nil, worthNaming*priceOf(t.removed), 0)
}

func stalled(outcome rehearsal.Outcome, n *node) bool {
	return slices.ContainsFunc(outcome.Stalls, func(stall rehearsal.Stall) bool {
		return stall.Until.IsZero() && slices.Contains(stall.NodeClaims, n.Claim.Name)
	})
}

func consolidated(outcome rehearsal.Outcome, n *node) bool {
	return slices.ContainsFunc(outcome.Gone, func(gone rehearsal.Departure) bool {
		return gone.NodeClaim == n.Claim.Name && (gone.Cause == rehearsal.Consolidation || gone.Cause == rehearsal.Emptiness)
	})
}
