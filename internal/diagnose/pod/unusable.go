package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// This file is about nodes that were launched as Karpenter wanted, and that the pod cannot use.

// loopLength is how many launches make a loop even if each node is too new to judge, or nothing tells it from a good one.
const loopLength = 3

// podsOn returns the client's own copies.
func (q *inquiry) podsOn(ctx context.Context, node *state.StateNode) []*corev1.Pod {
	if node.Node == nil {
		return nil
	}
	if pods, ok := q.podsByNode[node.Node.Name]; ok {
		return pods
	}
	var pods corev1.PodList
	q.fail(q.cluster.Client.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Node.Name}, client.UnsafeDisableDeepCopy))
	q.podsByNode[node.Node.Name] = lo.Reject(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) bool { return podutils.IsTerminal(pod) })
	return q.podsByNode[node.Node.Name]
}

func (q *inquiry) isIdle(ctx context.Context, node *state.StateNode) bool {
	return lo.EveryBy(q.podsOn(ctx, node), func(pod *corev1.Pod) bool { return podutils.IsOwnedByDaemonSet(pod) || podutils.IsOwnedByNode(pod) })
}

// poolOf returns nil for a node that belongs to no pool.
func (e *Explainer) poolOf(node *state.StateNode) *pool {
	return lo.FindOrElse(e.pools, nil, func(p *pool) bool { return p.Name == node.Labels()[karpv1.NodePoolLabelKey] })
}

// isOutdated reports whether a node's pool or class has changed since, so that the next node may not be like it.
func (e *Explainer) isOutdated(node *state.StateNode) bool {
	p, claim := e.poolOf(node), node.NodeClaim
	if p == nil || p.class == nil {
		return true
	}
	differs := func(key string, now map[string]string) bool {
		return now[key] != "" && claim.Annotations[key] != "" && now[key] != claim.Annotations[key]
	}
	return condition(claim, karpv1.ConditionTypeDrifted).Status == metav1.ConditionTrue ||
		differs(karpv1.NodePoolHashAnnotationKey, p.Annotations) || differs(awsv1.AnnotationEC2NodeClassHash, p.class.Annotations)
}

// expectedToSuit returns, newest first, the nodes whose claims promised what the pod needs.
func (q *inquiry) expectedToSuit(ctx context.Context) []*state.StateNode {
	shape := Shape(q.pod)
	if nodes, known := q.suitedByShape[shape]; known {
		return nodes
	}
	requests := resources.RequestsForPods(q.pod)
	needs := q.volumeAlternatives(ctx, q.client, q.pod)
	nodes := lo.Filter(q.nodes, func(n *state.StateNode, _ int) bool {
		claim := n.NodeClaim
		return claim != nil && !q.stopped(ctx) && podspec.Tolerates(q.pod, claim.Spec.Taints) && resources.Fits(requests, claim.Status.Allocatable) &&
			selects(q.pod, claim.Labels) && !q.isOutdated(n) &&
			(len(needs) == 0 || slices.ContainsFunc(needs, func(need scheduling.Requirements) bool {
				return scheduling.NewLabelRequirements(claim.Labels).IsCompatible(need)
			}))
	})
	slices.SortFunc(nodes, func(a, b *state.StateNode) int {
		return cmp.Or(b.NodeClaim.CreationTimestamp.Compare(a.NodeClaim.CreationTimestamp.Time), cmp.Compare(a.NodeClaim.Name, b.NodeClaim.Name))
	})
	if q.err == nil {
		q.suitedByShape[shape] = nodes
	}
	return nodes
}

func (q *inquiry) launchedSincePod(node *state.StateNode) bool {
	return !node.NodeClaim.CreationTimestamp.Before(&q.pod.CreationTimestamp)
}

// givenUp is for nodes whose difference Karpenter can see. It no longer counts on them, and launches more of the same.
// Only the latest nodes count: one old node with an odd taint says nothing about the next.
func (q *inquiry) givenUp(ctx context.Context) (Explanation, bool) {
	var (
		unusable, starting []*state.StateNode
		latest             difference
	)
	for _, node := range q.expectedToSuit(ctx) {
		if !node.Registered() || q.stopped(ctx) {
			starting = append(starting, node)
			continue
		}
		d := q.compare(ctx, node)
		if d == nil || !q.isVisible(node, d) {
			if q.readyFor(node.Node) >= settling {
				break
			}
			starting = append(starting, node)
		} else if q.isIdle(ctx, node) {
			unusable, latest = append(unusable, node), lo.Ternary(latest == nil, d, latest)
		}
	}
	if len(unusable) == 0 || (len(unusable) == 1 && !q.launchedSincePod(unusable[0])) || outgrown(latest, unusable[0], starting) {
		return Explanation{}, false
	}
	oldest := unusable[len(unusable)-1].Node
	return q.differs(latest, unusable, false, len(unusable) < loopLength && q.since(oldest.CreationTimestamp) < latest.patience()), true
}

