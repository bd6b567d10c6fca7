package rehearsal

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// node is a NodeClaim, a Node or both.
type node struct {
	name string
	// claim is nil unless the node is Karpenter's, and object is nil if its instance has not joined.
	claim   *karpv1.NodeClaim
	object  *corev1.Node
	group   *group
	machine Machine
	pods    []*pod
	// isNew is set if the rehearsal has launched it.
	isNew, healthy bool

	drifted            bool
	driftedAt, expires time.Time
	lastPodEvent       time.Time
	// leaving is why it is being drained, since leftAt.
	leaving Cause
	leftAt  time.Time
	gone    bool
	evicted []*pod
	// held is what has kept it from going, if anything has for longer than its turn.
	held *hold

	// driftJudged and costJudged are the ticks at which drift and consolidation last left it, and drained that at which
	// its pods were last offered other places.
	driftJudged, costJudged, drained int

	// The rest is worked out when it is needed, and forgotten when the node or its pods change.
	free   corev1.ResourceList
	room   room
	slim   *corev1.Node
	ranked *ranking
}

func (w *world) readNodes(fleet snapshot.Fleet, claims []*karpv1.NodeClaim) {
	var nodes []*node
	claimed, drifted := map[*corev1.Node]bool{}, lo.Keyify(w.cluster.Drifted)
	for _, claim := range claims {
		// A claim with no instance costs nothing, and the pods that wait for it get a launch of the rehearsal's.
		if apis.IsOthers(claim) || claim.Status.ProviderID == "" {
			continue
		}
		n := w.nodeOf(claim, w.withoutRollsTaint(fleet.NodeOf(claim)))
		n.drifted = n.drifted || lo.HasKey(drifted, claim.Name)
		nodes, claimed[fleet.NodeOf(claim)] = append(nodes, n), true
	}
	for _, object := range fleet.Nodes {
		if !claimed[object] {
			n := &node{name: object.Name, object: object, group: w.group(""), machine: Machine{Offering: prices.OfferingOfNode(object.Labels)}}
			if !object.DeletionTimestamp.IsZero() {
				n.leaving = Deletion
			}
			nodes = append(nodes, n)
		}
	}
	rank := func(n *node) int { return lo.Ternary(n.initialized(), 0, 1) }
	slices.SortFunc(nodes, func(a, b *node) int { return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.name, b.name)) })
	for _, n := range nodes {
		w.addNode(n)
	}
}

func (w *world) nodeOf(claim *karpv1.NodeClaim, object *corev1.Node) *node {
	n := &node{name: claim.Name, claim: claim, object: object, group: w.group(apis.PoolName(claim)), driftedAt: w.start, lastPodEvent: claim.Status.LastPodEventTime.Time}
	if object != nil {
		n.name, n.healthy = object.Name, nodeutils.GetCondition(object, corev1.NodeReady).Status == corev1.ConditionTrue
	}
	n.machine = Machine{NodePool: n.group.name, Offering: prices.OfferingOfNode(claim.Labels)}
	n.machine.Hourly, n.machine.Source = w.cluster.Price(n.machine.Offering)
	if condition := nodecause.Condition(claim, karpv1.ConditionTypeDrifted); condition.IsTrue() {
		n.drifted, n.driftedAt = true, condition.LastTransitionTime.Time
	}
	if condition := nodecause.Condition(claim, karpv1.ConditionTypeInitialized); condition.IsTrue() && n.lastPodEvent.IsZero() {
		n.lastPodEvent = condition.LastTransitionTime.Time
	}
	if lifetime := claim.Spec.ExpireAfter.Duration; lifetime != nil && !claim.CreationTimestamp.IsZero() {
		n.expires = claim.CreationTimestamp.Add(*lifetime)
	}
	switch {
	case !claim.DeletionTimestamp.IsZero():
		n.leaving, n.leftAt = Deletion, claim.DeletionTimestamp.Time
	case apis.Holds(claim, karpv1.ConditionTypeDisruptionReason):
		// Karpenter has chosen it, and waits for its replacement.
		n.leaving, n.leftAt = Deletion, w.start
	}
	return n
}

func (w *world) addNode(n *node) {
	w.nodes, w.byName[n.name], n.group.nodes = append(w.nodes, n), n, append(n.group.nodes, n)
	if n.active() {
		n.group.used = resources.MergeInto(n.group.used, n.capacity())
	}
	w.setSettlingAlarm(n)
}

// finishStart brings up a node that is starting. One that has had its time is left as it is.
func (w *world) finishStart(n *node) {
	if n.claim == nil || n.initialized() || !n.active() {
		return
	}
	if !apis.Holds(n.claim, karpv1.ConditionTypeInitialized) && w.start.Sub(n.claim.CreationTimestamp.Time) > registration {
		return
	}
	object := joined(n.name, n.claim)
	if n.object != nil {
		object.Annotations, object.Labels, object.Spec.Taints = n.object.Annotations, lo.Assign(n.object.Labels, object.Labels), n.taints()
		object.Status.Allocatable = n.allocatable()
	}
	n.healthy = true
	w.reshape(n, object)
}

