package whynode

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/holds"
)

// This file has package holds search for the nodes that stay, and puts what it finds into their answers.

const (
	// oneNode is the time for a whole answer about one node of a large fleet, of which the search has at least leastSearch.
	oneNode, leastSearch = 4 * time.Second, 500 * time.Millisecond
	// smallFleet is the number of nodes up to which one node's search ends by itself within seconds.
	smallFleet = 100
)

// obstacles are the rules at which Karpenter's next step stops. The search says what is behind them.
var obstacles = []nodecause.Cause{
	nodecause.PodFitsNowhere, nodecause.SeveralNodesNeeded, nodecause.NoCheaperType, nodecause.MinValues, nodecause.TooFewForSpot, nodecause.SpotToSpot, nodecause.PriceUnknown,
}

func isObstacle(r nodecause.Reason, _ int) bool { return slices.Contains(obstacles, r.Cause) }

func (c *cluster) search(ctx context.Context, q Question, began time.Time, report *Report) error {
	question := holds.Question{Limit: c.limit(q, began), Progress: q.Progress}
	for _, a := range report.Nodes {
		if !q.Brief && c.worthSearching(a) {
			if question.Claims = append(question.Claims, a.NodeClaim); a.refused {
				question.Refused = append(question.Refused, a.NodeClaim)
			}
		}
	}
	if len(question.Claims) == 0 {
		return nil
	}
	if err := c.simulate(ctx); err != nil {
		return err
	}
	results, err := c.simulation.search.Explain(ctx, question)
	for i := range report.Nodes {
		a := &report.Nodes[i]
		result, searched := results[a.NodeClaim]
		switch {
		case !searched:
			continue
		case !result.Screened && len(result.Findings) == 0:
			report.Unsearched = append(report.Unsearched, a.Title())
		case !result.Screened || !result.Rehearsed:
			report.Unrehearsed = append(report.Unrehearsed, a.Title())
		}
		a.take(result)
	}
	return err
}

func (c *cluster) limit(q Question, began time.Time) time.Duration {
	switch {
	case q.Limit > 0:
		return q.Limit
	case q.Single() && len(c.fleetNodes) > smallFleet:
		return max(oneNode-time.Since(began), leastSearch)
	}
	return holds.DefaultLimit
}

// worthSearching is false for a node that goes as it is, and for one that something holds which no lift reaches.
func (c *cluster) worthSearching(a Answer) bool {
	pool := c.pools[a.NodePool]
	switch {
	case pool == nil || c.Problem() != "" || len(c.unusableBudgets()) > 0 || a.State == nodecause.Starting || a.State == nodecause.Unmanaged:
		return false
	case slices.ContainsFunc(a.Reasons, isRolls):
		return false
	case a.State != nodecause.Running:
		return a.Stuck && a.Cause != nodecause.Unknown && a.Cause != nodecause.ReplacementFails
	case a.CapacityType == karpv1.CapacityTypeReserved || pool.Spec.Replicas != nil:
		return false
	case a.Verdict == Undecided:
		return a.Cause == nodecause.PriceUnknown || a.Cause == nodecause.SpotToSpot
	}
	return a.refused || a.Verdict == Keep && slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return !r.Passes() && r.Cause != nodecause.ReplacementFails })
}

// take puts the causes after the blockers that last, and before the rest. What is intended comes last.
func (a *Answer) take(result holds.Result) {
	stops, blockers := lo.FilterReject(a.Reasons, isObstacle)
	passing, lasting := lo.FilterReject(blockers, func(r nodecause.Reason, _ int) bool { return r.Passes() })
	a.Reasons = lasting
	intended, others := lo.FilterReject(result.Findings, func(f holds.Finding, _ int) bool { return f.Intended })
	for _, finding := range others {
		a.add(finding, len(lasting))
	}
	found := a.Reasons[len(lasting):]
	a.Reasons = slices.Concat(a.Reasons, passing, a.stillNews(stops, found, result.Waste))
	for _, finding := range intended {
		a.add(finding, len(lasting))
	}
	if a.State == nodecause.Running {
		a.conclude(result, len(lasting), len(found))
	}
	a.Cause = lo.FirstOr(a.Reasons, nodecause.Reason{Cause: nodecause.None}).Cause
}

