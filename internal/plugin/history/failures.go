package history

import (
	"cmp"
	"regexp"
	"slices"
	"time"

	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

// A span runs from the first time that an event came to the last.
type span struct{ from, to time.Time }

// leadsTo tells whether a claim that was made at a time may be the replacement. Karpenter checks a decision again after
// 15 seconds, and times are cut to the second.
func (s span) leadsTo(launch time.Time) bool {
	return launch.After(s.from.Add(-5*time.Second)) && launch.Before(s.to.Add(time.Minute))
}

// failed tells whether the claim ended without ever being a node.
func (l *Life) failed() bool {
	return l.Removal == nodecause.RemovedLaunchFailed || !l.Created.IsZero() && !l.Registered && !l.Gone.IsZero() && l.Removal == ""
}

// fleetError finds the codes in EC2's answer to a launch, which repeats one for each type and zone.
var fleetError = regexp.MustCompile(`(?:fleet error\(s\),|;) ([A-Z][A-Za-z]+):`)

// WhyFailed is a sentence on a claim that never became a node.
func (l *Life) WhyFailed() string {
	if codes := lo.Uniq(lo.Map(fleetError.FindAllStringSubmatch(l.Detail, -1), func(match []string, _ int) string { return match[1] })); len(codes) > 0 {
		return "EC2 answered " + text.Series(codes, 3, "and") + "."
	}
	return cmp.Or(l.Detail, "The instance never joined the cluster.")
}

// began is when the claim was made. One that EC2 refused was gone at once.
func (l *Life) began() time.Time { return cmp.Or(l.Created, l.Gone) }

func (l *Life) wasChosenFor(launch *Life) bool {
	return slices.ContainsFunc(l.chosen, func(s span) bool { return s.leadsTo(launch.began()) })
}

// Failures are the replacements that have failed in the last hour, and since the last that came up.
type Failures struct {
	Count int
	Last  Life
	// Own says that they were for the node that was asked about. Otherwise they are its pool's, and nothing says which node each was for.
	Own bool
	// Refused says that EC2 had no instance for the last.
	Refused bool
}

// FailedReplacements is for a claim that Karpenter would remove for one reason. No record links a replacement to the node
// that it is for, so it goes by when Karpenter chose each node.
func (h *History) FailedReplacements(claim string, replacing nodecause.Removal, now time.Time) Failures {
	node := h.Find(claim, "")
	recent := lo.Filter(h.lives, func(l *Life, _ int) bool { return l.Claim != claim && now.Sub(l.began()) < time.Hour })
	slices.SortStableFunc(recent, func(a, b *Life) int { return a.began().Compare(b.began()) })
	// A claim that fails at once may be gone before Karpenter has said what it is for.
	own := lastFailures(lo.Filter(recent, func(l *Life, _ int) bool {
		return node.wasChosenFor(l) && (l.Replacing == replacing || l.Replacing == "" && l.Pool == node.Pool && l.failed() && len(l.For) == 0)
	}))
	if own.Own = true; own.Count > 0 {
		return own
	}
	return lastFailures(lo.Filter(recent, func(l *Life, _ int) bool {
		if l.Pool != node.Pool || l.Replacing != replacing {
			return false
		}
		return !l.failed() || !slices.ContainsFunc(h.lives, func(other *Life) bool { return other.wasChosenFor(l) })
	}))
}

func lastFailures(tried []*Life) (failures Failures) {
	for _, l := range tried {
		switch {
		case l.failed():
			failures = Failures{Count: failures.Count + 1, Last: *l, Refused: l.refused}
		case l.Registered || l.Removal != "":
			failures = Failures{}
		}
	}
	return failures
}

// AnyFailed tells whether some claim is known to have ended without being a node.
func (h *History) AnyFailed() bool { return slices.ContainsFunc(h.lives, (*Life).failed) }
