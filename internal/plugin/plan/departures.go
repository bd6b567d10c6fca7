package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

const (
	kindOverlay = "NodeOverlay"
)

// nodes returns the verdicts, with the nodes that only the rehearsal shows to go, or leaves in doubt.
func (c *comparison) nodes(ctx context.Context) ([]Node, error) {
	ofFleet, err := c.takenForFleet(ctx, consolidated(c.with, c.without))
	if err != nil {
		return nil, err
	}
	return c.nodesGiven(ctx, ofFleet), nil
}

// nodesGiven takes what takenForFleet returns.
func (c *comparison) nodesGiven(ctx context.Context, ofFleet map[string]bool) []Node {
	gone := lo.KeyBy(c.with.Gone, func(d rehearsal.Departure) string { return d.NodeClaim })
	taken := consolidated(c.with, c.without)
	openings := c.unpricedOpenings(ctx)
	nodes := slices.Clone(c.verdicts)
	for i, node := range nodes {
		departure, goes := gone[node.NodeClaim]
		node.departure = departure
		switch {
		case goes && departure.Cause == rehearsal.ZoneLoss && node.Action != Delete:
			node.Incidental = node.Already || !node.Action.Loses()
			node = node.withReasons(append(slices.Clip(node.Reasons), Reason{Object: c.drills()[0], Action: Delete, Message: "The zone's nodes vanish, with no drain."}))
		case node.Action.Loses():
		case slices.Contains(c.with.Unfinished, node.NodePool) || slices.Contains(c.without.Unfinished, node.NodePool):
			node = node.withReasons([]Reason{{Object: diagnose.Pool(node.NodePool), Field: "spec", Action: Unknown,
				Message: "The pool was not at rest when the rehearsal's time ran out. Plan a part of the change at a time."}})
		case lo.HasKey(taken, node.NodeClaim):
			node.Incidental = !ofFleet[node.NodeClaim]
			node = node.withReasons([]Reason{c.consolidationReason(ctx, departure, node.Incidental)})
		case !goes:
			if reason, found := c.priceDoubtAbout(ctx, c.claims[i], openings); found {
				node = node.withReasons([]Reason{reason})
			}
		}
		nodes[i] = node
	}
	return nodes
}

// consolidated has, by NodeClaim, the pool of each node that consolidation takes only with the change.
func consolidated(with, without rehearsal.Outcome) map[string]string {
	taken := map[string]string{}
	for _, d := range with.Gone {
		if d.Cause == rehearsal.Consolidation || d.Cause == rehearsal.Emptiness {
			taken[d.NodeClaim] = d.NodePool
		}
	}
	for _, d := range without.Gone {
		delete(taken, d.NodeClaim)
	}
	return taken
}

// takenForFleet tells of each node that is taken whether the edits of pools, classes and overlays are the cause.
// If workloads change too, that takes a rehearsal without theirs.
func (c *comparison) takenForFleet(ctx context.Context, taken map[string]string) (map[string]bool, error) {
	if len(taken) == 0 || !c.editsFleet() || !c.editsWorkloads() {
		return lo.MapValues(taken, func(_, _ string) bool { return c.editsFleet() }), nil
	}
	alone := c.change
	alone.Rollouts, alone.DaemonSets, alone.PDBs, alone.LostZone = nil, nil, nil, ""
	with, without, err := rehearsal.Compare(ctx, c.start, alone)
	if err != nil {
		return nil, err
	}
	takenAlone := consolidated(with, without)
	// Among nodes that are alike, two runs may pick different ones. Then the pool is all that can be matched.
	matched := lo.Values(lo.PickByKeys(takenAlone, lo.Keys(taken)))
	unmatched := slices.Concat(lo.Without(lo.Uniq(lo.Values(takenAlone)), matched...), with.Unfinished)
	return lo.MapValues(taken, func(pool, claim string) bool { return lo.HasKey(takenAlone, claim) || slices.Contains(unmatched, pool) }), nil
}

func (c *comparison) consolidationReason(ctx context.Context, d rehearsal.Departure, incidental bool) Reason {
	reason := Reason{Object: c.blameConsolidation(d, incidental), Field: "spec", Action: Delete, Estimated: true,
		Cause: string(karpv1.DisruptionReasonUnderutilized), Message: "Consolidation moves its pods to other nodes."}
	switch {
	case d.Cause == rehearsal.Emptiness:
		reason.Cause, reason.Message = string(karpv1.DisruptionReasonEmpty), "Consolidation removes it once it is empty."
	case len(d.Successors) == 0:
	default:
		reason.Action, reason.Message = Replace, "Consolidation moves its pods to a new node."
		if len(d.Successors) > 1 {
			reason.Message = "Consolidation moves its pods to several new nodes."
		}
		if doubt := c.doubtAbout(ctx, append([]rehearsal.Machine{d.Machine}, d.Successors...)); doubt != "" {
			reason.Action, reason.Estimated, reason.Message = Unknown, false, mayConsolidate(doubt)
		}
	}
	if e := c.edits[reason.Object]; e != nil && len(e.changes) == 1 {
		reason.Field = e.changes[0].Field()
	}
	return reason
}

