package budgets

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const (
	minutesInDay  = 24 * 60
	minutesInWeek = 7 * minutesInDay
	// mostGaps bounds the budgets that Outside returns.
	mostGaps = 4
)

// Outside returns budgets of no nodes that are active exactly when none of some scheduled budgets is. It returns none
// if those do not repeat each week, leave no gap, or leave gaps of too many shapes.
func Outside(scheduled []karpv1.Budget, reasons []karpv1.DisruptionReason) []karpv1.Budget {
	open, weekly := openMinutes(scheduled)
	if !weekly {
		return nil
	}
	type gap struct{ start, length int }
	var gaps []gap
	for start := range minutesInWeek {
		if open[start] || !open[(start+minutesInWeek-1)%minutesInWeek] {
			continue
		}
		length := 0
		for !open[(start+length)%minutesInWeek] {
			length++
		}
		gaps = append(gaps, gap{start, length})
	}
	shapes := lo.PartitionBy(gaps, func(g gap) gap { return gap{g.start % minutesInDay, g.length} })
	if len(shapes) > mostGaps {
		return nil
	}
	return lo.Map(shapes, func(alike []gap, _ int) karpv1.Budget {
		days := strings.Join(lo.Map(alike, func(g gap, _ int) string { return strconv.Itoa(g.start / minutesInDay) }), ",")
		schedule := fmt.Sprintf("%d %d * * %s", alike[0].start%60, alike[0].start%minutesInDay/60, lo.Ternary(len(alike) == 7, "*", days))
		return karpv1.Budget{Nodes: "0", Reasons: reasons, Schedule: &schedule, Duration: &metav1.Duration{Duration: time.Duration(alike[0].length) * time.Minute}}
	})
}

// openMinutes has, for each minute of a week from Sunday, whether any of the budgets is active.
func openMinutes(scheduled []karpv1.Budget) (open []bool, weekly bool) {
	sunday := time.Date(2028, time.January, 2, 0, 0, 0, 0, time.UTC)
	open = make([]bool, minutesInWeek)
	for i, budget := range scheduled {
		w := windowOf(i, budget)
		if w.schedule == nil || !repeatsWeekly(*budget.Schedule) {
			return nil, false
		}
		for minute := range open {
			at := sunday.Add(time.Duration(minute) * time.Minute)
			open[minute] = open[minute] || !w.schedule.Next(at.Add(-w.duration)).After(at)
		}
	}
	return open, true
}

func repeatsWeekly(schedule string) bool {
	fields := strings.Fields(schedule)
	if len(fields) == 5 {
		return len(lo.Without(fields[2:4], "*", "?")) == 0
	}
	return slices.Contains([]string{"@daily", "@midnight", "@weekly"}, schedule)
}
