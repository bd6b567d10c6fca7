// Package plan says what a change will do to nodes, pods and the bill, before it is applied. It judges each node's
// drift exactly, and has a rehearsal play what follows. designs/plan.md describes it.
//
// Every function here needs upstream's settings in ctx: see instancetypes.WithDefaults.
package plan

import (
	"slices"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// Action is what happens to a node.
type Action string

// The actions.
const (
	Keep Action = "Keep"
	// Edit changes the node's labels, annotations or taints in place.
	Edit Action = "Edit"
	// Unknown means that the node may be replaced or deleted, and that the cluster does not show whether.
	Unknown Action = "Unknown"
	// Replace means that Karpenter takes the node to have drifted, or that consolidation puts another in its place.
	Replace Action = "Replace"
	// Delete removes the node whatever its pool's budgets say, or by consolidation with none in its place.
	Delete Action = "Delete"
)

// byWeight is the order in which one action outweighs another.
var byWeight = []Action{Keep, Edit, Unknown, Replace, Delete}

// Outweighs tells whether a node with reasons for both actions gets a.
func (a Action) Outweighs(b Action) bool {
	return slices.Index(byWeight, a) > slices.Index(byWeight, b)
}

// Loses tells whether the node goes, or may.
func (a Action) Loses() bool { return a.Outweighs(Edit) }

// Plan is the whole answer. Its strings hold users' text unescaped, and never user data.
type Plan struct {
	Summary Summary `json:"summary"`
	// Objects are those of the input that differ from the cluster's, and those to delete.
	Objects []ObjectChange `json:"objects"`
	// Drills have the kinds KindLostZone and KindScale.
	Drills       []diagnose.Object `json:"drills"`
	Refused      []Refusal         `json:"refused"`
	Nodes        []Node            `json:"nodes"`
	StrandedPods []StrandedPod     `json:"strandedPods"`
	NewNodes     []NewNode         `json:"newNodes"`
	Restarts     []Restart         `json:"restarts"`
	Stalls       []Stall           `json:"stalls"`
	Restless     []Restless        `json:"restless"`
	// Fixes are for stranded pods, and for nodes that a limit stalls.
	Fixes []Remedy `json:"fixes"`
	// Limits is empty unless the change scales the workloads.
	Limits []Limit `json:"limits"`
	Bill   Bill    `json:"bill"`
	// DurationSeconds is roughly how long it takes until nothing more moves.
	DurationSeconds int       `json:"durationSeconds"`
	Pace            []Pace    `json:"pace"`
	Blocked         []Blocked `json:"blocked"`
	Cheaper         []Cheaper `json:"cheaper"`
	// NotInInput are live objects that a tool which prunes would delete. The plan takes them to stay.
	NotInInput []diagnose.Object `json:"notInInput"`
	Notes      []string          `json:"notes"`

	// Absent are those of NotInInput that are worth a line: they have nodes, and the input looks like the whole folder.
	Absent []diagnose.Object `json:"-"`
}

// Summary counts nodes by action.
type Summary struct {
	Replace int `json:"replace"`
	Edit    int `json:"edit"`
	Delete  int `json:"delete"`
	Unknown int `json:"unknown"`
	Keep    int `json:"keep"`
	// Already counts those to replace, to delete or unknown that are so without the change.
	Already int `json:"already"`
	// Incidental counts those that go only for a workload's edit or a drill.
	Incidental int `json:"incidental"`
}

// Operation is what is done to an object.
type Operation string

// The operations.
const (
	Created Operation = "Create"
	Updated Operation = "Update"
	Deleted Operation = "Delete"
)

// ObjectChange is an object that is created, updated or deleted.
type ObjectChange struct {
	diagnose.Object
	Operation Operation     `json:"operation"`
	Fields    []FieldChange `json:"fields,omitempty"`
}

// FieldChange is one field of an update.
type FieldChange struct {
	Field   string `json:"field"`
	Message string `json:"message"`
}

// Refusal is why the API server would not take an object of the input.
type Refusal struct {
	diagnose.Object
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

// Node is the verdict on one NodeClaim.
type Node struct {
	// Name is empty until the claim has a Node.
	Name      string `json:"name"`
	NodeClaim string `json:"nodeClaim"`
	NodePool  string `json:"nodePool"`
	Action    Action `json:"action"`
	// Already is set if the node has drifted, or is being deleted or edited, without the change.
	Already bool `json:"already"`
	// Estimated is set if it is consolidation that takes the node.
	Estimated bool `json:"estimated"`
	// Incidental is set if it goes only for a workload's edit or a drill, which is no harm in itself.
	Incidental bool     `json:"incidental,omitempty"`
	Reasons    []Reason `json:"reasons"`

	// departure is how the node goes in the rehearsal. It is zero if it stays.
	departure rehearsal.Departure
}

// Reason is one thing that bears on a node, and the field that it comes from.
type Reason struct {
	diagnose.Object
	Field   string `json:"field"`
	Message string `json:"message"`
	// Action is what this reason alone calls for.
	Action Action `json:"action"`
	// Cause is Karpenter's name for the drift or the consolidation, if it is one.
	Cause     string `json:"cause,omitempty"`
	Already   bool   `json:"already,omitempty"`
	Estimated bool   `json:"estimated,omitempty"`
}

// Pace is how fast one pool's nodes are replaced.
type Pace struct {
	NodePool string `json:"nodePool"`
	budgets.Allowance
	// Rollout is the pool's mode, if it has one. Zones are the AZ IDs in the order of ByZone.
	Rollout apis.RolloutMode `json:"rollout,omitempty"`
	Zones   []string         `json:"zones,omitempty"`
	Message string           `json:"message"`
}

// Blocked is one blocker, and the nodes that it holds up.
type Blocked struct {
	budgets.Blocker
	Nodes []string `json:"nodes"`
	// OverriddenAfter is the nodes' terminationGracePeriod, if that overrides the blocker.
	OverriddenAfter string `json:"overriddenAfter,omitempty"`
	Message         string `json:"message"`
}

// Cheaper is a way to the same end that replaces fewer nodes.
type Cheaper struct {
	diagnose.Object
	// Spared counts the nodes that it would not replace.
	Spared  int    `json:"spared"`
	Message string `json:"message"`
}

// Harmless tells whether no node is replaced, deleted or unknown, no pod stranded and no object refused. Incidental
// nodes do not count, nor with exceptAlready do those that go without the change.
func (p Plan) Harmless(exceptAlready bool) bool {
	lost := p.Summary.Replace + p.Summary.Delete + p.Summary.Unknown - p.Summary.Incidental
	if exceptAlready {
		lost -= p.Summary.Already
	}
	return lost+len(p.StrandedPods)+len(p.Refused) == 0
}

// MayDrift tells whether a node is Unknown, and so was played as one that drifts. A static pool's surplus is not.
func (p Plan) MayDrift() bool {
	return slices.ContainsFunc(p.Nodes, func(n Node) bool { return n.Action == Unknown && slices.ContainsFunc(n.Reasons, Reason.drifts) })
}

func summarize(nodes []Node) Summary {
	counts := lo.CountValuesBy(nodes, func(n Node) Action { return n.Action })
	return Summary{Replace: counts[Replace], Edit: counts[Edit], Delete: counts[Delete], Unknown: counts[Unknown], Keep: counts[Keep],
		Already:    lo.CountBy(nodes, func(n Node) bool { return n.Already && n.Action.Loses() }),
		Incidental: lo.CountBy(nodes, func(n Node) bool { return n.Incidental })}
}

// withReasons gives the node the weightiest action among them.
func (n Node) withReasons(reasons []Reason) Node {
	n.Action = Keep
	for _, reason := range reasons {
		if reason.Action.Outweighs(n.Action) {
			n.Action = reason.Action
		}
	}
	// That a node could have been edited is no reason for its going.
	n.Reasons = lo.Uniq(lo.Filter(reasons, func(r Reason, _ int) bool { return r.Action == n.Action || r.Action.Loses() }))
	slices.SortStableFunc(n.Reasons, func(a, b Reason) int { return slices.Index(byWeight, b.Action) - slices.Index(byWeight, a.Action) })
	n.Already = slices.ContainsFunc(n.Reasons, func(r Reason) bool { return r.Already && r.Action == n.Action })
	n.Estimated = slices.ContainsFunc(n.Reasons, func(r Reason) bool { return r.Estimated && r.Action == n.Action })
	return n
}
