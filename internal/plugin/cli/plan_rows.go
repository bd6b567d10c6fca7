package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

// restRows are the rows of a plan that are about no one edit, kind by kind.
func restRows(p plan.Plan) [][]planRow {
	return [][]planRow{
		lo.Map(p.Refused, func(r plan.Refusal, _ int) planRow {
			return row("Refused").quote(fmt.Sprintf("%s:%d: %s: %s", r.File, r.Line, r.Object, r.Message))
		}),
		newNodeRows(p.NewNodes),
		downRows(p.Restarts),
		outageRows(p.Restarts),
		barePodRows(p.Restarts),
		lo.Map(p.Stalls, stallRow),
		lo.Map(p.Fixes, func(fix plan.Remedy, _ int) planRow { return row("Fix").quote(fix.Message) }),
		lo.Map(p.Restless, func(r plan.Restless, _ int) planRow { return row("Restless").quote(r.Message) }),
		lo.Map(p.Limits, limitRow),
		paceRows(p),
		blockedRows(p),
		absentRows(p.Absent),
		lo.Map(p.Notes, func(note string, _ int) planRow { return row("Note").quote(note) }),
		timeRows(p),
		billRows(p),
	}
}

func newNodeRows(nodes []plan.NewNode) []planRow {
	return lo.Map(lo.PartitionBy(nodes, func(n plan.NewNode) string { return n.NodePool }), func(ofPool []plan.NewNode, _ int) planRow {
		kinds := lo.PartitionBy(ofPool, func(n plan.NewNode) string { return n.InstanceType + " " + n.CapacityType })
		slices.SortStableFunc(kinds, func(a, b []plan.NewNode) int { return len(b) - len(a) })
		return row("New").say("%s in ", text.Count(len(ofPool), "node")).quote(ofPool[0].NodePool).say(": ").list(lo.Map(kinds, func(alike []plan.NewNode, _ int) string {
			kind := alike[0].InstanceType + " " + alike[0].CapacityType
			if len(kinds) == 1 {
				return kind
			}
			return fmt.Sprintf("%d %s", len(alike), kind)
		})).say(".")
	})
}

func downRows(restarts []plan.Restart) []planRow {
	names := lo.FilterMap(restarts, func(r plan.Restart, _ int) (string, bool) { return namespaced(r.Object, 0), r.Down && r.SingleReplica })
	switch len(names) {
	case 0:
		return nil
	case 1:
		return []planRow{row("Warning").list(names).say(" has a single replica, so it is down while it restarts.")}
	}
	return []planRow{row("Warning").list(names).say(" have a single replica each, so they are down while they restart.")}
}

// outageRows are for workloads that are down although they ask for several replicas.
func outageRows(restarts []plan.Restart) []planRow {
	names := lo.FilterMap(restarts, func(r plan.Restart, _ int) (string, bool) { return namespaced(r.Object, 0), r.Down && !r.SingleReplica })
	if len(names) == 0 {
		return nil
	}
	return []planRow{row("Warning").say("No pod of ").list(names).say(" runs during the restart: all that run today stop at once.")}
}

func barePodRows(restarts []plan.Restart) []planRow {
	names := lo.FilterMap(restarts, func(r plan.Restart, _ int) (string, bool) { return namespaced(r.Object, 0), r.Kind == "Pod" })
	if len(names) == 0 {
		return nil
	}
	return []planRow{row("Warning").say("%s with no controller would be evicted, and not come back: ", text.Count(len(names), "pod")).list(names).say(".")}
}

func stallRow(s plan.Stall, _ int) planRow {
	r := row("Stalled").say("%s in ", text.Count(len(s.NodeClaims), "node")).quote(s.NodePool).say(", %s, by ", s.Span()).quote(s.Holder()).say(".")
	if expiry := s.Expiry(); expiry != "" {
		r = r.say(" %s", expiry)
	}
	return r
}

func limitRow(l plan.Limit, _ int) planRow {
	r := row("Limit").quote(fmt.Sprintf("NodePool %s, %s %s", l.NodePool, l.Resource, l.Limit.String()))
	switch {
	case l.Factor == nil:
		return r.say(": not reached, as the pool does not grow.")
	case l.Reached:
		return r.say(": reached at about %gx. It uses %s before, and %s after.", *l.Factor, l.Before.String(), l.After.String())
	}
	return r.say(": not reached until about %gx. It uses %s before, and %s after.", *l.Factor, l.Before.String(), l.After.String())
}

