package check

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const Budget Code = "Budget"

var budgetRule = rule{pool: budgets, docs: docs{Budget: "A disruption budget does not do what it seems to"}}

const budgetsPath = "spec.disruption.budgets"

// budgets finds disruption budgets that do not do what they seem to. A budget never grants anything: it restricts, only
// while it is active and only for its reasons, and of several the lowest counts.
func budgets(p *poolPass) []Finding {
	given := p.pool.Spec.Disruption.Budgets
	// The API server gives a pool with no budgets its default, and refuses a schedule without a duration.
	if given == nil || slices.ContainsFunc(given, func(b karpv1.Budget) bool { return (b.Schedule == nil) != (b.Duration == nil) }) {
		return nil
	}
	all, findings := parseBudgets(given)
	if len(findings) > 0 {
		return findings
	}
	days, reasons := newCalendar(all), reasonsInUse(p.pool)
	if days == nil {
		return nil
	}
	// Each of these three can cause the next, so only the first that finds anything is reported.
	findings = lo.FlatMap(all, func(b budget, _ int) []Finding { return b.neverOrAlways(days) })
	if len(findings) == 0 {
		findings = noWindowLeft(days, all, reasons)
	}
	if len(findings) == 0 {
		findings = lo.FlatMap(all, func(b budget, _ int) []Finding { return b.overruled(days) })
	}
	return append(findings, unlimited(days, all, reasons)...)
}

func parseBudgets(given []karpv1.Budget) (all []budget, findings []Finding) {
	for i, spec := range given {
		b := budget{Budget: spec, index: i}
		if spec.Schedule != nil {
			var err error
			if b.schedule, err = cron.ParseStandard("TZ=UTC " + *spec.Schedule); err != nil {
				findings = append(findings, Finding{
					Severity: Error, Code: Budget, Field: b.field() + ".schedule",
					Problem: fmt.Sprintf("%s.schedule is %s, which Karpenter cannot read: %s. So it allows no disruption in this pool at all.",
						b.field(), text.Quote(*spec.Schedule), text.Truncate(err.Error(), 120)),
					Fix: "Write five fields, in UTC and with no time zone: minute, hour, day of the month, month, and day of the week from 0 to 6.",
				})
			}
		}
		all = append(all, b)
	}
	return all, findings
}

// reasonsInUse returns the reasons for which Karpenter would evict this pool's pods.
func reasonsInUse(pool *karpv1.NodePool) []karpv1.DisruptionReason {
	policy := pool.Spec.Disruption
	if pool.Spec.Replicas != nil || policy.ConsolidateAfter.Duration == nil || policy.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty {
		return []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted}
	}
	return []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnderutilized}
}

func (b budget) covers(reason karpv1.DisruptionReason) bool {
	return b.Reasons == nil || slices.Contains(b.Reasons, reason)
}

func (b budget) amount() (number int, isPercent bool) {
	digits, isPercent := strings.CutSuffix(b.Nodes, "%")
	number, _ = strconv.Atoi(digits)
	return number, isPercent
}

func (b budget) blocks() bool {
	number, _ := b.amount()
	return number == 0
}

// stricterThan is true only if it holds for a pool of any size. A percentage rounds up, so it allows at least one node.
func (b budget) stricterThan(other budget) bool {
	ours, oursIsPercent := b.amount()
	theirs, theirsIsPercent := other.amount()
	switch {
	case ours == 0 || theirs == 0 || oursIsPercent == theirsIsPercent:
		return ours < theirs
	case theirsIsPercent:
		return ours == 1 || theirs == 100
	}
	return false
}

func (b budget) isAmong(active []budget) bool {
	return slices.ContainsFunc(active, func(other budget) bool { return other.index == b.index })
}

// neverOrAlways reports a budget that never applies, or that always does despite its schedule.
func (b budget) neverOrAlways(days calendar) []Finding {
	finding := Finding{Severity: Note, Code: Budget, Field: b.field()}
	switch activeFor := days.time(b.isAmong); {
	case b.Reasons != nil && len(b.Reasons) == 0:
		finding.Problem, finding.Fix = b.field()+" has an empty list of reasons, so it applies to none.", "Leave reasons out to cover them all."
	case activeFor == 0:
		finding.Problem, finding.Fix = b.field()+" has a duration of zero, so it is never active.", "Give it the length of its window."
	case b.schedule != nil && b.schedule.Next(calendarStart).IsZero():
		finding.Problem = fmt.Sprintf("%s.schedule names a date that never comes, and Karpenter then takes the budget to be always active.", b.field())
		finding.Fix = "Correct the day of the month."
	case b.schedule != nil && activeFor == days.period():
		finding.Problem = fmt.Sprintf("%s is always active: its schedule, %s, comes round again by the time that its duration is over.", b.field(), text.Quote(*b.Schedule))
		finding.Fix = "Let the schedule name only the start of the window, in UTC, and the duration its length. If always is meant, remove both."
	default:
		return nil
	}
	return []Finding{finding}
}

