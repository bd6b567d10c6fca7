// Package whynode is the engine of `kubectl plumbline why` for nodes. It adds to package nodecause what takes a
// simulation: Karpenter's next step with a node, and from package holds the causes and the fixes of one that stays.
package whynode

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/plugin/holds"
)

// Kind is what a question is about.
type Kind string

// The kinds. Fleet is every node of Karpenter's.
const (
	Node      Kind = "node"
	NodeClaim Kind = "nodeclaim"
	NodePool  Kind = "nodepool"
	Fleet     Kind = "nodes"
)

// Question says which nodes to explain.
type Question struct {
	Kind Kind
	Name string
	// Logged is what the controller's log says. It may be nil, and is added to.
	Logged *history.History
	// Past, if it is set, is all that is known of the nodes' lives, so that no event is read.
	Past *history.History
	// Brief leaves out the search: an answer then has what stops Karpenter's next step, and no fix.
	Brief bool
	// Limit bounds the real time of the search. Zero means a default for the kind of question.
	Limit time.Duration
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
	// Pick, if it is set, chooses the nodes to explain. It is given what takes no simulation: their facts and blockers.
	Pick func(unjudged []Answer) []Answer
}

// Single tells whether the question is about one node.
func (q Question) Single() bool { return q.Kind == Node || q.Kind == NodeClaim }

// Report is the answer. Fields may only be added to its JSON.
type Report struct {
	Nodes []Answer `json:"nodes"`
	// Groups are set for a pool or the fleet, the stuck first, and then the largest waste.
	Groups   []Group `json:"groups,omitempty"`
	NodePool *Pool   `json:"nodePool,omitempty"`
	// Rolls are those of the pool, or of all pools, that have opted in.
	Rolls []rollout.Progress `json:"rolls,omitempty"`
	// Removals are a pool's recent ones, or that of a node which no longer exists. The newest comes first.
	Removals []Quote `json:"removals,omitempty"`
	// Allowed says why nothing prevented those removals, or prevents the next. Findings are those of `check` that bear on the answer.
	Allowed  []nodecause.Permission `json:"allowed,omitempty"`
	Findings []Finding              `json:"findings,omitempty"`
	// Churn is that of the pool, or of each pool in the fleet that is churning.
	Churn []history.Churn `json:"churn,omitempty"`
	// Unsearched are the nodes that the search had no time for, and Unrehearsed those that have their causes and not yet a fix.
	Unsearched  []string `json:"unsearched,omitempty"`
	Unrehearsed []string `json:"unrehearsed,omitempty"`
	// Unknowns are what the command could not know.
	Unknowns []string `json:"unknowns"`
}

// Stuck reports whether anything is wrong.
func (r Report) Stuck() bool {
	halted := slices.ContainsFunc(r.Rolls, func(roll rollout.Progress) bool { return roll.Phase == rollout.Halted })
	return halted || slices.ContainsFunc(r.Nodes, func(a Answer) bool { return a.Stuck })
}

// Verdict is what Karpenter does with a node, judging it alone.
type Verdict string

// The verdicts.
const (
	// Delete means that its pods fit on other nodes, and Replace that they need a new one.
	Delete  Verdict = "Delete"
	Replace Verdict = "Replace"
	Keep    Verdict = "Keep"
	// Leaving means that Karpenter has begun.
	Leaving Verdict = "Leaving"
	// Undecided means that the answer turns on something that cannot be seen from here.
	Undecided Verdict = "Unknown"
)

// Answer is for one node, or for a claim that has none yet.
type Answer struct {
	Name         string          `json:"name,omitempty"`
	NodeClaim    string          `json:"nodeClaim,omitempty"`
	NodePool     string          `json:"nodePool,omitempty"`
	InstanceType string          `json:"instanceType,omitempty"`
	CapacityType string          `json:"capacityType,omitempty"`
	Zone         string          `json:"zone,omitempty"`
	State        nodecause.State `json:"state"`
	Verdict      Verdict         `json:"verdict"`
	// Stuck is set if something is wrong. A node that stays for a good reason is not stuck.
	Stuck bool `json:"stuck"`
	// Cause is that of the first of Reasons.
	Cause   nodecause.Cause `json:"cause"`
	Summary string          `json:"summary"`
	// Reasons are all that keep the node from coming or going.
	Reasons []nodecause.Reason `json:"reasons,omitempty"`
	// Fixes are those that a rehearsal has borne out, or that say why there was none, the mildest first and the owner's choices last.
	Fixes []Fix `json:"fixes,omitempty"`
	// Removal is why the deletion of a Deleting node began, and Expiry is when any other expires.
	Removal nodecause.Removal `json:"removal,omitempty"`
	Expiry  *nodecause.Reason `json:"expiry,omitempty"`
	// Drift is why it has drifted. Type is what ruled out cheaper types, and is set only when one node is asked about.
	Drift []nodecause.Reason `json:"drift,omitempty"`
	Type  []nodecause.Reason `json:"type,omitempty"`
	// Pool is why its pods are in this pool, if others suit them too.
	Pool *nodecause.Reason `json:"pool,omitempty"`
	// Price is in dollars an hour, and Waste is the part of it that its first fix saves, or that Karpenter is about to.
	// Each is nil if it is not known.
	Price       *float64      `json:"price,omitempty"`
	Waste       *float64      `json:"waste,omitempty"`
	PriceSource prices.Source `json:"priceSource,omitempty"`
	// IdleCPU is the number of allocatable CPUs that no pod requests.
	IdleCPU float64 `json:"idleCPU"`
	// Controller is the controller's own last word on the node, unparsed.
	Controller *Quote `json:"controller,omitempty"`

	// Workloads has that of each pod which would have to move, in order.
	Workloads []string `json:"-"`

	// refused is set if EC2 keeps refusing its replacement.
	refused bool
	// requested is a sentence on how much of the node its pods request.
	requested string
}

