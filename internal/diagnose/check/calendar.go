package check

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	day  = 24 * time.Hour
	week = 7 * day
	year = 366 * day
	// mostSteps bounds the work for schedules that fire every few minutes, all year.
	mostSteps = 200_000
)

// calendarStart is fixed, so that a finding does not depend on the day. It begins a leap year, which has every date.
var calendarStart = time.Date(2028, time.January, 1, 0, 0, 0, 0, time.UTC)

// budget is a disruption budget with its place and its parsed schedule.
type budget struct {
	karpv1.Budget
	index int
	// schedule is nil for a budget that is always active.
	schedule cron.Schedule
}

func (b budget) field() string { return fmt.Sprintf("%s[%d]", budgetsPath, b.index) }

// activeAt is upstream's Budget.IsActive, which would parse the schedule again for each moment.
func (b budget) activeAt(moment time.Time) bool {
	return b.schedule == nil || !b.schedule.Next(moment.Add(-b.Duration.Duration)).After(moment)
}

// period is the time after which the budget's schedule repeats.
func (b budget) period() time.Duration {
	isAny := func(field string) bool { return field == "*" || field == "?" }
	switch fields := strings.Fields(lo.FromPtrOr(b.Schedule, "@daily")); {
	case slices.Contains([]string{"@hourly", "@daily", "@midnight"}, fields[0]), len(fields) == 5 && lo.EveryBy(fields[2:], isAny):
		return day
	case fields[0] == "@weekly", len(fields) == 5 && lo.EveryBy(fields[2:4], isAny):
		return week
	}
	return year
}

// stretch is a span of time throughout which the same budgets are active.
type stretch struct {
	length time.Duration
	active []budget
}

// calendar is the stretches of one period, after which they repeat.
type calendar []stretch

// newCalendar returns nil if the schedules change too often to follow.
func newCalendar(budgets []budget) calendar {
	period := day
	for _, b := range budgets {
		period = max(period, b.period())
	}
	end := calendarStart.Add(period)
	changes := []time.Time{calendarStart, end}
	for _, b := range lo.Filter(budgets, func(b budget, _ int) bool { return b.schedule != nil }) {
		for opens := b.schedule.Next(calendarStart.Add(-b.Duration.Duration)); !opens.IsZero() && opens.Before(end); opens = b.schedule.Next(opens) {
			if changes = append(changes, opens, opens.Add(b.Duration.Duration)); len(changes)*len(budgets) > mostSteps {
				return nil
			}
		}
	}
	changes = lo.Reject(changes, func(moment time.Time, _ int) bool { return moment.Before(calendarStart) || moment.After(end) })
	slices.SortFunc(changes, time.Time.Compare)
	changes = slices.CompactFunc(changes, time.Time.Equal)
	return lo.Map(changes[1:], func(until time.Time, i int) stretch {
		return stretch{until.Sub(changes[i]), lo.Filter(budgets, func(b budget, _ int) bool { return b.activeAt(changes[i]) })}
	})
}

// time adds up the stretches whose active budgets meet a condition.
func (c calendar) time(condition func(active []budget) bool) time.Duration {
	return lo.SumBy(c, func(s stretch) time.Duration { return lo.Ternary(condition(s.active), s.length, 0) })
}

func (c calendar) period() time.Duration { return c.time(func([]budget) bool { return true }) }

// share words a part of the calendar's period, such as "for 20 hours a day".
func (c calendar) share(part time.Duration) string {
	if part == c.period() {
		return "at any time"
	}
	amount, unit := part.Minutes(), "minute"
	if part > week {
		amount, unit = part.Hours()/24, "day"
	} else if part >= time.Hour {
		amount, unit = part.Hours(), "hour"
	}
	amount = math.Round(amount*10) / 10
	return fmt.Sprintf("for %g %s%s a %s", amount, unit, lo.Ternary(amount == 1, "", "s"), map[time.Duration]string{day: "day", week: "week", year: "year"}[c.period()])
}