// overruled reports a budget that has a stricter one beside it for each of its reasons, whenever it is active.
func (b budget) overruled(days calendar) []Finding {
	reasons := lo.CoalesceSliceOrEmpty(b.Reasons,
		[]karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonEmpty})
	var stricter []budget
	for _, s := range lo.Filter(days, func(s stretch, _ int) bool { return b.isAmong(s.active) }) {
		for _, reason := range reasons {
			other, found := lo.Find(s.active, func(other budget) bool { return other.covers(reason) && other.stricterThan(b) })
			if !found {
				return nil
			}
			stricter = append(stricter, other)
		}
	}
	names := lo.UniqMap(stricter, func(other budget, _ int) string { return fmt.Sprintf("budgets[%d], of %s", other.index, other.Nodes) })
	return []Finding{{
		Severity: Note, Code: Budget, Field: b.field(),
		Problem: fmt.Sprintf("%s, of %s, has no effect: whenever it is active, so is %s, and the lowest budget counts.", b.field(), b.Nodes, list(names)),
		Fix:     "A budget only restricts. Give the stricter one a schedule or reasons that leave out this one's.",
	}}
}

// noWindowLeft reports windows of no disruption that between them leave no time for any.
func noWindowLeft(days calendar, all []budget, reasons []karpv1.DisruptionReason) []Finding {
	blocked := lo.Filter(reasons, func(reason karpv1.DisruptionReason, _ int) bool {
		blocks := func(b budget) bool { return b.blocks() && b.covers(reason) }
		onPurpose := slices.ContainsFunc(all, func(b budget) bool { return blocks(b) && b.schedule == nil })
		return !onPurpose && days.time(func(active []budget) bool { return !slices.ContainsFunc(active, blocks) }) == 0
	})
	if len(blocked) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Note, Code: Budget, Field: budgetsPath,
		Problem: fmt.Sprintf("The windows of 0 nodes in %s leave no time between them, so %s nodes are never disrupted.", budgetsPath, reasonNames(blocked)),
		Fix:     "Shorten a window. Schedules are in UTC.",
	}}
}

// unlimited reports the times or reasons for which no budget applies. Any budget at all takes the default one away.
func unlimited(days calendar, all []budget, reasons []karpv1.DisruptionReason) []Finding {
	gap := func(reason karpv1.DisruptionReason) time.Duration {
		return days.time(func(active []budget) bool {
			return !slices.ContainsFunc(active, func(b budget) bool { return b.covers(reason) })
		})
	}
	open := lo.Filter(reasons, func(reason karpv1.DisruptionReason, _ int) bool { return gap(reason) > 0 })
	if len(open) == 0 {
		return nil
	}
	clauses := lo.Map(lo.PartitionBy(open, gap), func(alike []karpv1.DisruptionReason, _ int) string {
		return reasonNames(alike) + " nodes " + days.share(gap(alike[0]))
	})
	adding := func(extra karpv1.Budget) string {
		return patch(set(budgetsPath, append(lo.Map(all, func(b budget, _ int) karpv1.Budget { return b.Budget }), extra)))
	}
	finding := Finding{
		Severity: Note, Code: Budget, Field: budgetsPath,
		Problem: fmt.Sprintf("No budget applies to %s, so disruption is then unlimited. A budget only restricts, only while it is active, and the default of 10%% is gone.",
			strings.Join(clauses, ", or to ")),
		Fix:   `Add a budget with no schedule and no reasons, such as {nodes: "10%"}.`,
		Patch: adding(karpv1.Budget{Nodes: "10%"}),
	}
	if slices.ContainsFunc(all, func(b budget) bool { return b.schedule != nil && !b.blocks() }) {
		finding.Fix, finding.Patch = `To disrupt only inside the window, add a budget of "0" nodes that is scheduled for the rest of the time.`, ""
	} else if slices.ContainsFunc(all, func(b budget) bool { return !b.blocks() }) {
		// A budget for every reason could overrule a generous one that is there already.
		finding.Fix = fmt.Sprintf(`Add a budget with no schedule for %s, such as "10%%" of nodes.`, reasonNames(open))
		finding.Patch = adding(karpv1.Budget{Nodes: "10%", Reasons: open})
	}
	if slices.ContainsFunc(all, func(b budget) bool { return b.schedule != nil }) {
		finding.Fix += " Schedules are in UTC."
	}
	return []Finding{finding}
}

func reasonNames(reasons []karpv1.DisruptionReason) string {
	return strings.Join(lo.Map(reasons, func(reason karpv1.DisruptionReason, _ int) string { return string(reason) }), " and ")
}
