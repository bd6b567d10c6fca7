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

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// A pool churns if several of its nodes each went within shortLife of their launch, and another came as soon after.
	shortLife = 30 * time.Minute
	several   = 2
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
	// Cause and Fix are set if it is churning. The fix has not been rehearsed, and says so.
	Cause string `json:"cause,omitempty"`
	Fix   string `json:"fix,omitempty"`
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

// Churn returns nil if none of the pool's nodes is known to have gone. A claim that got no instance is no node.
func (h *History) Churn(pool *karpv1.NodePool) *Churn {
	lives := lo.Filter(h.lives, func(l *Life, _ int) bool { return l.Pool == pool.Name && l.Removal != nodecause.RemovedLaunchFailed })
	ended := lo.Filter(lives, func(l *Life, _ int) bool { return !l.Ended().IsZero() })
	if len(ended) == 0 {
		return nil
	}
	c := &Churn{NodePool: pool.Name, Removed: len(ended), Since: lo.EarliestBy(ended, (*Life).Ended).Ended(),
		LaunchedFor: tally(lo.FlatMap(lives, launchedFor)), RemovedFor: tally(lo.Map(ended, removedFor))}
	spans := lo.FilterMap(ended, func(l *Life, _ int) (time.Duration, bool) { return l.Ended().Sub(l.Created), !l.Created.IsZero() })
	if slices.Sort(spans); len(spans) > 0 {
		c.MedianLifeSeconds = int(max(spans[len(spans)/2], 0).Seconds())
	}
	launches := lo.Map(lives, func(l *Life, _ int) time.Time { return l.Created })
	slices.SortFunc(launches, time.Time.Compare)
	// gaps has, by the reason of each early removal, the time until the next launch. Nodes that one launch follows
	// count once, so that a single scale-down is no churn.
	gaps, followed := map[string][]time.Duration{}, map[int]bool{}
	slices.SortStableFunc(ended, func(a, b *Life) int { return cmp.Or(a.Ended().Compare(b.Ended()), cmp.Compare(a.Claim, b.Claim)) })
	var early []string
	for _, l := range ended {
		next, _ := slices.BinarySearchFunc(launches, l.Ended(), time.Time.Compare)
		if l.Ended().Sub(l.Created) < shortLife && next < len(launches) && !followed[next] && launches[next].Sub(l.Ended()) < shortLife {
			reason := removedFor(l, 0)
			gaps[reason], early, followed[next] = append(gaps[reason], launches[next].Sub(l.Ended())), append(early, reason), true
		}
	}
	if commonest := lo.FirstOrEmpty(tally(early)); commonest.Nodes >= several {
		c.Churning = true
		c.Cause, c.Fix = remedy(pool, nodecause.Removal(commonest.Name), slices.Max(gaps[commonest.Name]))
	}
	return c
}

func removedFor(l *Life, _ int) string { return string(cmp.Or(l.Removal, nodecause.RemovedUnknown)) }

func launchedFor(l *Life, _ int) []string {
	if l.Replacing != "" {
		return []string{"replacing " + strings.ToLower(string(l.Replacing)) + " nodes"}
	}
	return lo.Uniq(lo.Map(l.For, func(pod string, _ int) string { return workloadOf(pod) }))
}

// remedy is for nodes that go early for one reason, with at most gap until the next launch.
func remedy(pool *karpv1.NodePool, removal nodecause.Removal, gap time.Duration) (cause, fix string) {
	const unrehearsed = " This has not been rehearsed."
	switch removal {
	case nodecause.RemovedEmpty, nodecause.RemovedConsolidated:
		after := pool.Spec.Disruption.ConsolidateAfter.Duration
		if after == nil {
			return "Consolidation removed nodes that were soon needed again. The pool now has consolidateAfter: Never, which ends that.", ""
		}
		// Half as much again allows for runs that vary.
		minutes := int((*after+gap).Minutes()*1.5) + 1
		return fmt.Sprintf("Nodes are removed as %s, and within %s another is launched: consolidateAfter (%s) is shorter than the gap between the pods that need them.",
				strings.ToLower(string(removal)), duration.HumanDuration(gap), duration.HumanDuration(*after)),
			fmt.Sprintf("Raise spec.disruption.consolidateAfter above that gap, to %dm. Idle nodes are then paid for that long.", minutes) + unrehearsed
	case nodecause.RemovedDrifted:
		return "New nodes drift soon after their launch.", "Stop what keeps changing the pool or its class; why node/NAME names the field." + unrehearsed
	case nodecause.RemovedExpired:
		return "Nodes expire soon after their launch.", "Raise spec.template.spec.expireAfter, which replaces the pool's nodes once." + unrehearsed
	case nodecause.RemovedSpotInterrupted:
		return "EC2 takes the spot instances back soon after their launch.", "Allow more instance types and zones, or use on-demand." + unrehearsed
	}
	return fmt.Sprintf("Nodes go soon after their launch, for the reason %s.", removal), ""
}

// Words lists the largest few counts, as in "Empty (4), Drifted (1)".
func Words(counts []Count) string {
	return text.List(lo.Map(counts, func(c Count, _ int) string { return fmt.Sprintf("%s (%d)", c.Name, c.Nodes) }), 4)
}
