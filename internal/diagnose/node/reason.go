// Package node says why a node stays, drifts, is slow to come or to go, or was removed, as far as its objects
// tell. Every function is pure, and quick enough for the controller. What takes a simulation is in package whynode.
package node

import (
	"cmp"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Cause is the kind of a [Reason]. The values are metric labels and JSON: they may be added to, but never renamed.
type Cause string

// The causes. docs/nodes.md describes each.
const (
	None    Cause = "None"
	Unknown Cause = "Unknown"

	// ControllerDown holds every node, at any stage.
	ControllerDown Cause = "ControllerDown"

	// What keeps a node from being disrupted.
	DoNotDisrupt        Cause = "DoNotDisrupt"
	PodDisruptionBudget Cause = "PodDisruptionBudget"
	BudgetClosed        Cause = "BudgetClosed"
	BudgetInUse         Cause = "BudgetInUse"
	ConsolidateAfter    Cause = "ConsolidateAfter"
	Policy              Cause = "Policy"
	StaticPool          Cause = "StaticPool"
	Rebooting           Cause = "Rebooting"
	NotManaged          Cause = "NotManaged"
	PodFitsNowhere      Cause = "PodFitsNowhere"
	PodPinsSize         Cause = "PodPinsSize"
	NoCheaperType       Cause = "NoCheaperType"
	SeveralNodesNeeded  Cause = "SeveralNodesNeeded"
	SpotToSpot          Cause = "SpotToSpot"
	TooFewForSpot       Cause = "TooFewForSpot"
	MinValues           Cause = "MinValues"
	DestinationStarting Cause = "DestinationStarting"
	OtherPodsWaiting    Cause = "OtherPodsWaiting"
	PriceUnknown        Cause = "PriceUnknown"
	MayMerge            Cause = "MayMerge"
	ReplacementFails    Cause = "ReplacementFails"
	RolloutHalted       Cause = "RolloutHalted"
	RolloutWaiting      Cause = "RolloutWaiting"

	// What only the plugin's search finds.
	Preference   Cause = "Preference"
	PoolOrder    Cause = "PoolOrder"
	PoolLimit    Cause = "PoolLimit"
	PoolTemplate Cause = "PoolTemplate"
	PoolNotReady Cause = "PoolNotReady"
	BudgetOfOne  Cause = "BudgetOfOne"
	NotMerged    Cause = "NotMerged"
	Volume       Cause = "Volume"
	DaemonSets   Cause = "DaemonSets"
	NodeTaint    Cause = "NodeTaint"
	MaxPods      Cause = "MaxPods"

	// What a node that is being deleted waits for, beside the first two above.
	PodLeaving     Cause = "PodLeaving"
	VolumeAttached Cause = "VolumeAttached"
	Instance       Cause = "Instance"
	Finalizer      Cause = "Finalizer"

	// What a new node waits for.
	Launch       Cause = "Launch"
	Registration Cause = "Registration"
	NotReady     Cause = "NotReady"
	StartupTaint Cause = "StartupTaint"
	Resource     Cause = "Resource"

	// What ruled out cheaper types.
	PoolRequirement Cause = "PoolRequirement"
	PodConstraint   Cause = "PodConstraint"
	Requests        Cause = "Requests"
	NotOffered      Cause = "NotOffered"
	SizedAtLaunch   Cause = "SizedAtLaunch"
)

// Reason is one fact about a node. Its strings hold users' text unescaped.
type Reason struct {
	// Cause is one of the constants above or, for drift, Karpenter's own reason.
	Cause Cause `json:"cause"`
	diagnose.Source
	// Message states the fact in a sentence or two.
	Message string `json:"message"`
	// Fix is the way out, and Cost is what taking it gives up. Both may be empty.
	Fix  string `json:"fix,omitempty"`
	Cost string `json:"cost,omitempty"`
	// Until is when the reason ends by itself, if that is known.
	Until time.Time `json:"until,omitzero"`
	// Fault is set if this is nobody's intention, and waiting is unlikely to help.
	Fault bool `json:"fault,omitempty"`
}

// OfPool is a field of a pool.
func OfPool(pool *karpv1.NodePool, field string) diagnose.Source {
	return diagnose.Source{Kind: "NodePool", Name: pool.Name, Field: field}
}

// OfPod is a field of a pod.
func OfPod(pod *corev1.Pod, field string) diagnose.Source {
	return diagnose.Source{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, Field: field}
}

// OfClaim is a field of a claim.
func OfClaim(claim *karpv1.NodeClaim, field string) diagnose.Source {
	return diagnose.Source{Kind: "NodeClaim", Name: claim.Name, Field: field}
}

// OfSetting is a variable of the controller, whose Deployment may not be known.
func OfSetting(deployment, variable string) diagnose.Source {
	return diagnose.Source{Kind: "Deployment", Name: cmp.Or(deployment, "karpenter"), Field: "env[" + variable + "]"}
}

// Subject is a NodeClaim and its surroundings, at one time.
type Subject struct {
	Claim *karpv1.NodeClaim
	// Pool and Node are nil if they do not exist.
	Pool *karpv1.NodePool
	Node *corev1.Node
	Pods []*corev1.Pod
	Now  time.Time
}

// State is the stage of a node's life. It decides which question there is to answer.
type State string

// The states. Unmanaged is a Node with no NodeClaim.
const (
	Starting  State = "Starting"
	Running   State = "Running"
	Drifted   State = "Drifted"
	Deleting  State = "Deleting"
	Unmanaged State = "Unmanaged"
)

// State returns the subject's stage.
func (s Subject) State() State {
	switch {
	case s.Claim == nil || apis.IsOthers(s.Claim):
		return Unmanaged
	case !s.Claim.DeletionTimestamp.IsZero():
		return Deleting
	case !apis.Holds(s.Claim, upstream.ConditionRebooting) && (s.Node == nil || !apis.Holds(s.Claim, karpv1.ConditionTypeInitialized)):
		return Starting
	case apis.Holds(s.Claim, karpv1.ConditionTypeDrifted):
		return Drifted
	}
	return Running
}

// Condition returns a copy of a claim's condition, or the zero value.
func Condition(claim *karpv1.NodeClaim, conditionType string) status.Condition {
	return lo.FromPtr(claim.StatusConditions(status.WithObservedOnly()).Get(conditionType))
}

// since words the time from t until now, and until the time from now until t.
func (s Subject) since(t time.Time) string { return duration.HumanDuration(max(s.Now.Sub(t), 0)) }

func (s Subject) until(t time.Time) string {
	return duration.HumanDuration(max(t.Sub(s.Now), 0)) + ", at " + t.UTC().Format("Mon 2 Jan 15:04 UTC")
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string { return text.List(names, 3) }
