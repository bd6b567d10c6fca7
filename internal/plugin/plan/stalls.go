package plan

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

// Stall is one thing that holds up nodes which should go.
type Stall struct {
	NodePool   string         `json:"nodePool"`
	NodeClaims []string       `json:"nodeClaims"`
	Hold       rehearsal.Hold `json:"hold"`
	diagnose.Source
	// Until is when the hold ends by itself, unless it is ForGood.
	ForGood bool      `json:"forGood"`
	Until   time.Time `json:"until,omitzero"`
	// FirstExpiry and LastExpiry are when the nodes expire all the same, if that comes first.
	FirstExpiry time.Time `json:"firstExpiry,omitzero"`
	LastExpiry  time.Time `json:"lastExpiry,omitzero"`
	Message     string    `json:"message"`
}

// chargedStalls leaves out one that holds the same nodes without the change, unless the change is a reason for them to go.
func (c *comparison) chargedStalls() []rehearsal.Stall {
	type held struct {
		claim string
		by    diagnose.Source
	}
	anyway := map[held]bool{}
	for _, stall := range c.without.Stalls {
		for _, claim := range stall.NodeClaims {
			anyway[held{claim, stall.Source}] = true
		}
	}
	wanted := lo.SliceToMap(c.verdicts, func(node Node) (string, bool) {
		return node.NodeClaim, slices.ContainsFunc(node.Reasons, func(r Reason) bool { return r.Action.Loses() && !r.Already })
	})
	return lo.Filter(c.with.Stalls, func(s rehearsal.Stall, _ int) bool {
		return slices.ContainsFunc(s.NodeClaims, func(claim string) bool { return wanted[claim] || !anyway[held{claim, s.Source}] })
	})
}

func (c *comparison) stalls() []Stall {
	return lo.Map(c.chargedStalls(), func(s rehearsal.Stall, _ int) Stall {
		stall := Stall{NodePool: s.NodePool, NodeClaims: s.NodeClaims, Hold: s.Hold, Source: s.Source, ForGood: s.Until.IsZero(),
			Until: s.Until.UTC(), FirstExpiry: s.FirstExpiry.UTC(), LastExpiry: s.LastExpiry.UTC()}
		stall.Message = fmt.Sprintf("%s of NodePool %s, %s, by %s.", text.Count(len(s.NodeClaims), "node"), s.NodePool, stall.Span(), stall.Holder())
		stall.Message = strings.TrimSpace(stall.Message + " " + stall.Expiry())
		return stall
	})
}

// EndsStalled tells whether a node is still held up once nothing more moves. One that has expired by then is not.
func (p Plan) EndsStalled() bool {
	return slices.ContainsFunc(p.Nodes, func(n Node) bool {
		stays := n.departure.NodeClaim == "" || n.departure.Held
		return stays && slices.ContainsFunc(p.Stalls, func(s Stall) bool { return s.ForGood && slices.Contains(s.NodeClaims, n.NodeClaim) })
	})
}

const momentLayout = "Mon 2 Jan 15:04 UTC"

// Span is "for good", or says until when.
func (s Stall) Span() string {
	if s.ForGood {
		return "for good"
	}
	return "until " + s.Until.Format(momentLayout)
}

// Holder completes "held by ...".
func (s Stall) Holder() string {
	source := s.String()
	switch {
	case s.Field == "":
	case s.Object == diagnose.Pool(s.NodePool):
		source = s.Field
	default:
		source = s.Field + " of " + source
	}
	switch s.Hold {
	case rehearsal.ByBlocker:
		return budgets.Blocker{Kind: s.Kind, Namespace: s.Namespace, Name: s.Name}.String()
	case rehearsal.ByHalt:
		return "the halt of its roll, which lasts until its cause is mended"
	case rehearsal.ByLimit:
		return source + ", which leaves no room for a replacement"
	case rehearsal.ByPod:
		return s.String() + ", which has no other place"
	case rehearsal.ByPool:
		if s.Kind == diagnose.KindPool {
			return s.String() + ", which cannot launch a replacement"
		}
		return "the state of " + s.String() + ", for which Karpenter does not disrupt it"
	default:
		return source
	}
}

// Expiry is a sentence on when the nodes go in spite of the hold, or "".
func (s Stall) Expiry() string {
	if s.FirstExpiry.IsZero() {
		return ""
	}
	first, last := s.FirstExpiry.Format(momentLayout), s.LastExpiry.Format(momentLayout)
	when := "on " + first
	if last != first {
		when = fmt.Sprintf("between %s and %s", first, last)
	}
	sentence := fmt.Sprintf("They expire all the same %s, by the expireAfter that they were launched with.", when)
	if len(s.NodeClaims) == 1 {
		sentence = fmt.Sprintf("It expires all the same %s, by the expireAfter that it was launched with.", when)
	}
	if s.Hold == rehearsal.ByBlocker && s.Kind != diagnose.KindNode {
		sentence += " The drain then waits for the same blocker."
	}
	return sentence
}

// Restless is a pool that would never come to rest, and that does without the change.
type Restless struct {
	NodePool string `json:"nodePool"`
	Message  string `json:"message"`
}

func (c *comparison) restless() []Restless {
	return lo.FilterMap(slices.Sorted(maps.Keys(c.with.Restless)), func(pool string, _ int) (Restless, bool) {
		message := fmt.Sprintf("NodePool %s never settles: %s.", pool, strings.TrimSuffix(c.with.Restless[pool], "."))
		return Restless{pool, message}, !lo.HasKey(c.without.Restless, pool)
	})
}
