// Package rehearsal plays a change to its end, on a copy of a cluster. It asks upstream's own provisioner and
// disruption methods what they would do, and carries that out until nothing more happens. designs/rehearsal.md describes it.
//
// Every function here needs the controller's settings in ctx: see cluster.Take.
package rehearsal

import (
	"context"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// Types returns what a pool can launch from a class. The slice and its elements become the rehearsal's.
type Types func(context.Context, *karpv1.NodePool, *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error)

// Cluster is where a rehearsal starts. None of its objects is changed, and no two of its functions are called at once.
type Cluster struct {
	Snapshot *snapshot.Snapshot
	Types    Types
	// Price returns "" for the source of a price that is not known.
	Price func(prices.Offering) (float64, prices.Source)
	// ZoneIDTopology is set if the controller takes a zone's ID for its name.
	ZoneIDTopology bool
	// Packing is set if the controller packs the pools that ask for it.
	Packing bool
	// Rollouts is set if it heeds plumbline/rollout.
	Rollouts bool
	// Drifted has the NodeClaims that have drifted as things are, beyond those that Karpenter has marked.
	Drifted []string
	// Recurring are Passing rollouts that come with the change and without it, such as the next run of a CronJob.
	// Only those that can use a pool which the change reaches are tried.
	Recurring []Rollout
	// Otherwise are rollouts that come only without the change. The change has its own version of each.
	Otherwise []Rollout
	// Limit bounds the real time that is taken. Zero means DefaultLimit.
	Limit time.Duration
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
}

// DefaultLimit is twice what the roll of 1,000 nodes should take.
const DefaultLimit = 2 * time.Minute

// Change is what is done to the cluster, all at once. The zero value changes nothing.
type Change struct {
	// Pools and Classes are those that are stored anew, by name, with the status that Karpenter would give them.
	// A nil one is deleted. That removes no node: see Removed.
	Pools   map[string]*karpv1.NodePool
	Classes map[string]*awsv1.EC2NodeClass
	// Types takes the place of the cluster's if it is set, as for other NodeOverlays.
	Types Types
	// Settings gives a context the controller's settings as they are afterwards. It may be nil.
	Settings func(context.Context) context.Context
	// Reach names pools that are played even if nothing else leads there.
	Reach []string
	// Narrow consolidates none of today's nodes in a pool where that is due even without the change, unless Reach names it.
	Narrow bool

	// Drifted says whether a NodeClaim has drifted afterwards. One that it lacks stays as it is.
	Drifted map[string]bool
	// Removed are the NodeClaims that are deleted, and so drained whatever the budgets say.
	Removed []string
	// Edited has Nodes, by name, with the labels, annotations and taints that they are given in place.
	Edited map[string]*corev1.Node
	// Claims, by name, and Pods, by UID, take the place of the cluster's. Each stays where it is.
	Claims map[string]*karpv1.NodeClaim
	Pods   map[types.UID]*corev1.Pod
	// LostZone is the name of a zone whose nodes vanish, Karpenter's or not, and in which nothing can be launched.
	LostZone string

	Rollouts []Rollout
	// DaemonSets are new or changed. A nil one is deleted.
	DaemonSets map[types.NamespacedName]*DaemonSet
	// PDBs are new or changed, and their status is not read. A nil one is deleted.
	PDBs map[types.NamespacedName]*policyv1.PodDisruptionBudget
}

// DaemonSet is what one runs, and how it replaces the pods that it has.
type DaemonSet struct {
	// Pod is as admission leaves it, and on no node.
	Pod      *corev1.Pod
	Strategy appsv1.DaemonSetUpdateStrategy
}

// Rollout is what a workload's controller does to its pods.
type Rollout struct {
	// Dropped are pods of the cluster that go at once, as in a scale-down.
	Dropped []*corev1.Pod
	// Old are pods of the cluster that go, in this order, as New ones take their place.
	Old []*corev1.Pod
	// New are the pods to make, in this order. Each has a name, a UID of its own and an owner, and is as admission leaves it.
	// One that has the name of an Old pod is made only once that is gone.
	New []*corev1.Pod
	// Claims are the PersistentVolumeClaims that New pods name and the cluster lacks.
	Claims []*corev1.PersistentVolumeClaim
	// Surge is how many pods beyond len(New) there may be while Old ones remain, and Unavailable how many fewer may run.
	Surge, Unavailable int
	// Ordered makes each pod wait for the one before it to have a node.
	Ordered bool
	// Behind are pods of the cluster that have no node. The controller does nothing until each has one.
	Behind []*corev1.Pod
	// MinReady is how long a new pod must run before the rollout counts on it.
	MinReady time.Duration
	// Passing pods, such as a Job's, are tried once all else is done. They may be stranded, and are in no bill.
	Passing bool
}
