// Package budgets says how fast Karpenter may disrupt a pool's nodes, and what holds up each node.
package budgets

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/samber/lo"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// horizon is how far ahead a closed budget is searched for an opening.
const horizon = 366 * 24 * time.Hour

// Allowance is what a pool's budgets allow for one reason, at one time.
type Allowance struct {
	// Budget is the index in spec.disruption.budgets of the one that limits most. It is -1 if none limits.
	Budget int `json:"budget"`
	// Written is that budget's nodes field, such as "10%", and Nodes is what that comes to.
	Written string `json:"written,omitempty"`
	Nodes   int    `json:"nodes"`
	// Invalid is set if that budget cannot be read. Karpenter then allows nothing, for any reason.
	Invalid bool `json:"invalid,omitempty"`
	// Opens is when a closed pool next allows a disruption. It is zero if that is not within a year.
	Opens time.Time `json:"opens,omitzero"`
	// Closes is when the budget at index ClosedBy next stops an open pool. It is zero if none does.
	Closes   time.Time `json:"closes,omitzero"`
	ClosedBy int       `json:"closedBy,omitempty"`
}

// Allowed asks the pool's budgets. nodes is the number of its initialized nodes, which a percentage is taken of.
// Nodes that are being deleted or are not Ready use the allowance up, and are not subtracted here.
func Allowed(pool *karpv1.NodePool, nodes int, reason karpv1.DisruptionReason, now time.Time) Allowance {
	// A percentage rounds up, so it closes a pool only if it is zero, or if the pool is empty.
	nodes = max(nodes, 1)
	allowance := Allowance{Budget: -1, Nodes: nodes}
	least := math.MaxInt32
	clock := clocktesting.NewFakeClock(now)
	var stops []window
	for i, budget := range pool.Spec.Disruption.Budgets {
		allowed, err := Alone(budget).GetAllowedDisruptionsByReason(clock, nodes, reason)
		if err != nil {
			return Allowance{Budget: i, Written: budget.Nodes, Invalid: true}
		}
		if allowed < least {
			least, allowance = allowed, Allowance{Budget: i, Written: budget.Nodes, Nodes: allowed}
		}
		unscheduled := karpv1.Budget{Nodes: budget.Nodes, Reasons: budget.Reasons}
		if Alone(unscheduled).MustGetAllowedDisruptions(clock, nodes, reason) == 0 {
			stops = append(stops, windowOf(i, budget))
		}
	}
	if allowance.Closed() {
		allowance.Opens = nextOpening(stops, now)
		return allowance
	}
	for _, stop := range stops {
		if start := stop.schedule.Next(now); allowance.Closes.IsZero() || start.Before(allowance.Closes) {
			allowance.Closes, allowance.ClosedBy = start.UTC(), stop.index
		}
	}
	return allowance
}

// Closed tells whether no node may be disrupted now.
func (a Allowance) Closed() bool { return a.Nodes == 0 }

// Describe is the allowance in words, such as "10% at a time" or "none before Sat 00:00 UTC (budgets[0])".
func (a Allowance) Describe(now time.Time) string {
	switch {
	case a.Invalid:
		return fmt.Sprintf("none, as budgets[%d] cannot be read", a.Budget)
	case a.Closed() && a.Opens.IsZero():
		return fmt.Sprintf("none for as long as budgets[%d] stands", a.Budget)
	case a.Closed():
		return fmt.Sprintf("none before %s (budgets[%d])", moment(a.Opens, now), a.Budget)
	}
	rate := lo.Ternary(a.Budget < 0, "no budget limits it", a.Written+" at a time")
	if a.Closes.IsZero() {
		return rate
	}
	return fmt.Sprintf("%s, and none from %s (budgets[%d])", rate, moment(a.Closes, now), a.ClosedBy)
}

func moment(t, now time.Time) string {
	const unambiguous = 6 * 24 * time.Hour
	return t.UTC().Format(lo.Ternary(t.Sub(now) < unambiguous, "Mon 15:04 UTC", "Mon 2 Jan 15:04 UTC"))
}

// A window is a budget that allows nothing while it is active.
type window struct {
	index int
	// schedule is nil if it is always active.
	schedule cron.Schedule
	duration time.Duration
}

func windowOf(index int, budget karpv1.Budget) window {
	// Upstream has read it without error by now, if there is one.
	schedule, _ := cron.ParseStandard("TZ=UTC " + lo.FromPtr(budget.Schedule))
	return window{index, schedule, lo.FromPtr(budget.Duration).Duration}
}

// nextOpening moves to the end of each window that covers the time reached, until none does.
func nextOpening(stops []window, now time.Time) time.Time {
	if slices.ContainsFunc(stops, func(w window) bool { return w.schedule == nil }) {
		return time.Time{}
	}
	for t := now; t.Sub(now) < horizon; {
		reached := t
		for _, w := range stops {
			start := w.schedule.Next(t.Add(-w.duration))
			if start.IsZero() {
				return time.Time{} // Upstream takes a date that never comes to be always active.
			}
			if !start.After(t) {
				t = start.Add(w.duration)
			}
		}
		if t.Equal(reached) {
			return t.UTC()
		}
	}
	return time.Time{}
}

// Alone returns a pool that has only this budget.
func Alone(budget karpv1.Budget) *karpv1.NodePool {
	return &karpv1.NodePool{Spec: karpv1.NodePoolSpec{Disruption: karpv1.Disruption{Budgets: []karpv1.Budget{budget}}}}
}
