package node

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
)

// Permission says why nothing prevented a removal. It goes by the pool as it is now.
type Permission struct {
	Removal Removal `json:"removal"`
	// Facts are sentences, each on one thing that might have been expected to prevent it.
	Facts []string `json:"facts"`
	// Fixes would prevent the next. None has been rehearsed.
	Fixes []diagnose.Fix `json:"fixes,omitempty"`
	// Surprising is set if the pool has a setting that looks as if it would have prevented it.
	Surprising bool `json:"-"`
}

var voluntary = map[Removal]karpv1.DisruptionReason{
	RemovedConsolidated: karpv1.DisruptionReasonUnderutilized, RemovedEmpty: karpv1.DisruptionReasonEmpty, RemovedDrifted: karpv1.DisruptionReasonDrifted,
}

// Voluntary tells whether Karpenter chose the removal, within the pool's budgets.
func (r Removal) Voluntary() bool { return lo.HasKey(voluntary, r) }

// WhyAllowed is for a removal that began at some time, in a pool of some nodes. It returns nil for one that nobody
// would expect a pool's settings to prevent.
func WhyAllowed(pool *karpv1.NodePool, nodes int, removal Removal, at time.Time) *Permission {
	p := &Permission{Removal: removal}
	switch why, chosen := voluntary[removal]; {
	case chosen:
		p.addBudgets(pool, nodes, why, at)
		p.addPolicy(pool)
	case removal == RemovedExpired:
		p.Facts = []string{"Expiry heeds no disruption budget, consolidationPolicy or do-not-disrupt on the node, and launches no replacement first. A PodDisruptionBudget or a pod's do-not-disrupt only delays the drain."}
		p.Fixes = []diagnose.Fix{{Text: fmt.Sprintf("To have nodes replaced only within the budgets, set expireAfter to Never in NodePool %s, and renew them by drift. That edit itself drifts the pool's nodes.", pool.Name)}}
		p.Surprising = slices.ContainsFunc(pool.Spec.Disruption.Budgets, func(b karpv1.Budget) bool { return stops(b) || b.Schedule != nil })
	case removal == RemovedSpotInterrupted:
		p.Facts = []string{"No budget, PodDisruptionBudget or do-not-disrupt holds a spot instance: EC2 takes it two minutes after its warning."}
		p.Fixes = []diagnose.Fix{{Text: "Have pods that must not be interrupted select " + karpv1.CapacityTypeLabelKey + ": on-demand, in a pool that allows it. That costs more."}}
		return p
	case removal == RemovedInterrupted, removal == RemovedRepaired:
		p.Facts = []string{"Karpenter acts on an interruption or an unhealthy node whatever do-not-disrupt and the pool's consolidation settings say."}
		return p
	default:
		return nil
	}
	if period := pool.Spec.Template.Spec.TerminationGracePeriod; period != nil && (removal == RemovedDrifted || removal == RemovedExpired) {
		p.Surprising = true
		p.Facts = append(p.Facts, fmt.Sprintf("NodePool %s has a terminationGracePeriod of %s. With one, no pod's do-not-disrupt and no PodDisruptionBudget keeps a drifted or expired node: their pods are deleted by the end of it.", pool.Name, span(period.Duration)))
		p.Fixes = append(p.Fixes, diagnose.Fix{Text: "To have Karpenter wait for pods that do-not-disrupt or a PodDisruptionBudget protects, lengthen or remove the terminationGracePeriod. That edit drifts the pool's nodes, which keep the old period, and a pod may then hold a node without limit."})
	}
	return p
}

func (p *Permission) addPolicy(pool *karpv1.NodePool) {
	policy, wait := pool.Spec.Disruption.ConsolidationPolicy, pool.Spec.Disruption.ConsolidateAfter.Duration
	switch {
	case p.Removal == RemovedDrifted && (policy == karpv1.ConsolidationPolicyWhenEmpty || wait == nil || *wait >= time.Hour):
		p.Surprising = true
		p.Facts = append(p.Facts, "consolidationPolicy and consolidateAfter govern only consolidation. A drifted node is replaced whatever they say, with its pods on it.")
	case p.Removal == RemovedDrifted || wait == nil:
	case p.Removal == RemovedEmpty:
		p.Facts = append(p.Facts, fmt.Sprintf("A node with only DaemonSets' pods and finished ones is empty, and goes after consolidateAfter, which is %s.", span(*wait)))
	default:
		p.Facts = append(p.Facts, fmt.Sprintf("The policy is %s, so a node with pods may go once none has come or gone for consolidateAfter, which is %s. No threshold of utilization applies.", policy, span(*wait)))
	}
}

func stops(b karpv1.Budget) bool { return strings.TrimSuffix(b.Nodes, "%") == "0" }