// isVisible reports whether Karpenter's scheduler notices a difference on a node that exists.
func (q *inquiry) isVisible(node *state.StateNode, d difference) bool {
	switch d.(type) {
	case unmetLabel:
		return !selects(q.pod, node.Labels())
	case absentResource:
		return node.Initialized()
	}
	return true
}

// outgrown reports whether Karpenter has learned from a node with too little room, and is starting a larger one.
func outgrown(d difference, node *state.StateNode, starting []*state.StateNode) bool {
	var name corev1.ResourceName
	switch d := d.(type) {
	case smallNode:
		name = d.name
	case largeDaemons:
		name = d.name
	}
	return slices.ContainsFunc(starting, func(next *state.StateNode) bool {
		return resources.Cmp(next.NodeClaim.Status.Allocatable[name], node.NodeClaim.Status.Allocatable[name]) > 0
	})
}

// differs explains a difference that some nodes share. Karpenter may be counting on the first.
func (q *inquiry) differs(d difference, nodes []*state.StateNode, countedOn, early bool) Explanation {
	node, found := nodes[0], d.diagnosis(q, nodes[0])
	pool := node.Labels()[karpv1.NodePoolLabelKey]
	statement := "node " + node.Name() + " " + found.predicate
	if early {
		return tooEarly(pool, "the new %s", statement)
	}
	e := Explanation{Cause: CauseNodeMismatch, NodePool: pool, Fixes: found.fixes, Waiting: found.waiting, UnusedNodeClaims: claimNames(nodes),
		Conflict: append([]Constraint{{Object: diagnose.Node(node.Name()), Field: found.field, Statement: statement, Gist: cmp.Or(found.gist, found.predicate)}}, found.origins...)}
	switch {
	case countedOn:
		e.Summary = sentences(statement+".", found.source, "Karpenter counts on it and launches no other.")
	case len(nodes) > 1:
		e.Cause, e.Summary = CauseLaunchLoop, sentences(fmt.Sprintf("each new node of NodePool %s %s, so Karpenter launches another: %d stand idle.", pool, found.predicate, len(nodes)), found.source)
	default:
		e.Summary = sentences(statement+".", found.source)
	}
	return e
}

func claimNames(nodes []*state.StateNode) []string {
	return lo.FilterMap(nodes, func(n *state.StateNode, _ int) (string, bool) {
		return lo.FromPtr(n.NodeClaim).Name, n.NodeClaim != nil
	})
}

// unexplainedLoop is for nodes that look right, were launched one after another while the pod waited, and stay idle.
func (q *inquiry) unexplainedLoop(ctx context.Context) (Explanation, bool) {
	message, refused := q.refusal()
	idle := lo.Filter(q.expectedToSuit(ctx), func(n *state.StateNode, _ int) bool {
		return n.Initialized() && q.launchedSincePod(n) && q.readyFor(n.Node) >= settling && q.isIdle(ctx, n) &&
			resources.Fits(resources.RequestsForPods(q.pod), n.Available())
	})
	if refused == 0 || len(idle) < loopLength || !idle[len(idle)-1].Node.CreationTimestamp.Before(&idle[0].NodeClaim.CreationTimestamp) {
		return Explanation{}, false
	}
	pool := idle[0].Labels()[karpv1.NodePoolLabelKey]
	return Explanation{Cause: CauseLaunchLoop, NodePool: pool, Waiting: WaitingUnlikely, UnusedNodeClaims: claimNames(idle),
		Summary: fmt.Sprintf("NodePool %s has launched %d nodes that look right for the pod and stand idle. kube-scheduler says: %s.", pool, len(idle), message)}, true
}

// repeated makes a loop of a fault that has outlived earlier nodes.
func repeated(e Explanation, observed Observed) Explanation {
	if len(e.UnusedNodeClaims) > 0 && e.Cause != CauseLaunchLoop && observed.EarlierLaunches+1 >= loopLength {
		e.Cause, e.Summary = CauseLaunchLoop, fmt.Sprintf("%d nodes have come and gone unused, and now %s", observed.EarlierLaunches, e.Summary)
	}
	return e
}
