package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// This file is about pods that the scheduler has a place for, and that may be stuck all the same.

// existingNode returns the node, running or starting, that the scheduler would put the pod on.
func (q *inquiry) existingNode(ctx context.Context, pod *corev1.Pod, expectedClaim string) *state.StateNode {
	requests := resources.RequestsForPods(pod)
	candidates := lo.Filter(q.nodes, func(n *state.StateNode, _ int) bool {
		return podspec.Tolerates(pod, n.Taints()) && resources.Fits(requests, n.Available())
	})
	if len(candidates) == 0 {
		return nil
	}
	expected := lo.Filter(candidates, func(n *state.StateNode, _ int) bool { return n.NodeClaim != nil && n.NodeClaim.Name == expectedClaim })
	for _, nodes := range [][]*state.StateNode{expected, candidates} {
		if len(nodes) == 0 {
			continue
		}
		// The scheduler books the pod on the nodes that it is given.
		nodes = lo.Map(nodes, func(n *state.StateNode, _ int) *state.StateNode { return n.DeepCopy() })
		asked := question{pod: pod, nodes: nodes, daemons: q.daemons, domains: q.allDomains(ctx, pod, q.pools), avoided: len(q.avoiders) > 0}
		for _, node := range q.ask(ctx, asked).ExistingNodes {
			if len(node.Pods) > 0 {
				return node.StateNode
			}
		}
	}
	return nil
}

// onNode is for a pod that Karpenter expects to run on a node that exists, so that it launches nothing.
func (q *inquiry) onNode(ctx context.Context, node *state.StateNode) Explanation {
	pool := node.Labels()[karpv1.NodePoolLabelKey]
	if node.Registered() && q.readyFor(node.Node) > 0 {
		if d := q.compare(ctx, node); d != nil && (q.poolOf(node) != nil || !q.isVisible(node, d)) {
			return q.differs(d, []*state.StateNode{node}, true, q.readyFor(node.Node) < d.patience())
		}
	}
	if node.Initialized() {
		return q.onUsableNode(ctx, node)
	}
	if explanation, found := q.neverJoins(q.poolOf(node)); found && node.Node == nil {
		return explanation
	}
	reason, advice := q.stalled(node)
	if advice == "" {
		return Explanation{Cause: CauseNone, NodePool: pool, Expected: ExpectedStartingNode, Summary: fmt.Sprintf("The pod fits on %s, which is starting.", node.Name())}
	}
	e := Explanation{Cause: CauseNodeNotReady, NodePool: pool, Conflict: []Constraint{reason}, Fixes: []diagnose.Fix{{Text: advice}}, Waiting: WaitingUnlikely,
		Summary: reason.Statement + ". Karpenter counts on it and launches no other.", UnusedNodeClaims: []string{node.NodeClaim.Name}}
	if fault := q.bootFault(q.poolOf(node)); fault != nil && node.Node == nil {
		e.Summary = fmt.Sprintf("%s. The likely cause: %s.", reason.Statement, fault.Statement)
		e.Conflict, e.Fixes = append(e.Conflict, fault.Constraint), append([]diagnose.Fix{fault.Fix}, e.Fixes...)
	}
	return e
}

// onUsableNode is for a node in which no difference was found. kube-scheduler may still have a reason of its own.
func (q *inquiry) onUsableNode(ctx context.Context, node *state.StateNode) Explanation {
	e := Explanation{Cause: CauseNone, NodePool: node.Labels()[karpv1.NodePoolLabelKey],
		Summary: fmt.Sprintf("Karpenter expects the pod to fit on node %s, so it launches nothing.", node.Name())}
	message, waited := q.refusal()
	if waited = min(waited, q.since(node.Node.CreationTimestamp)); node.NodeClaim != nil {
		waited = min(waited, q.since(condition(node.NodeClaim, karpv1.ConditionTypeInitialized).LastTransitionTime))
	}
	if e.TooEarly = waited < bindingPatience; e.TooEarly {
		return e
	}
	if explanation, found := q.missingStaticVolume(ctx); found {
		return explanation
	}
	statement := fmt.Sprintf("Karpenter expects the pod to fit on node %s and launches nothing, but %s refuses it", node.Name(), cmp.Or(q.pod.Spec.SchedulerName, "its scheduler"))
	e.Cause, e.Waiting, e.Summary = CauseNodeMismatch, WaitingUnlikely, statement+": "+message+"."
	e.Conflict = []Constraint{newConstraint(diagnose.Node(node.Name()), "", statement)}
	return e
}

