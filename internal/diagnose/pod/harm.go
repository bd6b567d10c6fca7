package pod

import (
	"cmp"
	"math"
	"slices"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// MostFixes is how many fixes an explanation has at most.
const MostFixes = 3

// Harm is the one scale on which fixes are compared. Less is better.
type Harm float64

// What a fix gives up.
const (
	// adjusts moves a figure by a little, or adds a fallback.
	adjusts Harm = 8
	// widens lets a pool launch more than it did.
	widens Harm = 10
	// addsPool leaves everything as it is, and brings one more object to look after.
	addsPool Harm = 15
	// spills also changes where the pool's other pods may run.
	spills Harm = 22
	// loosens gives up something that the pod asked for, but not what it is for.
	loosens Harm = 30
	// untried is added to a fix that counts on capacity which EC2 may refuse as well.
	untried Harm = 15
	// lastResort changes how the workload works, or gets it no node today.
	lastResort Harm = 70
)

// What a fix does, for each doubling of it.
const (
	perReplacedNodes Harm = 4
	perRestartedPods Harm = 2
	perBill          Harm = 6
	// smallChange, in dollars an hour, keeps a difference of cents from counting as a doubling.
	smallChange = 0.05
)

// Why a fix cannot be rehearsed.
const (
	turnsOnAWS     = "it turns on what AWS does, which cannot be seen from here"
	turnsOnBoot    = "it turns on how an instance boots"
	turnsOnNodes   = "it turns on what real nodes do, which the simulation does not know"
	onlyABelief    = "it changes only what Karpenter believes of a node, and no node here shows that to be true. If it is not, Karpenter launches nodes in a loop and the pod still waits"
	needsAChoice   = "it needs a choice of yours"
	givesUpPurpose = "it gives up something that the workload may depend on, which only you can judge"
)

// A Candidate is a fix that has yet to be rehearsed. If it cannot be, Unrehearsed is set.
type Candidate struct {
	diagnose.Fix
	// GivesUp is its harm before any effect on nodes, pods and the bill.
	GivesUp Harm
	// Corrects is set if it repairs an evident mistake, and does not work round one.
	Corrects bool
	// RaisesLimit is set if all that it does is raise a limit of the explanation's pool, by an estimate.
	RaisesLimit bool
	// WithoutSpot is set if it is for when EC2 has no Spot capacity, which the instance types may not show.
	WithoutSpot bool
	// unproven is set if it rests on a belief about nodes that no running node bears out. A rehearsal would share the belief.
	unproven bool
}

// Rank sorts candidates: corrections, then what can be rehearsed, then advice, then what is unproven, and each of those by harm.
func Rank(candidates []Candidate) {
	bills := lo.FilterMap(candidates, func(c Candidate, _ int) (float64, bool) { return c.hourly() })
	cheapest := lo.Min(bills)
	slices.SortStableFunc(candidates, func(a, b Candidate) int {
		return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(a.harm(cheapest), b.harm(cheapest)))
	})
}

// Best returns the fixes of the first few candidates.
func Best(candidates []Candidate) []diagnose.Fix {
	return lo.Map(lo.Slice(candidates, 0, MostFixes), func(c Candidate, _ int) diagnose.Fix { return c.Fix })
}

func (c Candidate) tier() int {
	switch {
	case c.unproven:
		return 3
	case c.Corrects:
		return 0
	case c.Unrehearsed == "":
		return 1
	}
	return 2
}

func (c Candidate) hourly() (float64, bool) {
	if c.Rehearsed == nil || c.Rehearsed.Hourly == nil {
		return 0, false
	}
	return max(*c.Rehearsed.Hourly, 0) + smallChange, true
}

// harm counts the bill against the cheapest candidate's, since any fix must pay for the pod's node.
func (c Candidate) harm(cheapest float64) Harm {
	doublings := func(n int) Harm { return Harm(math.Log2(float64(1 + n))) }
	harm := c.GivesUp + perReplacedNodes*doublings(lo.FromPtr(c.ReplacedNodes)) + perRestartedPods*doublings(lo.FromPtr(c.Rehearsed).RestartedPods)
	if hourly, known := c.hourly(); known {
		harm += perBill * Harm(math.Log2(hourly/cheapest))
	}
	return harm
}

// notRehearsed is the sentence for a fix's Unrehearsed.
func notRehearsed(reason string) string { return "Not rehearsed: " + reason + "." }

// advice makes candidates of the fixes of a cause that was read off the cluster. They keep their order.
func advice(e Explanation) []Candidate {
	reason := needsAChoice
	switch e.Cause {
	case CauseNodeMismatch, CauseLaunchLoop, CauseNodeNotReady:
		reason = turnsOnNodes
	case CauseUserData:
		reason = turnsOnBoot
	case CauseAMI, CauseCapacity, CauseQuota, CauseSubnetFull, CauseLaunchFailed, CauseNoOffering:
		reason = turnsOnAWS
	}
	return lo.Map(e.Fixes, func(fix diagnose.Fix, _ int) Candidate {
		fix.Unrehearsed = cmp.Or(fix.Unrehearsed, notRehearsed(reason))
		return Candidate{Fix: fix}
	})
}

// offering returns the explanation with candidates, in their order, and the best of them as its fixes.
func (e Explanation) offering(candidates ...Candidate) Explanation {
	Rank(candidates)
	e.Candidates, e.Fixes = candidates, Best(candidates)
	return e
}
