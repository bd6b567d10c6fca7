package holds

import (
	"slices"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// This file picks the leads that are worth telling, and puts them in order.

// mostCauses bounds the findings that have no fix.
const mostCauses = 2

func (q *inquiry) findings() (findings []Finding) {
	named, unfixed := map[nodecause.Cause]bool{}, 0
	var choices []Finding
	for _, l := range q.leads {
		f := Finding{Causes: q.causesOf(l, named), Choice: l.choice(), Intended: harmOf(l.lifts) == purpose}
		if l.works {
			f.Fix = &l.trial.result.Fix
		} else if unfixed == mostCauses || !q.worthNaming(l, len(findings) == 0) {
			continue
		} else {
			unfixed++
		}
		for _, cause := range f.Causes {
			named[cause.Cause] = true
		}
		if f.Choice == "" {
			findings = append(findings, f)
		} else {
			choices = append(choices, f)
		}
	}
	if q.unmerged != nil && !named[nodecause.NotMerged] && !named[nodecause.BudgetOfOne] {
		findings = append(findings, Finding{Causes: []nodecause.Reason{*q.unmerged}})
	}
	return append(findings, choices...)
}

// causesOf takes the causes that earlier findings have named.
func (q *inquiry) causesOf(l *lead, named map[nodecause.Cause]bool) (causes []nodecause.Reason) {
	for _, each := range l.lifts {
		// The controller's policy adds nothing to the term that has been named.
		if each.cause.Cause != "" && (each.harm != allPreferences || !named[nodecause.Preference]) {
			causes = append(causes, each.cause)
		}
	}
	if l.packs {
		causes = append(causes, q.node().pool.packing())
	}
	return causes
}

// worthNaming is for a lead that has no fix.
func (q *inquiry) worthNaming(l *lead, first bool) bool {
	if l.step == nil || len(l.lifts) == 0 || l.choice() != "" {
		return false
	}
	if first || harmOf(l.lifts) == outage {
		return true
	}
	return !slices.ContainsFunc(q.leads[:slices.Index(q.leads, l)], func(earlier *lead) bool {
		switch harm := harmOf(l.lifts); {
		case harm == purpose:
			// That goes without saying, beside a cause that saves as much.
			return earlier.share >= ample || len(earlier.lifts) > 0 && harmOf(earlier.lifts) == outage
		case harm < guarantee:
			return earlier.works || len(earlier.lifts) > 0 && earlier.lifts[0].cause.Cause == l.lifts[0].cause.Cause
		}
		return false
	})
}

// spareThePreference puts other sizes first where they save as much as giving up a preference, since they cost the
// workload nothing. One step cannot tell: it sees the node that goes, and not the like nodes that shrink.
func (q *inquiry) spareThePreference() {
	first := q.firstFix()
	if first == nil || first.trial.saving == nil || !slices.Contains([]harm{podPreference, allPreferences}, harmOf(first.lifts)) {
		return
	}
	sizes, from, found := lo.FindIndexOf(q.leads, func(l *lead) bool {
		return l.works && l.choice() == "" && len(l.lifts) == 1 && l.lifts[0].harm == otherSizes && lo.FromPtr(l.trial.saving) >= *first.trial.saving
	})
	if to := slices.Index(q.leads, first); found && from > to {
		q.leads = slices.Insert(slices.Delete(q.leads, from, from+1), to, sizes)
	}
}

// firstFix is the lead that the node's waste goes by, or nil.
func (q *inquiry) firstFix() *lead {
	first, _ := lo.Find(q.leads, func(l *lead) bool { return l.works && l.choice() == "" && !l.staysPut })
	return first
}
