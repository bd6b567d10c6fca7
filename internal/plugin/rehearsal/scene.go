package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// trial is the question of where some pods would go.
type trial struct {
	// without are the nodes that may go, and moving their pods.
	without []*node
	moving  []*pod
	// leaving nodes are shown to Karpenter as being deleted. Those of their pods that it would move are among moving.
	leaving []*node
	// pending pods have no node, or are taken to have none.
	pending []*pod
	// binding asks what kube-scheduler could do, with no new node.
	binding bool
	// consolidating keeps the moving pods off nodes that are within their consolidateAfter.
	consolidating bool
	// everyType is for the rules that count types. Without it, the pools' minValues are left out.
	everyType bool
	// unlimited leaves out the pools' limits.
	unlimited bool
	// offDrifted keeps the pods off the nodes that a roll is about to replace.
	offDrifted bool
	// spare is how many nodes each pod gets beyond the one that it is likely to take.
	spare int
}

func (t trial) pods() []*pod { return slices.Concat(t.pending, t.moving) }

// waits tells whether a pod is kept off the nodes that are within their consolidateAfter. One that must move anyway is not.
func (t trial) waits(p *pod) bool {
	return t.consolidating && p.node != nil && p.node.active() && (p.started != nil || !podutils.IsPending(p.Pod))
}

// waiting tells whether that holds for all the pods, or else for some.
func (t trial) waiting() (all, some bool) {
	count := lo.CountBy(t.moving, t.waits)
	all = count == len(t.moving)+len(t.pending)
	return all, count > 0 && !all
}

// guarded tells whether consolidation moves no pod to the node. The scheduler knows only of the pools that it launches from.
func (w *world) guarded(n *node) bool {
	return n.initialized() && n.group.provisions() && w.settling(n)
}

// scene is a small cluster in which upstream's code finds what it would in the whole. That code goes through every node,
// pool and instance type for each question, which takes a second in a large fleet. A scene has only those that can
// change the answer.
type scene struct {
	shortlist
	kube        client.Client
	state       *state.Cluster
	provider    *provider
	provisioner *provisioning.Provisioner
}

// smallFleet is the number of nodes up to which a scene has all that a pod could use.
const smallFleet = 64

func (w *world) small() bool { return len(w.nodes)-w.removed <= smallFleet }

// ask runs a question on a scene, and again on a larger one for as long as its results show that more could matter.
func (w *world) ask(ctx context.Context, t trial, run func(context.Context, *scene) (scheduler.Results, error)) {
	if t.spare = max(t.spare, 2); w.small() {
		t.spare = len(w.nodes)
	}
	settings := *options.FromContext(ctx)
	// With the gate on, each pod costs a search of every offering for a reservation.
	settings.FeatureGates.ReservedCapacity = settings.FeatureGates.ReservedCapacity &&
		lo.SomeBy(lo.Values(w.classes), func(class *awsv1.EC2NodeClass) bool { return len(class.Status.CapacityReservations) > 0 })
	for ctx.Err() == nil && w.err == nil {
		s := w.newScene(ctx, t)
		results, err := run(options.ToContext(ctx, &settings), s)
		switch {
		case err != nil:
			// Karpenter does nothing while no pool is Ready.
			if !errors.Is(err, provisioning.ErrNodePoolsNotFound) {
				w.fail(fmt.Errorf("running Karpenter's scheduler: %w", err))
			}
			return
		case len(results.ExistingNodes) > 0 && !w.sufficed(s.shortlist, results):
			t.spare *= 6
		case !t.everyType && slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool { return w.groups[claim.NodePoolName].template.HasMinValues() }):
			t.everyType = true
		default:
			return
		}
	}
}

func (w *world) newScene(ctx context.Context, t trial) *scene {
	w.forgetPrepared()
	s := &scene{shortlist: w.shortlist(ctx, t), provider: &provider{types: map[string][]*cloudprovider.InstanceType{}}}
	pods := t.pods()
	nodes := slices.Concat(s.nodes, t.without, t.leaving, w.domainHolders(t))
	for _, p := range w.wideAvoiders {
		if p.node != nil && p.avoidance().objectsTo(pods) {
			nodes = append(nodes, p.node)
		}
	}
	nodes = lo.Uniq(nodes)

	kube := &view{world: w, pending: t.pending, evicting: append(moversOf(t.leaving), t.moving...)}
	kube.countedBy = countedBy(pods)
	if !t.binding {
		kube.daemons = w.daemons
	}
	kube.pools = w.poolsFor(ctx, t, nodes, s.provider)
	s.kube, s.state = w.respelling.Client(kube), w.stateOf(ctx, t, nodes)
	s.provisioner = provisioning.NewProvisioner(s.kube, snapshot.NoEvents{}, s.provider, s.state, w.clock, nil, nil)
	return s
}