// stillNews returns the obstacles that say something which the causes do not.
func (a *Answer) stillNews(stops, causes []nodecause.Reason, waste *float64) []nodecause.Reason {
	if len(causes) == 0 {
		return stops
	}
	// If another family would save a little, the main thing is still that the pods need a node of this size.
	slight := causes[0].Cause == nodecause.PoolRequirement && lo.FromPtr(waste) < lo.FromPtr(a.Price)/4
	return lo.FilterMap(stops, func(r nodecause.Reason, _ int) (nodecause.Reason, bool) {
		if first, _, more := strings.Cut(r.Message, ". "); more && r.Cause == nodecause.PodFitsNowhere && causes[0].Kind == diagnose.KindPool {
			// The pods' names are news. Their conflict, as if they were pending, may be with another team's pool.
			r.Message = first + "."
		}
		named := slices.ContainsFunc(causes, func(cause nodecause.Reason) bool {
			// That consolidation launches only one node does not matter where packing launches several.
			return cause.Cause == r.Cause || cause.Cause == nodecause.Repacking && r.Cause == nodecause.SeveralNodesNeeded
		})
		return r, !named && (slight || r.Cause != nodecause.NoCheaperType)
	})
}

// add takes the number of blockers that the answer's reasons begin with. Every fix lifts those.
func (a *Answer) add(finding holds.Finding, blockers int) {
	lifted := lo.Filter(lo.Range(blockers), func(i, _ int) bool { return a.Reasons[i].Cause != nodecause.ReplacementFails })
	for _, cause := range finding.Causes {
		// That a pool has no spot or no arm64 is no fault of it. That another which has is passed over is news.
		if finding.Choice != "" && cause.Cause != nodecause.PoolOrder {
			continue
		}
		i := slices.IndexFunc(a.Reasons, func(r nodecause.Reason) bool { return r.Cause == cause.Cause && r.Source == cause.Source })
		if i < 0 {
			i, a.Reasons = len(a.Reasons), append(a.Reasons, cause)
		}
		lifted = append(lifted, i)
	}
	if finding.Fix != nil {
		a.Fixes = append(a.Fixes, Fix{Fix: *finding.Fix, Reasons: lifted, Choice: finding.Choice})
	}
}

// conclude gives a running node its waste, and says so if there is nothing to be had. It takes the number of blockers
// and of causes that the reasons begin with.
func (a *Answer) conclude(result holds.Result, blockers, causes int) {
	fixed := slices.ContainsFunc(a.Fixes, func(fix Fix) bool { return fix.Choice == "" })
	a.takeWaste(result, fixed)
	if a.Verdict != Keep || result.Blocked || fixed || a.refused {
		return
	}
	switch {
	case result.GoesAnyway && !slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return r.Cause == nodecause.ConsolidateAfter }):
		a.Verdict, a.Summary = Undecided, "It stays for now. In a rehearsal it goes by itself, once other nodes have moved."
		a.prepend(nodecause.Reason{Cause: nodecause.MayMerge, Message: "Whether it does turns on the order in which Karpenter takes the nodes."})
	case !result.Screened || !result.Rehearsed:
		// The next step stops short even without the blockers. Whether a merge would not, there was no time to see.
		if causes > 0 || lo.SomeBy(a.Reasons, func(r nodecause.Reason) bool { return isObstacle(r, 0) }) {
			a.dropAdvice(blockers, " Karpenter's next step would leave the node without that too.")
		}
	case causes > 0:
		a.dropAdvice(blockers, staysAnyway)
	case slices.ContainsFunc(a.Reasons, func(r nodecause.Reason) bool { return r.Cause == nodecause.NoCheaperType }):
		a.Summary = "It stays, and no change that was tried makes it cheaper. " + a.requested
		a.dropAdvice(blockers, staysAnyway)
	case a.Price != nil:
		a.Summary = "It stays, and no change that was tried would move it."
		a.dropAdvice(blockers, staysAnyway)
	}
}

// takeWaste takes the search's figure, but what only a person can unblock still costs what the next step would save.
// A search that ran out of time before it had a fix has shown no figure.
func (a *Answer) takeWaste(result holds.Result, fixed bool) {
	if !fixed && (!result.Screened || !result.Rehearsed) {
		a.Waste = nil
		return
	}
	saves := result.Waste != nil && *result.Waste > 0
	if saves || a.Waste != nil && (fixed || !result.Blocked) {
		a.Waste = result.Waste
	}
}

const staysAnyway = " The node would stay without that too."

// dropAdvice is for blockers whose removal has been shown to change nothing. A fault is worth mending all the same.
func (a *Answer) dropAdvice(blockers int, why string) {
	for i, r := range a.Reasons[:blockers] {
		if !r.Fault {
			a.Reasons[i].Fix, a.Reasons[i].Cost, a.Reasons[i].Message = "", "", r.Message+why
		}
	}
}