// stalled returns no advice for a node that may simply be starting.
func (q *inquiry) stalled(node *state.StateNode) (reason Constraint, advice string) {
	claim, p := node.NodeClaim, q.poolOf(node)
	if node.Node != nil && q.readyFor(node.Node) >= agentPatienceOn(node) {
		if taint, removed := lifecycle.StartupTaintsRemoved(node.Node, claim); !removed {
			advice = "Check that the DaemonSet that removes this taint runs there, or drop it from the pool's startupTaints"
			if p != nil && p.userDataMentions(taint.Key) {
				advice += " and the class's userData"
			}
			return newConstraint(diagnose.Node(node.Node.Name), "spec.taints", fmt.Sprintf("node %s is up, but has had the startup taint %s for %s",
				node.Node.Name, taint.ToString(), duration.HumanDuration(q.since(node.Node.CreationTimestamp)))), advice + "."
		}
	}
	age := q.since(claim.CreationTimestamp)
	// Karpenter replaces a claim that does not register, so the one at hand may be young and the fault old.
	neverJoin := node.Node == nil && p != nil && slices.ContainsFunc(p.Status.Conditions, func(c status.Condition) bool {
		return c.Type == karpv1.ConditionTypeNodeRegistrationHealthy && c.IsFalse()
	})
	patience := diagnose.StartupTime(claim.Labels)
	if neverJoin {
		patience = settling
	}
	if age < patience {
		return Constraint{}, ""
	}
	step, advice := karpv1.ConditionTypeInitialized, "Check the node's conditions, and the pods of its network and device plugins."
	if node.Node == nil {
		step, advice = karpv1.ConditionTypeRegistered, "Check the instance's console output, its role's access to the cluster, and its route to the API server."
	}
	statement := fmt.Sprintf("NodeClaim %s is %s old and has %s", claim.Name, duration.HumanDuration(age), describeCondition(condition(claim, step)))
	if neverJoin {
		statement += ", and the pool's earlier nodes failed to join"
	}
	return newConstraint(diagnose.Claim(claim.Name), "status.conditions["+step+"]", statement), advice
}

// awaiting is the reason of a condition that no controller has set yet.
const awaiting = "AwaitingReconciliation"

// onNewNode is for a pod that, taken alone, would get a node from target.
func (q *inquiry) onNewNode(ctx context.Context, target *pool) Explanation {
	if explanation, failing := q.failingLaunch(ctx); failing {
		return explanation
	}
	if q.observed.LaunchError != "" {
		return q.refusedSoFar(target)
	}
	if explanation, found := q.neverJoins(target); found {
		return explanation
	}
	// A failure may be from before a new pool became Ready.
	if young := q.since(target.CreationTimestamp) < settling; q.observed.Failure == "" || young {
		return Explanation{Cause: CauseNone, NodePool: target.Name, Expected: ExpectedNewNode, TooEarly: young,
			Summary: fmt.Sprintf("NodePool %s can launch a node for this pod.", target.Name)}
	}
	e := Unknown(q.observed)
	if q.crowdedOut(ctx, target) {
		e = Explanation{Cause: CauseContention, NodePool: target.Name, Waiting: WaitingMayHelp, Summary: fmt.Sprintf(
			"alone it would fit NodePool %s, but not together with the other pending pods, with which it shares %s.",
			target.Name, lo.Ternary(len(target.Spec.Limits) > 0, "the pool's limits and its zones", "the pool's zones"))}
		if len(target.Spec.Limits) > 0 {
			e = e.offering(Candidate{Text: "Raise the pool's spec.limits.", GivesUp: widens, RaisesLimit: true})
		}
	}
	e.FitsAlone = true
	return e
}

