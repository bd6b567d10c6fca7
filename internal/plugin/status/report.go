// Package status is the engine of `kubectl plumbline status`. It asks the engines of the other commands, with a bound
// on what each may simulate, and groups their answers into lines. What counts as stuck, or as an error, is theirs to say.
package status

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
)

// Level says how bad a line is.
type Level string

// The levels. Unknown is for a part that could not be read, and a Warning may be intended.
const (
	Problem Level = "Problem"
	Unknown Level = "Unknown"
	Warning Level = "Warning"
	OK      Level = "OK"
)

// Topic is the part of the cluster that a line is about.
type Topic string

// The topics.
const (
	Controller    Topic = "Controller"
	Pods          Topic = "Pods"
	Nodes         Topic = "Nodes"
	Rolls         Topic = "Rolls"
	Configuration Topic = "Configuration"
	Churn         Topic = "Churn"
	Cost          Topic = "Bill"
)

// Both are in order, the worst first.
var (
	levels = []Level{Problem, Unknown, Warning, OK}
	topics = []Topic{Controller, Pods, Nodes, Rolls, Configuration, Churn, Cost}
)

// Unread is the summary of a topic of which nothing is known.
const Unread = "Could not be read"

// Report is the answer. Fields may only be added to its JSON.
type Report struct {
	// Level is that of the first of Lines, which is the worst.
	Level Level  `json:"level"`
	Lines []Line `json:"lines"`
	// Bill is nil if the nodes could not be read.
	Bill *Bill `json:"bill,omitempty"`
	// Cuts say what was left out to save time.
	Cuts []Cut `json:"cuts"`
}

// Wrong is also true if a part could not be read, as nobody should go back to sleep on that.
func (r Report) Wrong() bool { return r.Level == Problem || r.Level == Unknown }

// Line is one fact, about objects that have one cause. Its strings hold users' text unescaped.
type Line struct {
	Level Level `json:"level"`
	Topic Topic `json:"topic"`
	// Cause is that of `why`, or the name of a check.
	Cause string `json:"cause,omitempty"`
	// Objects are the pods, nodes or other objects concerned, and Count is their number.
	Count   int      `json:"count,omitempty"`
	Objects []string `json:"objects,omitempty"`
	Summary string   `json:"summary"`
	// Detail is about the first of Objects.
	Detail string `json:"detail,omitempty"`
	// Command says more. It is quoted for a POSIX shell.
	Command string `json:"command"`
}

// Cut is a part of the cluster that was looked at less closely than Command would.
type Cut struct {
	Topic   Topic  `json:"topic"`
	Summary string `json:"summary"`
	Command string `json:"command"`
}

// Bill is what Karpenter's instances cost now.
type Bill struct {
	// Hourly is in dollars, and leaves out the Unpriced of the Nodes.
	Hourly      float64       `json:"hourly"`
	Nodes       int           `json:"nodes"`
	Unpriced    int           `json:"unpriced"`
	PriceSource prices.Source `json:"priceSource,omitempty"`
	// Waste is in dollars an hour. It is only what Karpenter's next step would save on the nodes that were judged, if no
	// blocker held them. The rest takes a search, so the screen shows none of it.
	Waste float64 `json:"waste"`
}

func worstFirst(a, b Line) int {
	return cmp.Or(slices.Index(levels, a.Level)-slices.Index(levels, b.Level), slices.Index(topics, a.Topic)-slices.Index(topics, b.Topic),
		b.Count-a.Count, cmp.Compare(a.Cause, b.Cause))
}

const longestDetail = 300

// shorten cuts between words.
func shorten(detail string) string {
	words, length := strings.Fields(detail), 0
	kept := lo.TakeWhile(words, func(word string) bool {
		length += len(word) + 1
		return length <= longestDetail
	})
	if len(kept) < len(words) {
		return strings.Join(kept, " ") + " ..."
	}
	return detail
}
