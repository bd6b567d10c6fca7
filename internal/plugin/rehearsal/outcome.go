package rehearsal

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
)

// Outcome is where a rehearsal ends. Its lists are in a fixed order.
type Outcome struct {
	// Gone are today's nodes that go, and Come the new nodes that are there at the end.
	Gone []Departure
	Come []Machine
	// Stranded has an item for each pod that finds no place, made or not.
	Stranded []Stranded
	Stalls   []Stall
	// Relieved has today's pods that wait, and that at the end have a node or are no more. Stopped has those that run, and
	// that are evicted or replaced: a DaemonSet's pod that goes with its node is not. Both are by UID.
	Relieved, Stopped sets.Set[types.UID]
	// Today and Bill are for all of Karpenter's nodes, at the start and at the end.
	Today, Bill Bill
	// Used is what counts against each pool's limits at the end.
	Used map[string]corev1.ResourceList
	// Duration is roughly how long it takes, with the waits for windows.
	Duration time.Duration

	// Played are the pools that the change reaches. The others are left as they are.
	Played []string
	// Unfinished are those of them that were not at rest when the time ran out.
	Unfinished []string
	// Unsettled are those that Change.Narrow has kept from being consolidated.
	Unsettled []string
	// Restless says, by pool, why its nodes would never come to rest.
	Restless map[string]string

	// Assumed has a sentence for each thing that it rests on, and that the cluster does not show.
	Assumed []string

	// End has the cluster as it is at the end: its pools, classes, NodeClaims, Nodes, DaemonSets and the pods on nodes.
	End client.Reader
}

// Machine is a node, for what it costs.
type Machine struct {
	NodePool string
	prices.Offering
	// Hourly is 0 if Source is "".
	Hourly float64
	Source prices.Source
}

// Cause is why a node goes.
type Cause string

// The causes.
const (
	Drift Cause = "Drift"
	// Emptiness and Consolidation are estimates: kube-scheduler places the pods, and EC2 picks the types.
	Emptiness     Cause = "Emptiness"
	Consolidation Cause = "Consolidation"
	Expiry        Cause = "Expiry"
	// Deletion is of the NodeClaim, by the change or before it.
	Deletion Cause = "Deletion"
	// Surplus is over a static pool's replicas. Which node goes among equals is an estimate.
	Surplus  Cause = "Surplus"
	ZoneLoss Cause = "ZoneLoss"
)

// Departure is a node of today that goes.
type Departure struct {
	NodeClaim string
	Machine
	Cause Cause
	// Held is set if its drain has begun, and never ends.
	Held bool
	// Pods are today's pods that it evicts, without those of DaemonSets. One that has no controller is taken to come
	// back, since Karpenter makes room for it.
	Pods []*corev1.Pod
	// Successors are the nodes of Come on which those pods end up.
	Successors []Machine
}

// Stranded is a pod with no place.
type Stranded struct {
	// Pod is as the cluster or the change has it. A DaemonSet's that is yet to be made has a name of the rehearsal's.
	Pod   *corev1.Pod
	State PodState
	// Node is set for a pod of a DaemonSet, and Lacks is what that node has too little of: a resource, or "host ports".
	Node, Lacks string
	// Barred is a sentence, if a PersistentVolumeClaim keeps it or the pod that it waits for off every node.
	Barred string
	// Behind is the one of Rollout.Behind that holds up its workload, if any does. It may be the pod itself.
	Behind *corev1.Pod
}

// PodState is what becomes of a pod with no place.
type PodState string

// The states.
const (
	// Pending pods wait for a node.
	Pending PodState = "Pending"
	// Unmade pods are not created, as their workload waits for a Pending one.
	Unmade PodState = "Unmade"
	// Running pods stay on a node that should go, and that they hold up.
	Running PodState = "Running"
)

// Stall is one thing that holds up nodes which should go.
type Stall struct {
	NodePool   string
	NodeClaims []string
	Hold       Hold
	// Source is the object and the field that hold them.
	Source diagnose.Source
	// Until is when the hold ends by itself. It is zero if the hold is for good.
	Until time.Time
	// FirstExpiry and LastExpiry are when the nodes expire all the same. They are zero unless that comes before Until.
	FirstExpiry, LastExpiry time.Time
}

// Hold is the kind of a stall.
type Hold string

// The holds.
const (
	// ByBudget is a NodePool's budget that allows no node.
	ByBudget Hold = "Budget"
	// ByBlocker is a PodDisruptionBudget, or karpenter.sh/do-not-disrupt.
	ByBlocker Hold = "Blocker"
	// ByLimit is a pool's limit that leaves no room for the replacement.
	ByLimit Hold = "Limit"
	// ByPod is a pod that has no other place. It is among the stranded.
	ByPod Hold = "Pod"
	// ByHalt is a roll that is halted, and that the change does not start afresh.
	ByHalt Hold = "RolloutHalted"
	// ByPool is a pool that cannot launch, or a node that Karpenter sets aside.
	ByPool Hold = "NodePool"
)

// Bill is what nodes cost, in dollars an hour.
type Bill struct {
	Hourly float64
	// Unpriced counts the nodes that it leaves out, as their price is not known.
	Unpriced int
}
