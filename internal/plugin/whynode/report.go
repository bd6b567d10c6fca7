// Package whynode is the engine of `kubectl plumbline why` for nodes. It adds to package nodecause what takes a
// simulation: whether a node's pods have another place, and whether that would be cheaper.
package whynode

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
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
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
	// Pick, if it is set, chooses the nodes to explain. It is given what takes no simulation: their facts and blockers.
	Pick func(unjudged []Answer) []Answer
}

// Report is the answer. Fields may only be added to its JSON.
type Report struct {
	Nodes []Answer `json:"nodes"`
	// Groups are set for a pool or the fleet, the largest waste first.
	Groups   []Group `json:"groups,omitempty"`
	NodePool *Pool   `json:"nodePool,omitempty"`
	// Removals are a pool's recent ones, or that of a node which no longer exists. The newest comes first.
	Removals []Quote `json:"removals,omitempty"`
	// Churn is that of the pool, or of each pool in the fleet that is churning.
	Churn []history.Churn `json:"churn,omitempty"`
	// Unknowns are what the command could not know.
	Unknowns []string `json:"unknowns"`
}

// Stuck reports whether anything is wrong.
func (r Report) Stuck() bool {
	return slices.ContainsFunc(r.Nodes, func(a Answer) bool { return a.Stuck })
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
	// Removal is why the deletion of a Deleting node began, and Expiry is when any other expires.
	Removal nodecause.Removal `json:"removal,omitempty"`
	Expiry  *nodecause.Reason `json:"expiry,omitempty"`
	// Drift is why it has drifted. Type is what ruled out cheaper types, and is set only when one node is asked about.
	Drift []nodecause.Reason `json:"drift,omitempty"`
	Type  []nodecause.Reason `json:"type,omitempty"`
	// Price is in dollars an hour, and Waste is the part of it that would be saved if nothing held the node.
	// Each is nil if it is not known.
	Price       *float64      `json:"price,omitempty"`
	Waste       *float64      `json:"waste,omitempty"`
	PriceSource prices.Source `json:"priceSource,omitempty"`
	// IdleCPU is the number of allocatable CPUs that no pod requests.
	IdleCPU float64 `json:"idleCPU"`
	// Controller is the controller's own last word on the node, unparsed.
	Controller *Quote `json:"controller,omitempty"`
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

// byWaste falls back on idle CPUs, which need no price.
func byWaste(a, b Answer) int {
	return cmp.Or(cmp.Compare(lo.FromPtr(b.Waste), lo.FromPtr(a.Waste)), cmp.Compare(b.IdleCPU, a.IdleCPU), cmp.Compare(a.Title(), b.Title()))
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
	slices.SortStableFunc(groups, func(a, b Group) int { return cmp.Or(cmp.Compare(b.Waste, a.Waste), cmp.Compare(b.IdleCPU, a.IdleCPU)) })
	return groups
}
