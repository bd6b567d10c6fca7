package history

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/duration"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// A pool churns if several of its nodes each went within shortLife of their launch, and another came as soon after.
	shortLife = 30 * time.Minute
	several   = 2
	// It also does if this many launches have failed since the last that came up.
	manyFailures = 5
)

// Churn is how a pool's nodes have come and gone. Fields may only be added to its JSON.
type Churn struct {
	NodePool string `json:"nodePool"`
	Churning bool   `json:"churning"`
	// Removed counts the nodes on record, and Since is when the first of them went.
	Removed int       `json:"removed"`
	Since   time.Time `json:"since"`
	// MedianLifeSeconds is zero if no launch of theirs is on record.
	MedianLifeSeconds int     `json:"medianLifeSeconds,omitempty"`
	LaunchedFor       []Count `json:"launchedFor"`
	RemovedFor        []Count `json:"removedFor"`
	// FailedLaunches counts the claims that never became a node. They are not among Removed.
	FailedLaunches int `json:"failedLaunches,omitempty"`
	// Cause is set if it is churning. So are Remedy, which says why it was not rehearsed, and Fix, which is that in words.
	Cause  string        `json:"cause,omitempty"`
	Fix    string        `json:"fix,omitempty"`
	Remedy *diagnose.Fix `json:"remedy,omitempty"`
}

// Count is a number of nodes.
type Count struct {
	Name  string `json:"name"`
	Nodes int    `json:"nodes"`
}

func tally(names []string) []Count {
	counts := lo.MapToSlice(lo.CountValues(names), func(name string, n int) Count { return Count{name, n} })
	slices.SortFunc(counts, func(a, b Count) int { return cmp.Or(b.Nodes-a.Nodes, cmp.Compare(a.Name, b.Name)) })
	return counts
}

// Churn returns nil if none of the pool's claims is known to have gone.
func (h *History) Churn(pool *karpv1.NodePool) *Churn {
	failed, lives := lo.FilterReject(lo.Filter(h.lives, func(l *Life, _ int) bool { return l.Pool == pool.Name }), func(l *Life, _ int) bool { return l.failed() })
	ended := lo.Filter(lives, func(l *Life, _ int) bool { return !l.Ended().IsZero() })
	if len(ended)+len(failed) == 0 {
		return nil
	}
	c := &Churn{NodePool: pool.Name, Removed: len(ended), FailedLaunches: len(failed), Since: lo.EarliestBy(slices.Concat(ended, failed), (*Life).Ended).Ended(),
		LaunchedFor: tally(lo.FlatMap(lives, launchedFor)), RemovedFor: tally(lo.Map(ended, removedFor))}
	spans := lo.FilterMap(ended, func(l *Life, _ int) (time.Duration, bool) { return l.Ended().Sub(l.Created), !l.Created.IsZero() })
	if slices.Sort(spans); len(spans) > 0 {
		c.MedianLifeSeconds = int(max(spans[len(spans)/2], 0).Seconds())
	}
	early := earlyRemovals(lives, withoutFirstRoll(ended))
	var fix diagnose.Fix
	if cameUp := lo.Latest(lo.FilterMap(lives, func(l *Life, _ int) (time.Time, bool) { return l.Created, l.Registered })...); len(early) >= several {
		gap := lo.Max(lo.Map(early, func(r earlyRemoval, _ int) time.Duration { return r.gap }))
		replacements := lo.CountBy(early, func(r earlyRemoval) bool { return r.Replacing == nodecause.RemovedConsolidated })
		c.Cause, fix = remedy(pool, nodecause.Removal(removedFor(early[0].Life, 0)), gap, 2*replacements > len(early))
	} else if lo.CountBy(failed, func(l *Life) bool { return l.Ended().After(cameUp) }) >= manyFailures {
		c.Cause = "Its launches keep failing. " + lo.LatestBy(failed, (*Life).Ended).WhyFailed()
		fix = diagnose.Fix{Text: "If EC2 lacks capacity, allow more instance types or zones. Otherwise, why nodeclaim/NAME on the next claim says where it stops.", Unrehearsed: outsideTheCluster}
	}
	if c.Churning = c.Cause != ""; fix.Text != "" {
		c.Fix, c.Remedy = fix.Text+" "+fix.Unrehearsed, &fix
	}
	return c
}

// withoutFirstRoll leaves out the drifted nodes that were there when the first of them went. One edit replaces those
// however young they are, so only their replacements can show that drift goes on.
func withoutFirstRoll(ended []*Life) []*Life {
	drifted := lo.Filter(ended, func(l *Life, _ int) bool { return l.Removal == nodecause.RemovedDrifted })
	if len(drifted) == 0 {
		return ended
	}
	began := lo.EarliestBy(drifted, (*Life).Ended).Ended()
	return lo.Reject(ended, func(l *Life, _ int) bool {
		return l.Removal == nodecause.RemovedDrifted && l.Replacing != nodecause.RemovedDrifted && !l.Created.After(began)
	})
}

// An earlyRemoval is of a node that went soon after its launch, and soon before another's.
type earlyRemoval struct {
	*Life
	// gap is the time until that next launch.
	gap time.Duration
}