// blameConsolidation picks the edit that is nearest to the node.
func (c *comparison) blameConsolidation(d rehearsal.Departure, incidental bool) diagnose.Object {
	ofFleet, ofWorkloads := lo.FilterReject(c.changed, func(o diagnose.Object, _ int) bool { return c.edits[o] != nil || o.Kind == kindOverlay })
	if incidental {
		claim, _ := lo.Find(c.claims, func(claim *karpv1.NodeClaim) bool { return claim.Name == d.NodeClaim })
		// A DaemonSet has a pod on every node, so it is the last to suspect.
		daemons, pods := lo.FilterReject(c.podsOf(claim), func(pod *corev1.Pod, _ int) bool { return podutils.IsOwnedByDaemonSet(pod) })
		return c.firstChanged(lo.Map(append(pods, daemons...), workloadOf), slices.Concat(c.drills(), ofWorkloads, ofFleet)...)
	}
	var suspects []diagnose.Object
	for _, machine := range append(slices.Clone(d.Successors), d.Machine) {
		suspects = append(suspects, c.poolAndClass(machine.NodePool)...)
	}
	return c.firstChanged(suspects, append(ofFleet, diagnose.Pool(d.NodePool))...)
}

// goesByChange tells whether the node goes in the rehearsal, and the change is why.
func (n Node) goesByChange() bool {
	return n.departure.NodeClaim != "" && n.departure.Cause != rehearsal.Expiry && n.Action.Loses() && !n.Already
}

// evicted returns the pods that the change moves off the node.
func (n Node) evicted() []*corev1.Pod {
	if !n.goesByChange() {
		return nil
	}
	return n.departure.Pods
}

// NewNode is a node that is there at the end, and would not be without the change.
type NewNode struct {
	NodePool     string `json:"nodePool"`
	InstanceType string `json:"instanceType"`
	CapacityType string `json:"capacityType"`
	Zone         string `json:"zone"`
	// Hourly is nil if the price is not known.
	Hourly *float64 `json:"hourly"`
}

func (c *comparison) newNodes() []NewNode {
	return lo.Map(less(c.with.Come, c.without.Come), func(m rehearsal.Machine, _ int) NewNode {
		node := NewNode{NodePool: m.NodePool, InstanceType: m.Type, CapacityType: m.CapacityType, Zone: m.Zone}
		if m.Source != "" {
			node.Hourly = &m.Hourly
		}
		return node
	})
}

// less takes one machine from the first list for each that is like it in the second.
func less(machines, others []rehearsal.Machine) []rehearsal.Machine {
	kind := func(m rehearsal.Machine) rehearsal.Machine {
		return rehearsal.Machine{NodePool: m.NodePool, Offering: m.Offering}
	}
	left := lo.CountValuesBy(others, kind)
	return lo.Filter(machines, func(m rehearsal.Machine, _ int) bool {
		left[kind(m)]--
		return left[kind(m)] < 0
	})
}

// Restart is a workload whose pods are made anew, because their nodes go or by its own edit. One of the kind Pod has
// no controller, and does not come back.
type Restart struct {
	diagnose.Object
	// Pods of its Replicas restart. Both count today's pods that have a node.
	Pods     int `json:"pods"`
	Replicas int `json:"replicas"`
	// SingleReplica is not set for a Job, a DaemonSet or a pod, which have no replicas to add.
	SingleReplica bool `json:"singleReplica"`
	// OwnEdit is set if its template or its ordinals change.
	OwnEdit bool `json:"ownEdit"`
	// Down is set if all of its pods stop before a successor runs.
	Down bool `json:"down"`
}

func (c *comparison) restarts(ctx context.Context, nodes []Node) []Restart {
	stopped, surged, together := map[types.UID]bool{}, map[types.UID]bool{}, map[types.UID]bool{}
	for _, node := range nodes {
		for _, pod := range node.evicted() {
			stopped[pod.UID] = true
		}
	}
	for _, rollout := range c.input.Rollouts {
		for _, pod := range rollout.Old {
			// A rollout that is stuck leaves old pods running.
			var last corev1.Pod
			if err := c.with.End.Get(ctx, client.ObjectKeyFromObject(pod), &last); err != nil || last.UID != pod.UID {
				surged[pod.UID] = rollout.Unavailable == 0 && rollout.Surge > 0
				stopped[pod.UID], together[pod.UID] = true, rollout.Unavailable >= len(rollout.Old)
			}
		}
	}
	running := lo.Filter(lo.Flatten(lo.Values(c.podsByNode)), func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName != "" && podutils.IsActive(pod) })
	var restarts []Restart
	for workload, pods := range lo.GroupBy(running, func(pod *corev1.Pod) diagnose.Object { return workloadOf(pod, 0) }) {
		r := Restart{Object: workload, Replicas: len(pods), OwnEdit: slices.Contains(c.input.restarted, workload),
			Pods: lo.CountBy(pods, func(pod *corev1.Pod) bool { return stopped[pod.UID] })}
		if workload.Kind == kindDaemonSet && r.OwnEdit {
			r.Pods = len(pods)
		}
		if r.Pods == 0 {
			continue
		}
		if !slices.Contains([]string{kindDaemonSet, "Job", "CronJob", "Pod"}, workload.Kind) {
			alone := len(pods) == 1 && c.scale <= 1
			r.SingleReplica = alone && c.replicasOf(ctx, workload) <= 1
			r.Down = alone && !surged[pods[0].UID] || lo.EveryBy(pods, func(pod *corev1.Pod) bool { return together[pod.UID] })
		}
		restarts = append(restarts, r)
	}
	slices.SortFunc(restarts, func(a, b Restart) int { return cmp.Compare(a.String(), b.String()) })
	return restarts
}

// replicasOf is how many pods a live workload asks for, or 0 if that cannot be read.
func (c *comparison) replicasOf(ctx context.Context, workload diagnose.Object) int {
	example := workloads.Blank(map[string]any{"apiVersion": "apps/v1", "kind": workload.Kind}, workloads.Kinds)
	if example == nil {
		return 0
	}
	live, _, _ := c.liveOf(ctx, workload, example)
	count, _ := workloads.Replicas(live)
	return count
}

func workloadOf(pod *corev1.Pod, _ int) diagnose.Object {
	return diagnose.Object(podspec.Workload(pod))
}