// countedBy returns the labels by which the pods count others, and those by which a spread picks the nodes to count on.
// It has each spelling of a label.
func countedBy(pods []*pod) []string {
	keys := sets.New[string]()
	for _, p := range pods {
		if keys.Insert(prune.CountedBy(p.prepared)...); len(p.prepared.Spec.TopologySpreadConstraints) > 0 {
			keys.Insert(prune.SelectedBy(p.prepared)...)
		}
	}
	for alias, key := range karpv1.NormalizedLabels {
		if keys.Has(key) {
			keys.Insert(alias)
		}
	}
	return keys.UnsortedList()
}

// stateOf builds Karpenter's state of some nodes. It is told of only the pods that it needs one by one, and each node
// is made smaller by the rest.
func (w *world) stateOf(ctx context.Context, t trial, nodes []*node) *state.Cluster {
	pods := t.pods()
	hasPorts := func(p *pod) bool { return len(scheduling.GetHostPorts(p.Pod)) > 0 }
	hasClaims := func(p *pod) bool { return podspec.HasClaims(p.Pod) }
	allWait, someWait := t.waiting()
	countsPorts := slices.ContainsFunc(pods, hasPorts)
	kube := stateView{&view{world: w}, map[string][]corev1.Pod{}, slices.ContainsFunc(pods, hasClaims)}
	cluster := state.NewCluster(w.clock, kube, nil)
	for _, n := range nodes {
		allocatable := n.unrequested().DeepCopy()
		var objectors []*corev1.Pod
		for _, p := range n.pods {
			objects := p.avoidance().objectsTo(pods)
			if objects || p.aim == nil || countsPorts && hasPorts(p) || kube.countsVolumes && hasClaims(p) {
				kube.listed[n.name], allocatable = append(kube.listed[n.name], p.now(p.Pod)), resources.MergeInto(allocatable, p.requests())
			}
			if objects {
				objectors = append(objectors, new(p.now(w.prepare(ctx, p))))
			}
		}
		// Such a node is there only for its domain or its pods.
		if !n.active() || t.binding && !n.initialized() || allWait && w.guarded(n) {
			allocatable = nil
		}
		if claim := w.claimIn(n, someWait); claim != nil {
			claim.Status.Allocatable = allocatable
			cluster.UpdateNodeClaim(claim)
		}
		if n.object != nil {
			object := *w.slimOf(n)
			object.Status.Allocatable = allocatable
			w.fail(cluster.UpdateNode(ctx, &object))
		}
		for _, objector := range objectors {
			w.fail(client.IgnoreNotFound(cluster.UpdatePod(ctx, objector)))
		}
	}
	cluster.MarkForDeletion(lo.Map(t.leaving, func(n *node, _ int) string { return w.slimOf(n).Spec.ProviderID })...)
	return cluster
}

// claimIn returns a node's claim for a scene, or nil. A node that is up needs none, which would be copied in each
// simulation, unless the scheduler is to tell which pods must wait for its consolidateAfter.
func (w *world) claimIn(n *node, someWait bool) *karpv1.NodeClaim {
	guarded := someWait && w.guarded(n)
	if n.claim == nil || n.initialized() && !n.group.static() && !guarded {
		return nil
	}
	claim := n.claim.DeepCopy()
	if claim.DeletionTimestamp = nil; guarded {
		claim.Status.LastPodEventTime.Time = n.lastPodEvent
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeInitialized)
	}
	return claim
}

// nodeOfState returns the node that upstream speaks of.
func (w *world) nodeOfState(of *state.StateNode) *node {
	if of.Node != nil {
		return w.byName[of.Node.Name]
	}
	return w.byName[of.NodeClaim.Name]
}