// earlyRemovals returns those of the commonest reason. Nodes that one launch follows count once, so that a single
// scale-down is no churn.
func earlyRemovals(lives, ended []*Life) []earlyRemoval {
	launches := slices.SortedStableFunc(slices.Values(lives), func(a, b *Life) int { return a.Created.Compare(b.Created) })
	forPods := lo.Filter(launches, func(l *Life, _ int) bool { return l.Replacing == "" })
	slices.SortStableFunc(ended, func(a, b *Life) int { return cmp.Or(a.Ended().Compare(b.Ended()), cmp.Compare(a.Claim, b.Claim)) })
	var early []earlyRemoval
	followed := map[*Life]bool{}
	for _, l := range ended {
		// Consolidation that replaces one node after another is at work, and no pods have come back for them.
		unneeded := l.Removal == nodecause.RemovedEmpty || l.Removal == nodecause.RemovedConsolidated
		later := lo.Ternary(unneeded && l.Replacing != nodecause.RemovedConsolidated, forPods, launches)
		next, _ := slices.BinarySearchFunc(later, l.Ended(), func(launch *Life, at time.Time) int { return launch.Created.Compare(at) })
		if l.Ended().Sub(l.Created) >= shortLife || next == len(later) || followed[later[next]] {
			continue
		}
		if gap := later[next].Created.Sub(l.Ended()); gap < shortLife {
			early, followed[later[next]] = append(early, earlyRemoval{l, gap}), true
		}
	}
	reasonOf := func(r earlyRemoval, _ int) string { return removedFor(r.Life, 0) }
	commonest := lo.FirstOrEmpty(tally(lo.Map(early, reasonOf))).Name
	return lo.Filter(early, func(r earlyRemoval, i int) bool { return reasonOf(r, i) == commonest })
}

func removedFor(l *Life, _ int) string { return string(cmp.Or(l.Removal, nodecause.RemovedUnknown)) }

func launchedFor(l *Life, _ int) []string {
	if l.Replacing != "" {
		return []string{"replacing " + strings.ToLower(string(l.Replacing)) + " nodes"}
	}
	return lo.Uniq(lo.Map(l.For, func(pod string, _ int) string { return workloadOf(pod) }))
}

// These say why a remedy was not rehearsed.
const (
	overTime          = "Not rehearsed: a rehearsal starts from today's pods and ends when the fleet is at rest, so it cannot show churn."
	outsideTheCluster = "Not rehearsed: it turns on EC2, or on something else outside the cluster's objects."
)

// remedy is for nodes that go early for one reason, with at most gap until the next launch. loops says that most of them
// were themselves launched by consolidation.
func remedy(pool *karpv1.NodePool, removal nodecause.Removal, gap time.Duration, loops bool) (string, diagnose.Fix) {
	switch removal {
	case nodecause.RemovedEmpty, nodecause.RemovedConsolidated:
		after := pool.Spec.Disruption.ConsolidateAfter.Duration
		if after == nil {
			return "Consolidation removed nodes that were soon needed again. The pool now has consolidateAfter: Never, which ends that.", diagnose.Fix{}
		}
		if loops {
			return "Consolidation keeps removing the nodes that it has just launched. That happens when kube-scheduler puts the pods elsewhere than Karpenter planned, most often for their preferred terms or ScheduleAnyway spreads.",
				waitFor(pool, max(2**after, shortLife), "Make those terms required, or remove them. To slow it meanwhile, raise spec.disruption.consolidateAfter to %dm.")
		}
		// Half as much again allows for runs that vary.
		return fmt.Sprintf("Nodes are removed as %s, and within %s another is launched: consolidateAfter (%s) is shorter than the gap between the pods that need them.",
				strings.ToLower(string(removal)), duration.HumanDuration(gap), duration.HumanDuration(*after)),
			waitFor(pool, (*after+gap)*3/2+time.Minute, "Raise spec.disruption.consolidateAfter above that gap, to %dm. Idle nodes are then paid for that long.")
	case nodecause.RemovedDrifted:
		return "New nodes drift soon after their launch.", diagnose.Fix{Text: "Stop what keeps changing the pool or its class; why node/NAME names the field.", Unrehearsed: outsideTheCluster}
	case nodecause.RemovedExpired:
		return "Nodes expire soon after their launch.", diagnose.Fix{Text: "Raise spec.template.spec.expireAfter, which replaces the pool's nodes once.", Unrehearsed: overTime}
	case nodecause.RemovedSpotInterrupted:
		return "EC2 takes the spot instances back soon after their launch.", diagnose.Fix{Text: "Allow more instance types and zones, or use on-demand.", Unrehearsed: outsideTheCluster}
	case nodecause.RemovedManually:
		return "Something other than Karpenter removes nodes soon after their launch.",
			diagnose.Fix{Text: "Look for another program that drains or deletes nodes, such as the AWS Node Termination Handler. The API server's audit log names it.", Unrehearsed: outsideTheCluster}
	}
	return fmt.Sprintf("Nodes go soon after their launch, for the reason %s.", removal), diagnose.Fix{}
}

// waitFor sets consolidateAfter, in whole minutes, which advice has a place for.
func waitFor(pool *karpv1.NodePool, wait time.Duration, advice string) diagnose.Fix {
	minutes := int(wait.Minutes())
	return diagnose.Fix{Text: fmt.Sprintf(advice, minutes), Unrehearsed: overTime,
		Patches: []diagnose.Patch{{Object: diagnose.Pool(pool.Name), Merge: fmt.Appendf(nil, `{"spec":{"disruption":{"consolidateAfter":"%dm"}}}`, minutes)}}}
}

// Words lists the largest few counts, as in "Empty (4), Drifted (1)".
func Words(counts []Count) string {
	return text.List(lo.Map(counts, func(c Count, _ int) string { return fmt.Sprintf("%s (%d)", c.Name, c.Nodes) }), 4)
}
