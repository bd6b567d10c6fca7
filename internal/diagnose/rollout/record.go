// Package rollout decides how far the roll of a pool with the annotation plumbline/rollout has come, and which nodes
// may go next. It reads and writes nothing. The controller stores its [Record] on the NodePool, where the plugin finds
// it. See designs/rollouts.md.
package rollout

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// Version is the only version of a Record so far.
const Version = 1

// A Record is what a roll must remember, because the cluster forgets it: above all, which pods were Ready on a node
// that is gone. It has nothing that changes with time alone, so a roll that waits writes nothing.
type Record struct {
	Version int `json:"version"`
	// Revision stands for what the pool's new nodes are made from. With another, the roll starts afresh.
	Revision string    `json:"revision"`
	Started  time.Time `json:"started"`
	// Moved is when a step last began or ended.
	Moved time.Time `json:"moved,omitzero"`
	// Replaced counts the steps that ended with their node gone. Drained is true once a node with pods has begun to go.
	Replaced int  `json:"replaced,omitempty"`
	Drained  bool `json:"drained,omitempty"`
	// Proven is true once moved pods have been Ready on a new node. Until then, nodes go one at a time.
	Proven    bool       `json:"proven,omitempty"`
	Steps     []Step     `json:"steps,omitempty"`
	Workloads []Workload `json:"workloads,omitempty"`
	// Failures counts the steps in a row that Karpenter gave up, and Failed is when it gave up the last.
	Failures int       `json:"failures,omitempty"`
	Failed   time.Time `json:"failed,omitzero"`
	Halt     *Halt     `json:"halt,omitempty"`
	// Zone is the one that ByZone is rolling, and Passed are those that it left unfinished.
	Zone   string   `json:"zone,omitempty"`
	Passed []string `json:"passed,omitempty"`
	// Damage is what an earlier revision left broken.
	Damage *Damage `json:"damage,omitempty"`
}

// A Step is the replacement of one node.
type Step struct {
	Claim string    `json:"claim"`
	Began time.Time `json:"began"`
	// Pods is how many the node still had to lose at the time Progressed.
	Pods       int       `json:"pods,omitempty"`
	Progressed time.Time `json:"progressed,omitzero"`
	// Stuck is true for a drain that something blocks. The rest of the roll does not wait for it.
	Stuck bool `json:"stuck,omitempty"`
}

// Cause is the kind of a halt.
type Cause string

// The causes.
const (
	PodsNotReady     Cause = "PodsNotReady"
	NodesNotStarting Cause = "NodesNotStarting"
	PoolNotReady     Cause = "PoolNotReady"
	RecordUnreadable Cause = "RecordUnreadable"
)

// A Halt is why no further node is replaced.
type Halt struct {
	Cause    Cause     `json:"cause"`
	Since    time.Time `json:"since"`
	Evidence string    `json:"evidence"`
}

// Damage tells the next revision which nodes to replace first, and which pods to expect back.
type Damage struct {
	// Since is the age of the oldest node that may be broken.
	Since  time.Time `json:"since"`
	Owners []Owner   `json:"owners"`
}

// RecordOf returns nil if the pool has none. A record that this release cannot read may be that of a halted roll, so
// it is returned as one.
func RecordOf(pool *karpv1.NodePool) *Record {
	value, found := pool.Annotations[apis.RolloutRecordAnnotation]
	if !found {
		return nil
	}
	var record Record
	if err := json.Unmarshal([]byte(value), &record); err != nil || record.Version != Version {
		return &Record{Halt: &Halt{Cause: RecordUnreadable, Evidence: "This release cannot read the pool's annotation " + apis.RolloutRecordAnnotation + "."}}
	}
	return &record
}

// Of is RecordOf, but nil for a pool that has not opted in.
func Of(pool *karpv1.NodePool) *Record {
	if mode, _ := apis.RolloutModeOf(pool); mode == "" {
		return nil
	}
	return RecordOf(pool)
}

// String is the annotation's value.
func (r *Record) String() string {
	// Strings, numbers and present times always encode.
	return string(lo.Must(json.Marshal(r)))
}

// HaltedBy tells whether the roll is halted, and for that cause. The record may be nil.
func (r *Record) HaltedBy(cause Cause) bool {
	return r != nil && r.Halt != nil && r.Halt.Cause == cause
}

// Replacing tells whether a claim has a step.
func (r *Record) Replacing(claim string) bool {
	return slices.ContainsFunc(r.Steps, func(s Step) bool { return s.Claim == claim })
}

// underWay counts the steps that are not stuck.
func (r *Record) underWay() int {
	return lo.CountBy(r.Steps, func(s Step) bool { return !s.Stuck })
}

// awaited returns the workloads whose pods have left their nodes, and are not all Ready again.
func (r *Record) awaited() []Workload {
	return lo.Filter(r.Workloads, func(w Workload, _ int) bool { return w.State == Starting || w.State == Slow })
}

// atRest tells whether all that the roll has begun has ended well.
func (r *Record) atRest() bool { return r.underWay() == 0 && len(r.awaited()) == 0 }

// FreerThan tells whether something that held the roll in an earlier record has ended.
func (r *Record) FreerThan(last *Record) bool {
	return r.Halt == nil && (last.Halt != nil || r.underWay() < last.underWay() || len(r.awaited()) == 0 && len(last.awaited()) > 0)
}

// linger bridges the pause between two steps, so that the taint does not come and go with each.
const linger = time.Minute

// Moving tells whether pods are being moved, or are about to be. Only then do drifted nodes have the taint.
func (r *Record) Moving(now time.Time) bool {
	return r != nil && r.Halt == nil && (r.underWay() > 0 || now.Sub(r.Moved) < linger)
}

// HoldsConsolidation tells whether consolidation must leave the pool's nodes alone: it would move pods a second time,
// launch nodes that may be broken, or take away the new node that is the evidence.
func (r *Record) HoldsConsolidation(now time.Time) bool {
	return r != nil && (r.Halt != nil || !r.atRest() || r.Moving(now) || now.Sub(r.Started) < linger)
}