// competitors are the other pending pods. They are the client's own copies.
func (q *inquiry) competitors(ctx context.Context) []*corev1.Pod {
	var pods corev1.PodList
	q.fail(q.cluster.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": ""}, client.UnsafeDisableDeepCopy))
	return lo.Filter(lo.ToSlicePtr(pods.Items), func(other *corev1.Pod, _ int) bool {
		return other.UID != q.pod.UID && podutils.IsProvisionable(other)
	})
}

// crowdedOut reports whether a pod of this shape goes without when it is scheduled in a batch with its competitors.
func (q *inquiry) crowdedOut(ctx context.Context, target *pool) bool {
	const mostCompetitors = 50
	if len(target.Spec.Limits)+len(q.attractingKeys(q.pod))+len(podspec.AntiAffinityTerms(q.pod)) == 0 {
		return false // there is nothing to compete for
	}
	asked := q.whole(ctx, target)
	for _, competitor := range q.competitors(ctx) {
		// What is wrong with another pod must not fail this one's inquiry.
		other := &inquiry{Explainer: q.Explainer, pod: competitor, began: q.began}
		eligible := other.withinLimits(ctx) && len(target.termsMet(competitor)) > 0
		if eligible && scheduler.NewVolumeTopology(q.client).ValidatePersistentVolumeClaims(ctx, competitor) == nil {
			if asked.competitors = append(asked.competitors, competitor); len(asked.competitors) == mostCompetitors {
				break
			}
		}
	}
	shape := Shape(q.pod)
	return len(asked.competitors) > 0 && slices.ContainsFunc(lo.Keys(q.ask(ctx, asked).PodErrors), func(pod *corev1.Pod) bool { return Shape(pod) == shape })
}

// failingLaunch finds a claim whose launch keeps failing. Until it launches or times out, the provisioner waits for
// it and schedules nothing, so it holds up pods that it was not made for as well.
func (q *inquiry) failingLaunch(ctx context.Context) (Explanation, bool) {
	var claims karpv1.NodeClaimList
	q.fail(q.client.List(ctx, &claims))
	failing := lo.Filter(lo.ToSlicePtr(claims.Items), func(claim *karpv1.NodeClaim, _ int) bool {
		launched := condition(claim, karpv1.ConditionTypeLaunched)
		return claim.Spec.NodeClassRef != nil && isEC2(claim.Spec.NodeClassRef) && claim.DeletionTimestamp.IsZero() && !launched.IsTrue() && launched.Reason != awaiting
	})
	if len(failing) == 0 {
		return Explanation{}, false
	}
	claim := lo.MinBy(failing, func(a, b *karpv1.NodeClaim) bool {
		return a.Name == q.observed.NodeClaim || (b.Name != q.observed.NodeClaim && a.Name < b.Name)
	})
	launched := condition(claim, karpv1.ConditionTypeLaunched)
	statement := fmt.Sprintf("NodeClaim %s fails to launch (%s): %s", claim.Name, launched.Reason, quoted(launched.Message))
	return Explanation{Cause: CauseLaunchFailed, NodePool: claim.Labels[karpv1.NodePoolLabelKey],
		Summary:  statement + ". Karpenter schedules no pod while a claim is unlaunched.",
		Conflict: []Constraint{newConstraint(diagnose.Claim(claim.Name), "status.conditions[Launched]", statement)},
		Fixes:    []diagnose.Fix{{Text: "Correct that error; the controller's log has it in full."}},
		Waiting:  lo.Ternary(launched.Reason == "RequestLimitExceeded" || launched.Reason == "InternalError", WaitingMayHelp, WaitingUnlikely)}, true
}

// condition reads one that is missing as Karpenter would write it.
func condition(claim *karpv1.NodeClaim, conditionType string) status.Condition {
	return lo.FromPtrOr(claim.StatusConditions(status.WithObservedOnly()).Get(conditionType), status.Condition{Type: conditionType, Status: "Unknown", Reason: awaiting})
}
