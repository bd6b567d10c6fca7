package pod

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// Cause is the kind of an explanation. The values are metric labels: they may be added to, but never renamed.
type Cause string

// The causes. docs/causes.md describes each.
const (
	CauseNone                 Cause = "None"
	CauseSelector             Cause = "Selector"
	CauseTaint                Cause = "Taint"
	CauseResources            Cause = "Resources"
	CauseZone                 Cause = "Zone"
	CauseVolume               Cause = "Volume"
	CauseTopology             Cause = "Topology"
	CauseLimit                Cause = "Limit"
	CauseNodePoolRequirements Cause = "NodePoolRequirements"
	CauseNodePoolNotReady     Cause = "NodePoolNotReady"
	CauseAMI                  Cause = "AMI"
	CauseNoOffering           Cause = "NoOffering"
	CauseCapacity             Cause = "Capacity"
	CauseQuota                Cause = "Quota"
	CauseSubnetFull           Cause = "SubnetFull"
	CauseLaunchFailed         Cause = "LaunchFailed"
	CauseNodeNotReady         Cause = "NodeNotReady"
	CauseContention           Cause = "Contention"
	CauseNodeMismatch         Cause = "NodeMismatch"
	CauseLaunchLoop           Cause = "LaunchLoop"
	CauseUserData             Cause = "UserData"
	CauseDaemonSet            Cause = "DaemonSet"
	CauseFailedCreate         Cause = "FailedCreate"
	CauseUnsupported          Cause = "Unsupported"
	CauseUnknown              Cause = "Unknown"
)

// Waiting says whether the pod can get a node with no change by its owner. It is empty when that is not known.
type Waiting string

// The answers to "does waiting help?".
const (
	WaitingWillNotHelp  Waiting = "WillNotHelp"
	WaitingUnlikely     Waiting = "Unlikely"
	WaitingHelpsIfFreed Waiting = "HelpsIfFreed"
	WaitingMayHelp      Waiting = "MayHelp"
)

// Sentence is empty when it is not known whether waiting helps.
func (w Waiting) Sentence() string {
	return map[Waiting]string{
		WaitingWillNotHelp:  "Waiting will not help.",
		WaitingUnlikely:     "Waiting is unlikely to help.",
		WaitingHelpsIfFreed: "Waiting helps only if other nodes or pods go away.",
		WaitingMayHelp:      "Waiting may help: Karpenter keeps trying.",
	}[w]
}

// Expectation is where a pod that is not stuck will run.
type Expectation string

// The expectations.
const (
	ExpectedNewNode      Expectation = "NewNode"
	ExpectedStartingNode Expectation = "StartingNode"
)

// Explanation is the answer for one pod. Its strings hold users' text unescaped; Message escapes them.
type Explanation struct {
	Cause Cause `json:"cause"`
	// NodePool is the pool that the pod was meant for, or else the nearest.
	NodePool string `json:"nodePool,omitempty"`
	// Provider is set if the pod is meant for nodes that are not Karpenter's. Stuck or not, it is no fault of Karpenter's.
	Provider Provider `json:"provider,omitempty"`
	// Summary states the cause in a sentence or two.
	Summary string `json:"summary"`
	// Conflict is a minimal set of constraints that cannot all hold: without any one, the rest can. Each is followed by
	// the settings behind it, if they are written elsewhere.
	Conflict []Constraint `json:"conflict,omitempty"`
	// Fixes are alternatives, best first. Unless Remaining is set, each is enough.
	Fixes []diagnose.Fix `json:"fixes,omitempty"`
	// Candidates are all the fixes that were found, of which Fixes has the first few.
	Candidates []Candidate `json:"-"`
	// Estimate says which of Karpenter's estimates stand in the way, and what moves them.
	Estimate string `json:"estimate,omitempty"`
	// Remaining is what would still keep the pod from NodePool after a fix.
	Remaining []Constraint `json:"remaining,omitempty"`
	Waiting   Waiting      `json:"waiting,omitempty"`
	// FitsAlone is set if the pod is stuck only by the word of Observed.Failure, which may be out of date.
	FitsAlone bool `json:"fitsAlone,omitempty"`
	// OtherNodePools counts the pools that cannot take the pod either.
	OtherNodePools int `json:"otherNodePools,omitempty"`
	// Workload is what a user edits to change the pod, such as its Deployment.
	Workload *diagnose.Object `json:"workload,omitempty"`
	// TooEarly is set, with CauseNone, if the answer depends on an object that is only seconds old.
	TooEarly bool `json:"tooEarly,omitempty"`
	// Unexamined is set, with CauseUnknown, if a limit of size or time ended the analysis, or an unknown type would decide it. The pod may not be stuck.
	Unexamined bool `json:"-"`
	// Expected is set, with CauseNone, if the pod is to get a node that does not run yet.
	Expected Expectation `json:"expected,omitempty"`
	// UnusedNodeClaims were launched with room for the pod, and have not taken it.
	UnusedNodeClaims []string `json:"unusedNodeClaims,omitempty"`
}