// prepend makes a reason the first.
func (a *Answer) prepend(reason nodecause.Reason) {
	a.Cause, a.Reasons = reason.Cause, slices.Insert(a.Reasons, 0, reason)
	for i := range a.Fixes {
		a.Fixes[i].Reasons = lo.Map(a.Fixes[i].Reasons, func(index, _ int) int { return index + 1 })
	}
}

// Fix is one way to have a node go or shrink.
type Fix struct {
	diagnose.Fix
	// Reasons are the indexes of those of the answer's that it lifts.
	Reasons []int        `json:"reasons,omitempty"`
	Choice  holds.Choice `json:"choice,omitempty"`
}

// Title is the Node's name, or else the claim's.
func (a Answer) Title() string { return cmp.Or(a.Name, a.NodeClaim) }

// Quote is an event.
type Quote struct {
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Time    time.Time `json:"time"`
}

// Group is the nodes that have one state and one cause.
type Group struct {
	State nodecause.State `json:"state"`
	Cause nodecause.Cause `json:"cause"`
	Stuck bool            `json:"stuck"`
	// Nodes are their titles, the largest waste first.
	Nodes []string `json:"nodes"`
	// Waste leaves out the Unpriced nodes.
	Waste    float64 `json:"waste"`
	Unpriced int     `json:"unpriced,omitempty"`
	IdleCPU  float64 `json:"idleCPU"`
}

// Pool is a pool's limits and budgets now.
type Pool struct {
	Name    string   `json:"name"`
	Limits  []Limit  `json:"limits"`
	Budgets []Budget `json:"budgets"`
	// Unused is why it has no nodes, if it has none.
	Unused *nodecause.Reason `json:"unused,omitempty"`
}

// Limit is one of spec.limits.
type Limit struct {
	Resource string `json:"resource"`
	Limit    string `json:"limit"`
	Used     string `json:"used"`
}

// Budget is what the pool's budgets allow for one reason of disruption.
type Budget struct {
	Reason string `json:"reason"`
	// Allowed is how many more nodes may be disrupted now, beside those that are Disrupting.
	Allowed    int    `json:"allowed"`
	Disrupting int    `json:"disrupting"`
	Message    string `json:"message"`
}

func stuckFirst(a, b bool) int { return lo.Ternary(b, 1, 0) - lo.Ternary(a, 1, 0) }

// worstFirst goes by waste after the stuck, and falls back on idle CPUs, which need no price.
func worstFirst(a, b Answer) int {
	return cmp.Or(stuckFirst(a.Stuck, b.Stuck), cmp.Compare(lo.FromPtr(b.Waste), lo.FromPtr(a.Waste)), cmp.Compare(b.IdleCPU, a.IdleCPU), cmp.Compare(a.Title(), b.Title()))
}

func groupsOf(answers []Answer) []Group {
	groups := lo.Map(lo.PartitionBy(answers, func(a Answer) [3]any { return [3]any{a.State, a.Cause, a.Stuck} }), func(alike []Answer, _ int) Group {
		return Group{
			State: alike[0].State, Cause: alike[0].Cause, Stuck: alike[0].Stuck,
			Nodes:    lo.Map(alike, func(a Answer, _ int) string { return a.Title() }),
			Waste:    lo.SumBy(alike, func(a Answer) float64 { return lo.FromPtr(a.Waste) }),
			Unpriced: lo.CountBy(alike, func(a Answer) bool { return a.Waste == nil }),
			IdleCPU:  lo.SumBy(alike, func(a Answer) float64 { return a.IdleCPU }),
		}
	})
	slices.SortStableFunc(groups, func(a, b Group) int {
		return cmp.Or(stuckFirst(a.Stuck, b.Stuck), cmp.Compare(b.Waste, a.Waste), cmp.Compare(b.IdleCPU, a.IdleCPU))
	})
	return groups
}