// joined is the Node of a claim that has come up.
func joined(name string, claim *karpv1.NodeClaim) *corev1.Node {
	object := &corev1.Node{Name: name,
		Labels: lo.Assign(claim.Labels, map[string]string{corev1.LabelHostname: name, karpv1.NodeRegisteredLabelKey: "true", karpv1.NodeInitializedLabelKey: "true"}),
		Spec:   corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: claim.Spec.Taints},
		Status: corev1.NodeStatus{Capacity: claim.Status.Capacity, Allocatable: claim.Status.Allocatable,
			Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
	object.Annotations = claim.Annotations
	return object
}

// reshape gives a node other labels or taints. It is for before any pod has looked for a place.
func (w *world) reshape(n *node, object *corev1.Node) {
	n.object, n.slim, n.free = object, nil, nil
	w.runDaemons(n)
	w.stir(n.group)
}

// active nodes count against their pool's limits, and may take pods.
func (n *node) active() bool { return !n.gone && n.leaving == "" }

func (n *node) initialized() bool {
	return n.object != nil && (n.claim == nil || n.object.Labels[karpv1.NodeInitializedLabelKey] == "true")
}

func (n *node) labels() map[string]string {
	if n.object == nil || n.claim != nil && n.object.Labels[karpv1.NodeRegisteredLabelKey] != "true" {
		return n.claim.Labels
	}
	return n.object.Labels
}

// taints are those that Karpenter expects to stay.
func (n *node) taints() []corev1.Taint {
	switch {
	case n.initialized():
		return n.object.Spec.Taints
	case n.object == nil || n.object.Labels[karpv1.NodeRegisteredLabelKey] != "true":
		return n.claim.Spec.Taints
	}
	return lo.Reject(n.object.Spec.Taints, func(taint corev1.Taint, _ int) bool {
		return scheduling.IsKnownEphemeralTaint(&taint) || slices.ContainsFunc(n.claim.Spec.StartupTaints, func(startup corev1.Taint) bool { return startup.MatchTaint(&taint) })
	})
}

func (n *node) capacity() corev1.ResourceList {
	one := corev1.ResourceList{resources.Node: *resource.NewQuantity(1, resource.DecimalSI)}
	if n.initialized() {
		return lo.Assign(n.object.Status.Capacity, one)
	}
	return lo.Assign(n.claim.Status.Capacity, one)
}

// allocatable has the claim's figure for what a starting node has yet to report.
func (n *node) allocatable() corev1.ResourceList {
	if n.initialized() {
		return n.object.Status.Allocatable
	}
	reported := lo.OmitBy(lo.FromPtr(n.object).Status.Allocatable, func(_ corev1.ResourceName, amount resource.Quantity) bool { return amount.IsZero() })
	return lo.Assign(n.claim.Status.Allocatable, reported)
}

// unrequested is what its pods leave.
func (n *node) unrequested() corev1.ResourceList {
	if n.free == nil {
		n.free = lo.CoalesceMapOrEmpty(n.allocatable().DeepCopy())
		for _, p := range n.pods {
			resources.SubtractFrom(n.free, p.requests())
		}
		n.room = roomOf(n.free)
	}
	return n.free
}

// movers are the pods that need another place if the node goes.
func (n *node) movers() []*pod {
	return lo.Filter(n.pods, func(p *pod, _ int) bool { return p.aim != nil })
}

func moversOf(nodes []*node) []*pod {
	return lo.FlatMap(nodes, func(n *node, _ int) []*pod { return n.movers() })
}

// version is the tick of the last change that may have given its pods other places.
func (w *world) version(n *node) int {
	version := n.group.version
	for _, p := range n.pods {
		if p.aim != nil {
			version = max(version, w.versionOf(p.aim))
		}
	}
	return version
}

// settling tells whether the node is within its pool's consolidateAfter.
func (w *world) settling(n *node) bool { return n.settles().After(w.clock.Now()) }

func (n *node) settles() time.Time {
	if pool := n.group.pool; pool != nil && !n.group.static() && pool.Spec.Disruption.ConsolidateAfter.Duration != nil {
		return n.lastPodEvent.Add(*pool.Spec.Disruption.ConsolidateAfter.Duration)
	}
	return time.Time{}
}

func (w *world) setSettlingAlarm(n *node) { w.setAlarm(n.group, "consolidateAfter", n.settles()) }

// dismiss starts to drain a node.
func (w *world) dismiss(n *node, cause Cause) {
	if n.active() {
		resources.SubtractFrom(n.group.used, n.capacity())
		n.leaving, n.leftAt = cause, w.clock.Now()
	}
	w.takes(usualDrain)
	w.stir(n.group)
}

// lose takes a node away without a drain.
func (w *world) lose(n *node, cause Cause) {
	w.dismiss(n, cause)
	for _, p := range n.movers() {
		w.evict(p)
	}
	w.removeNode(n)
}

func (w *world) removeNode(n *node) {
	w.drop(slices.Clone(n.pods)...)
	n.gone, n.group.nodes = true, lo.Without(n.group.nodes, n)
	w.reserve(n, -1)
	w.takes(0)
	w.removed++
	if n.claim != nil && !n.isNew {
		w.departed = append(w.departed, n)
	}
	w.stir(n.group)
}
