package holds

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

// This file lifts what is neither a pool's nor a pod's: the controller's settings, EC2's stock, DaemonSets and other nodes.

// lifts lists all that could hold a node whose pods have no other place, or no cheaper one.
func (s *Search) lifts(ctx context.Context, n *node, today Step) []lift {
	lifts := slices.Concat(s.podLifts(n), s.poolLifts(n, today), s.spotGate(ctx, n), s.shortage(n), s.otherNodes(n), daemons(n))
	prefers := len(upstream.DefaultSpreadKeys(ctx)) > 0 || slices.ContainsFunc(lifts, func(l lift) bool { return l.harm == podPreference })
	if prefers && options.FromContext(ctx).PreferencePolicy != options.PreferencePolicyIgnore {
		lifts = append(lifts, lift{harm: allPreferences, apply: func(d *draft) { d.ignorePreferences = true },
			cause: nodecause.Reason{Cause: nodecause.Preference, Source: nodecause.OfSetting(s.picture.Controller.Deployment, preferenceVariable),
				Message: "The node's pods have preferred terms or spreads." + preferencesBind},
			advice: "Set the controller's " + preferenceVariable + " to Ignore.", cost: "Karpenter then launches no node for any pod's preferences. kube-scheduler still weighs them."})
	}
	slices.SortStableFunc(lifts, func(a, b lift) int { return int(a.harm - b.harm) })
	return lifts
}

func (s *Search) spotGate(ctx context.Context, n *node) []lift {
	if !n.spot() || !n.priced || !n.running() || options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation {
		return nil
	}
	return []lift{{harm: controllerGate, apply: func(d *draft) { d.spotToSpot = true },
		cause: nodecause.Reason{Cause: nodecause.SpotToSpot, Source: nodecause.OfSetting(s.picture.Controller.Deployment, running.GatesVariable),
			Message: "Karpenter replaces one spot node with another only if the gate " + spotGate + " is on, and it is off."},
		advice: "Turn on the controller's gate " + spotGate + ".", cost: "Pods then move more often, and to types that are interrupted more often."}}
}

// shortage supposes that EC2 has every type, in every zone.
func (s *Search) shortage(n *node) []lift {
	avoided := func(it *cloudprovider.InstanceType) bool {
		return slices.ContainsFunc(it.Offerings, func(o *cloudprovider.Offering) bool {
			return !o.Available && (s.picture.Refused(o) || s.picture.InClosedZone(o))
		})
	}
	if len(s.refused) == 0 && !slices.ContainsFunc(s.usablePools(n), func(p *pool) bool { return slices.ContainsFunc(p.types, avoided) }) {
		return nil
	}
	broad := lift{harm: outage, apply: func(d *draft) { d.inStock = true }, cause: nodecause.Reason{Cause: nodecause.NotOffered,
		Source: nodecause.OfPool(n.Pool, "spec.template.spec.requirements"), Message: "EC2 has just refused the types that would take the node's pods."}}
	broad.narrow = func(step Step) []lift {
		named, p := broad, s.pools[lo.FirstOr(step.pools(), n.Pool.Name)]
		names := step.cheapest(p.Name, 2, anyType)
		if len(names) == 0 {
			return nil
		}
		named.cause.Source = nodecause.OfPool(p.NodePool, broad.cause.Field)
		named.cause.Message = fmt.Sprintf("EC2 has no %s to give, which would hold the node's pods%s. Karpenter tries again every three minutes.",
			text.Series(names, 2, "or"), lo.Ternary(n.running(), " for less", ""))
		if offerings := p.byName[names[0]].Offerings; len(s.refused) == 0 && !slices.ContainsFunc(offerings, s.picture.Refused) && slices.ContainsFunc(offerings, s.picture.InClosedZone) {
			named.cause.Message = fmt.Sprintf("%s would hold the node's pods, but Karpenter launches nothing in the zone that they need, as for a zonal shift or a full subnet.", names[0])
		}
		return []lift{named}
	}
	return []lift{broad}
}

