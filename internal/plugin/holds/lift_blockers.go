package holds

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

const (
	podsMove = "Pods are then restarted whenever that saves money."
	// usualBudget is Karpenter's default.
	usualBudget = "10%"
)

// blockers has a lift for each annotation, budget and policy that holds a node for good. Any one of them is enough to
// keep it, so they need no screening, and every fix has them all.
func (s *Search) blockers(ctx context.Context, n *node) (lifts []lift) {
	reasons := nodecause.Blockers(n.Subject, s.pdbs, nodecause.Usage{Nodes: len(n.pool.nodes)})
	if n.State() == nodecause.Deleting {
		reasons = lo.Filter(nodecause.Drain(n.Subject, s.pdbs, nil), func(r nodecause.Reason, _ int) bool {
			return r.Cause == nodecause.DoNotDisrupt || r.Cause == nodecause.PodDisruptionBudget
		})
	}
	for _, reason := range lo.Reject(reasons, func(r nodecause.Reason, _ int) bool { return r.Passes() }) {
		l := s.unblock(ctx, n, reason)
		l.cause, l.harm = reason, outage
		lifts = append(lifts, l)
	}
	return lifts
}

// unblock returns a lift with no advice for what only a person can judge.
func (s *Search) unblock(ctx context.Context, n *node, reason nodecause.Reason) lift {
	switch {
	case reason.Cause == nodecause.DoNotDisrupt:
		return n.unannotate(reason.Object)
	case reason.Cause == nodecause.PodDisruptionBudget && reason.Field != "spec.selector":
		return s.relaxPDB(ctx, n, reason.Object)
	case reason.Cause == nodecause.BudgetClosed && !reason.Fault:
		return n.pool.openBudgets(n.DisruptionReason(), 0, usualBudget)
	case reason.Cause == nodecause.Policy:
		return n.pool.anySaving()
	case reason.Cause == nodecause.ConsolidateAfter:
		return lift{advice: fmt.Sprintf("Set consolidateAfter to 10m in NodePool %s.", n.Pool.Name), cost: lo.Ternary(n.Empty(), "", podsMove), apply: func(d *draft) {
			edit(d, n.Pool).Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("10m")
		}}
	}
	return lift{}
}

func (n *node) unannotate(object diagnose.Object) lift {
	const key = karpv1.DoNotDisruptAnnotationKey
	if object.Kind == diagnose.KindNode {
		l := lift{advice: fmt.Sprintf("Remove %s from %s.", key, object), apply: func(d *draft) { delete(edit(d, n.Node).Annotations, key) }}
		if n.Pool.Spec.Template.Annotations[key] == "true" {
			l.cost = fmt.Sprintf("New nodes still get it from the template of NodePool %s.", n.Pool.Name)
		}
		return l
	}
	pod, _ := lo.Find(n.Pods, func(pod *corev1.Pod) bool { return diagnose.Pod(pod) == object })
	// A Job ends by itself, and would lose its work.
	if w := workloadOf(pod); w.Kind != "Job" {
		return lift{advice: fmt.Sprintf("Remove %s from %s.", key, w), cost: "Its pods may then be evicted in the middle of their work.", apply: func(d *draft) {
			d.editWorkload(pod, func(pod *corev1.Pod) { delete(pod.Annotations, key) })
		}}
	}
	return lift{}
}