func covers(b karpv1.Budget, why karpv1.DisruptionReason) bool {
	return b.Reasons == nil || slices.Contains(b.Reasons, why)
}

func (p *Permission) addBudgets(pool *karpv1.NodePool, nodes int, why karpv1.DisruptionReason, at time.Time) {
	allowance, when := budgets.Allowed(pool, nodes, why, at), at.UTC().Format("Mon 15:04 UTC")
	switch {
	case allowance.Closed():
		p.Facts = []string{fmt.Sprintf("As they are now, the budgets of NodePool %s allow none for %s at %s. So they have changed, or Karpenter chose the node earlier: a budget stops no disruption that has begun.", pool.Name, why, when)}
		return
	case allowance.Budget < 0:
		p.Facts = []string{fmt.Sprintf("At %s, no budget of NodePool %s applies to the reason %s, so any number of nodes may go.", when, pool.Name, why)}
	default:
		p.Facts = []string{fmt.Sprintf("At %s, budgets[%d] of NodePool %s lets %s go at a time for the reason %s.", when, allowance.Budget, pool.Name, text.Count(allowance.Nodes, "node"), why)}
		if strings.HasSuffix(allowance.Written, "%") {
			p.Facts[0] += fmt.Sprintf(" That is %s, which rounds up, and so never comes to 0.", allowance.Written)
		}
	}
	var missed []karpv1.Budget
	for i, b := range pool.Spec.Disruption.Budgets {
		active, _ := b.IsActive(clocktesting.NewFakeClock(at)) // One that cannot be read closes the pool.
		switch {
		case !covers(b, why):
			p.Surprising = p.Surprising || stops(b) || allowance.Budget < 0
			p.Facts = append(p.Facts, fmt.Sprintf("budgets[%d], of %s, is only for the reasons %v.", i, b.Nodes, b.Reasons))
		case !active:
			p.Surprising, missed = true, append(missed, b)
			p.Facts = append(p.Facts, fmt.Sprintf("budgets[%d], of %s, is active only for %s from %s, in UTC. Outside that window it limits nothing.",
				i, b.Nodes, span(lo.FromPtr(b.Duration).Duration), text.Quote(lo.FromPtr(b.Schedule))))
		}
	}
	p.Fixes = append(p.Fixes, budgetFix(pool, why, missed))
}

// budgetFix takes the budgets for the reason whose windows the removal fell outside of.
func budgetFix(pool *karpv1.NodePool, why karpv1.DisruptionReason, missed []karpv1.Budget) diagnose.Fix {
	all, reasons := pool.Spec.Disruption.Budgets, []karpv1.DisruptionReason{why}
	windows := lo.Filter(all, func(b karpv1.Budget, _ int) bool { return b.Schedule != nil && !stops(b) && covers(b, why) })
	adding := func(words string, extra ...karpv1.Budget) diagnose.Fix {
		if len(extra) == 0 {
			return diagnose.Fix{Text: words}
		}
		merge := lo.Must(json.Marshal(map[string]any{"spec": map[string]any{"disruption": map[string]any{"budgets": slices.Concat(all, extra)}}}))
		return diagnose.Fix{Text: words, Patches: []diagnose.Patch{{Object: diagnose.Pool(pool.Name), Merge: merge}}}
	}
	switch {
	case slices.ContainsFunc(missed, stops):
		return diagnose.Fix{Text: `If the budget of "0" was meant to cover that time, move or lengthen its window. Its schedule gives the start, in UTC and never in local time.`}
	case len(windows) > 0 && len(missed) == len(windows):
		// The window was most likely meant for each reason that evicts pods and has no other budget.
		for _, other := range []karpv1.DisruptionReason{karpv1.DisruptionReasonDrifted, karpv1.DisruptionReasonUnderutilized} {
			if other != why && lo.EveryBy(all, func(b karpv1.Budget) bool { return covers(b, other) == (b.Schedule != nil && covers(b, why)) }) {
				reasons = append(reasons, other)
			}
		}
		return adding(fmt.Sprintf(`To disrupt only inside the window, add a budget of "0" nodes for the rest of the time, with the reasons %v. Such nodes then wait for the window.`, reasons), budgets.Outside(windows, reasons)...)
	}
	cost := lo.Ternary(why == karpv1.DisruptionReasonDrifted, "Changes and new images then reach no running node while it is active.", "Such nodes are then paid for while it is active.")
	return diagnose.Fix{Text: fmt.Sprintf(`If that is not wanted, give NodePool %s a budget of "0" nodes with %s among its reasons, and a schedule for the hours to protect. %s`, pool.Name, why, cost)}
}

// span is a duration as a manifest would have it, such as 4h.
func span(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}