// otherNodes lifts what closes the nodes that would take the pods: a cordon, a taint that is not their pool's, or the
// limit on their number of pods.
func (s *Search) otherNodes(n *node) (lifts []lift) {
	var tainted, crowded []*corev1.Node
	added := map[*corev1.Node][]corev1.Taint{}
	for _, other := range lo.FlatMap(s.usablePools(n), func(p *pool, _ int) []*node { return p.nodes }) {
		if other == n || other.State() == nodecause.Deleting {
			continue
		}
		for _, taint := range other.Node.Spec.Taints {
			if taint.Key != karpv1.DisruptedTaintKey && !slices.ContainsFunc(other.Claim.Spec.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) }) {
				added[other.Node] = append(added[other.Node], taint)
			}
		}
		if len(added[other.Node]) > 0 {
			tainted = append(tainted, other.Node)
		}
		if int64(lo.CountBy(other.Pods, podutils.IsActive)+len(n.movers)) > other.Node.Status.Allocatable.Pods().Value() {
			crowded = append(crowded, other.Node)
		}
	}
	if len(tainted) > 0 {
		message := fmt.Sprintf("The node's pods would fit on %s, but for a taint that no pool gave, such as %s.", nodeNames(tainted), added[tainted[0]][0].ToString())
		lifts = append(lifts, nodesLift(nodecause.NodeTaint, "spec.taints", message, tainted, func(stored, object *corev1.Node) {
			for _, taint := range added[stored] {
				object.Spec.Taints = without(object.Spec.Taints, taint)
			}
		}))
	}
	if len(crowded) > 0 {
		message := fmt.Sprintf("There is CPU and memory for the node's pods on %s, but no room within the limit on a node's pods, which is %s on %s. The type's network interfaces set that, or the class's kubelet.maxPods.",
			nodeNames(crowded), crowded[0].Status.Allocatable.Pods(), crowded[0].Name)
		lifts = append(lifts, nodesLift(nodecause.MaxPods, "status.allocatable.pods", message, crowded, func(_, object *corev1.Node) {
			object.Status.Allocatable = resources.Merge(object.Status.Allocatable, corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(int64(len(n.movers)), resource.DecimalSI)})
		}))
	}
	return lifts
}

func nodeNames(nodes []*corev1.Node) string {
	return text.Series(lo.Map(nodes, func(n *corev1.Node, _ int) string { return n.Name }), 2, "or")
}

func nodesLift(cause nodecause.Cause, field, message string, nodes []*corev1.Node, change func(stored, object *corev1.Node)) lift {
	return lift{harm: immovable, cause: nodecause.Reason{Cause: cause, Source: diagnose.Node(nodes[0].Name).At(field), Message: message}, apply: func(d *draft) {
		for _, stored := range nodes {
			change(stored, edit(d, stored))
		}
	}}
}

// daemons is for a node on which DaemonSets take a quarter of what is requested. Less would tip the balance for any full node.
func daemons(n *node) []lift {
	pods := lo.Filter(n.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsOwnedByDaemonSet(pod) && podutils.IsActive(pod) })
	theirs, others := resources.RequestsForPods(pods...), resources.RequestsForPods(n.movers...)
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		amount := func(list corev1.ResourceList) float64 { return new(list[name]).AsApproximateFloat64() }
		if amount(theirs) == 0 || 3*amount(theirs) < amount(others) {
			continue
		}
		largest := workloadOf(lo.MaxBy(pods, func(a, b *corev1.Pod) bool {
			return amount(resources.RequestsForPods(a)) > amount(resources.RequestsForPods(b))
		}))
		return []lift{{harm: purpose, apply: func(d *draft) { d.noDaemons = true }, cause: nodecause.Reason{Cause: nodecause.DaemonSets,
			Source: largest.At("spec.template.spec.containers[].resources.requests"),
			Message: fmt.Sprintf("A cheaper type would hold the node's pods, but not beside the DaemonSets. They request %s of %s on each node, and %s the most: %s.",
				new(theirs[name]), name, largest, new(resources.RequestsForPods(largest.pod)[name]))}}}
	}
	return nil
}