// relaxPDB mends a budget that could never allow an eviction, or that protects a pod which is down already. One that
// waits for other pods to be Ready is doing its job.
func (s *Search) relaxPDB(ctx context.Context, n *node, object diagnose.Object) lift {
	all, _ := snapshot.All[policyv1.PodDisruptionBudget](ctx, s.picture.Snapshot) // They have been read.
	budget, _ := lo.Find(all, func(b *policyv1.PodDisruptionBudget) bool {
		return b.Namespace == object.Namespace && b.Name == object.Name
	})
	blocker := budgets.Blocker{Kind: object.Kind, Namespace: object.Namespace, Name: object.Name}
	covered := lo.Filter(n.Pods, func(pod *corev1.Pod, _ int) bool {
		return slices.Contains(budgets.Blockers(&corev1.Node{}, []*corev1.Pod{pod}, s.pdbs, s.now), blocker)
	})
	switch status := budget.Status; {
	case lo.EveryBy(covered, isUnready):
		return lift{advice: fmt.Sprintf("Let %s evict pods that are not Ready, with unhealthyPodEvictionPolicy: AlwaysAllow.", object), apply: func(d *draft) {
			edit(d, budget).Spec.UnhealthyPodEvictionPolicy = new(policyv1.AlwaysAllow)
		}}
	case status.CurrentHealthy < status.ExpectedPods:
		return lift{}
	}
	l := lift{advice: fmt.Sprintf("Let %s allow one eviction, with maxUnavailable: 1.", object), cost: "The workload then runs one pod short while that pod moves.", apply: func(d *draft) {
		spec := &edit(d, budget).Spec
		spec.MinAvailable, spec.MaxUnavailable = nil, new(intstr.FromInt32(1))
	}}
	if budget.Status.ExpectedPods == 1 {
		l.cost = "Its only pod is then down while it moves, unless you add a replica first."
	}
	return l
}

func isUnready(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse
	})
}

var disruptionReasons = []karpv1.DisruptionReason{karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonDrifted}

// openBudgets raises the budgets that now allow at most some number of nodes, for one reason. They still hold for the others.
func (p *pool) openBudgets(why karpv1.DisruptionReason, most int, nodes string) lift {
	return lift{advice: fmt.Sprintf("Let NodePool %s disrupt %s of its nodes at a time for the reason %s.", p.Name, nodes, why), apply: func(d *draft) {
		disruption := &edit(d, p.NodePool).Spec.Disruption
		disruption.Budgets = lo.FlatMap(disruption.Budgets, func(budget karpv1.Budget, _ int) []karpv1.Budget {
			if allowed := budgets.Allowed(budgets.Alone(budget), len(p.nodes), why, p.nodes[0].Now); allowed.Budget < 0 || allowed.Nodes > most {
				return []karpv1.Budget{budget}
			}
			opened := budget
			opened.Nodes, opened.Reasons = nodes, []karpv1.DisruptionReason{why}
			if budget.Reasons = lo.Without(lo.CoalesceSliceOrEmpty(budget.Reasons, disruptionReasons), why); len(budget.Reasons) == 0 {
				return []karpv1.Budget{opened}
			}
			return []karpv1.Budget{budget, opened}
		})
	}}
}

func (p *pool) anySaving() lift {
	const policy = karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized
	message := fmt.Sprintf("NodePool %s is %s, and passes over a move that saves too little for the pods that it restarts.", p.Name, p.Spec.Disruption.ConsolidationPolicy)
	l := p.lift(nodecause.Policy, poolSetting, "spec.disruption.consolidationPolicy", message, func(pool *karpv1.NodePool) { pool.Spec.Disruption.ConsolidationPolicy = policy })
	l.advice, l.cost = fmt.Sprintf("Set consolidationPolicy to %s in NodePool %s.", policy, p.Name), podsMove
	return l
}

// roomToReplace is for a static pool, whose replacements need room under its limit.
func (p *pool) roomToReplace() []lift {
	limit, limited := p.Spec.Limits[resources.Node]
	if !limited || limit.Value() > *p.Spec.Replicas {
		return nil
	}
	needed := corev1.ResourceList{}
	for range *p.Spec.Replicas + 1 {
		needed = resources.MergeInto(needed, oneNode)
	}
	lifts := p.raisedTo(needed)
	lifts[0].cause.Cause, lifts[0].cost = nodecause.StaticPool, "The pool then runs one more node while it replaces one."
	return lifts
}
