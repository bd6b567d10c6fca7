package fixes

import (
	"fmt"
	"math"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// Summary is a fix's effect in one line, or why it was not rehearsed. It is empty for a fix that has been through no trial.
func Summary(fix diagnose.Fix) string {
	e := fix.Rehearsed
	if e == nil {
		return strings.TrimSpace(fix.Unrehearsed + " " + fix.Cost)
	}
	var deeds []string
	did := func(verb string, count int, noun string) {
		if count > 0 {
			deeds = append(deeds, verb+" "+text.Count(count, noun))
		}
	}
	replaced := min(e.RemovedNodes, e.NewNodes)
	did("places", e.PlacedPods, "pod")
	did("restarts", e.RestartedPods, "running pod")
	did("replaces", replaced, "node")
	did("removes", e.RemovedNodes-replaced, "node")
	did("adds", e.NewNodes-replaced, "node")
	summary := "Rehearsed: it " + lo.Ternary(len(deeds) == 0, "moves no pod or node", text.Series(deeds, len(deeds), "and")) + ". " + bill(e.Hourly)
	if len(e.Unsettled) > 0 {
		summary += fmt.Sprintf(" That leaves out the consolidation that is due anyway in %s.", text.List(e.Unsettled, 2))
	}
	// The rehearsal takes a node that may drift to do so, and one whose roll is held up does not go in it.
	if fix.Cost != "" && (fix.ReplacedNodes == nil || *fix.ReplacedNodes > e.RemovedNodes) {
		summary += " " + fix.Cost
	}
	return summary
}

func bill(hourly *float64) string {
	if hourly == nil {
		return "Its effect on the bill is not known."
	}
	amount := math.Abs(*hourly)
	if amount < 0.0005 {
		return "The bill stays the same."
	}
	return fmt.Sprintf("It %s $%.*f an hour, or $%.0f a month.", lo.Ternary(*hourly < 0, "saves", "costs"), lo.Ternary(amount < 0.1, 3, 2), amount, amount*prices.HoursInMonth)
}