// Constraint is one fact that limits where a pod can run, and where it comes from.
// A fact about EC2 has the kind "EC2", and its error code or ObstacleKind as its name.
type Constraint struct {
	diagnose.Source
	Statement string `json:"statement"`
	// Gist is Statement without the figures and names that drift, such as a pool's usage. It is empty if there are none.
	Gist string `json:"gist,omitempty"`
}

func newConstraint(object diagnose.Object, field, statement string) Constraint {
	return Constraint{Object: object, Field: field, Statement: statement}
}

// MaxMessageLength is the most bytes that Message returns.
const MaxMessageLength = 500

// Stuck reports whether something is wrong.
func (e Explanation) Stuck() bool { return e.Cause != CauseNone }

// Key is equal for explanations that differ only in figures that drift, such as an age or a pool's usage.
// Events store it, so a change to what is hashed makes a new leader repeat its predecessor's events.
func (e Explanation) Key() string {
	var key bytes.Buffer
	fmt.Fprintln(&key, e.Cause, e.NodePool)
	for _, c := range slices.Concat(e.Conflict, e.Remaining) {
		switch {
		case c.Gist != "":
			fmt.Fprintln(&key, c.Gist)
		case c.Kind == "EC2", c.Kind == "Node":
			fmt.Fprintln(&key, c.Name)
		case c.Kind == "NodeClaim": // each new attempt has a new name
			fmt.Fprintln(&key, c.Field)
		default:
			fmt.Fprintln(&key, c.Statement)
		}
	}
	hash := sha256.Sum256(key.Bytes())
	return hex.EncodeToString(hash[:8])
}

// Message is the explanation as one safe line: the cause, the fix, and whether waiting helps.
func (e Explanation) Message() string {
	if !e.Stuck() {
		return text.Line(e.Summary, MaxMessageLength)
	}
	var fix, alternative, remaining, others string
	if len(e.Fixes) > 0 {
		fix = text.Sentences(text.Escape(e.Fixes[0].Text), 200)
	}
	if len(e.Fixes) > 1 {
		alternative = text.Escape("Or " + lowerFirst(e.Fixes[1].Text))
	}
	if len(e.Remaining) > 0 {
		remaining = text.Line("One more conflict follows: "+e.Remaining[0].Statement+".", 120)
	}
	if e.OtherNodePools > 0 {
		others = fmt.Sprintf("%d other %s cannot take it either.", e.OtherNodePools, plural(e.OtherNodePools, "NodePool"))
	}
	// A long cause gives way to the fix, and the extras give way to both.
	waiting := e.Waiting.Sentence()
	cause := text.Sentences(text.Escape("No node for this pod: "+e.Summary), MaxMessageLength-1-len(sentences(fix, remaining, waiting)))
	for _, message := range []string{
		sentences(cause, text.Escape(e.Estimate), fix, alternative, remaining, waiting, others),
		sentences(cause, fix, alternative, remaining, waiting, others),
		sentences(cause, fix, remaining, waiting, others),
	} {
		if len(message) <= MaxMessageLength {
			return message
		}
	}
	return sentences(cause, fix, remaining, waiting)
}