// paceRows leave out a closed budget that has a row as a stall.
func paceRows(p plan.Plan) []planRow {
	paces := lo.Reject(p.Pace, func(pace plan.Pace, _ int) bool {
		return pace.Closed() && slices.ContainsFunc(p.Stalls, func(s plan.Stall) bool { return s.NodePool == pace.NodePool && s.Hold == rehearsal.ByBudget })
	})
	return lo.Map(lo.PartitionBy(paces, func(p plan.Pace) string { return p.Message }), func(alike []plan.Pace, _ int) planRow {
		return row("Pace").list(lo.Map(alike, func(p plan.Pace, _ int) string { return p.NodePool })).say(": ").quote(alike[0].Message).say(".")
	})
}

// blockedRows leave out a blocker that has a row as a stall.
func blockedRows(p plan.Plan) []planRow {
	stalling := lo.KeyBy(p.Stalls, func(s plan.Stall) diagnose.Object { return s.Object })
	return lo.FilterMap(p.Blocked, func(b plan.Blocked, _ int) (planRow, bool) {
		return row("Blocked").quote(b.Message), b.Overlapping || b.OverriddenAfter != "" || !lo.HasKey(stalling, diagnose.Object{Kind: b.Kind, Namespace: b.Namespace, Name: b.Name})
	})
}

func absentRows(objects []diagnose.Object) []planRow {
	if len(objects) == 0 {
		return nil
	}
	names := lo.Map(objects, func(o diagnose.Object, _ int) string { return o.String() })
	return []planRow{row("Absent").say("The input lacks ").list(names).say(", which a tool that prunes would delete. Preview that with --delete.")}
}

func timeRows(p plan.Plan) []planRow {
	if p.DurationSeconds == 0 {
		return nil
	}
	r := row("Time").say("About %s until nothing more moves", roughly(time.Duration(p.DurationSeconds)*time.Second))
	if p.EndsStalled() {
		r = r.say(", with some nodes still stalled")
	}
	return []planRow{r.say(".")}
}

func roughly(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return text.Count(int(math.Round(d.Hours()/24)), "day")
	case d >= 90*time.Minute:
		return text.Count(int(math.Round(d.Hours())), "hour")
	case d >= 15*time.Minute:
		return text.Count(int(d.Round(5*time.Minute).Minutes()), "minute")
	}
	return text.Count(int(math.Ceil(d.Minutes())), "minute")
}

// billRows has no row if the bill stays as it is and no node comes or goes.
func billRows(p plan.Plan) []planRow {
	b, r := p.Bill, row("Bill")
	switch {
	case b.Change == nil && b.Doubt != "":
		return []planRow{r.say("Not known: ").quote(b.Doubt).say(".")}
	case b.Change == nil || (*b.Change == 0 && len(p.NewNodes) == 0):
		return nil
	case b.Before == nil || b.After == nil:
		return []planRow{r.say("%s a month %s, at %s. The total is not known: ", monthly(math.Abs(*b.Change)), lo.Ternary(*b.Change < 0, "less", "more"), b.Source.Words()).quote(b.Doubt).say(".")}
	case monthly(*b.Before) == monthly(*b.After):
		r = r.say("Stays at %s a month", monthly(*b.After))
	default:
		r = r.say("%s -> %s a month%s", monthly(*b.Before), monthly(*b.After), percentage(*b.Change, *b.Before))
	}
	r = r.say(", at %s", b.Source.Words())
	if p.MayDrift() {
		r = r.say(", if the unknown nodes go")
	}
	if r = r.say("."); b.Today != nil && monthly(*b.Today) != monthly(*b.Before) {
		r = r.say(" Today it is %s, and would move without this change too.", monthly(*b.Today))
	}
	return []planRow{r}
}

func percentage(change, of float64) string {
	if of == 0 || math.Abs(change/of) < 0.005 {
		return ""
	}
	return fmt.Sprintf(" (%+.0f%%)", 100*change/of)
}

// monthly is in whole dollars, as in "$1,104".
func monthly(hourly float64) string {
	digits := strconv.Itoa(int(math.Round(hourly * prices.HoursInMonth)))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return "$" + digits
}
