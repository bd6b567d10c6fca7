package node

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

const doNotDisruptField = "metadata.annotations[" + karpv1.DoNotDisruptAnnotationKey + "]"

// Usage is how many of a pool's nodes its budgets count, and how many of those are being disrupted or are not Ready.
type Usage struct{ Nodes, Disrupting int }

// Empty tells whether the node has no pod that would need another place.
func (s Subject) Empty() bool { return !slices.ContainsFunc(s.Pods, podutils.IsReschedulable) }

// Blockers lists all that keeps a Running node from consolidation, or a Drifted one from replacement, short of where
// its pods would go. Karpenter stops at the first. Those that end by themselves come last.
func Blockers(s Subject, pdbs pdb.Limits, usage Usage) []Reason {
	return s.blockers(s.State() == Drifted, pdbs, usage)
}

// ConsolidationBlockers is for a Drifted node, which Karpenter may consolidate even while it may not replace it.
func ConsolidationBlockers(s Subject, pdbs pdb.Limits, usage Usage) []Reason {
	return s.blockers(false, pdbs, usage)
}

func (s Subject) blockers(drifted bool, pdbs pdb.Limits, usage Usage) []Reason {
	if s.Pool == nil {
		return []Reason{{Cause: NotManaged, Source: OfClaim(s.Claim, "metadata.labels["+karpv1.NodePoolLabelKey+"]"),
			Message: "The claim belongs to no NodePool, so Karpenter never consolidates or replaces it.", Fix: "Delete the NodeClaim when it is no longer needed."}}
	}
	var reasons []Reason
	if apis.Holds(s.Claim, upstream.ConditionRebooting) {
		reasons = append(reasons, Reason{Cause: Rebooting, Source: OfClaim(s.Claim, "status.conditions"), Message: "Karpenter is rebooting the node."})
	}
	if !drifted {
		reasons = append(reasons, s.settings()...)
	}
	for _, blocker := range budgets.Blockers(lo.CoalesceOrEmpty(s.Node, &corev1.Node{}), s.Pods, pdbs, s.Now) {
		// With a grace period of its own, a drifted node is deleted first, and its pods hold up only the drain.
		if _, overridden := blocker.OverriddenAfter(s.Claim); !drifted || !overridden {
			reasons = append(reasons, s.protection(blocker, pdbs))
		}
	}
	// Budgets that overlap have one reason between them.
	reasons = append(lo.Uniq(reasons), s.budget(s.disruptionReason(drifted), usage)...)
	lasting, passing := lo.FilterReject(reasons, func(r Reason, _ int) bool { return !r.Passes() })
	return append(lasting, passing...)
}

// DisruptionReason is the one for which Karpenter would remove the node, by which a budget applies or not.
func (s Subject) DisruptionReason() karpv1.DisruptionReason {
	return s.disruptionReason(s.State() == Drifted)
}

func (s Subject) disruptionReason(drifted bool) karpv1.DisruptionReason {
	switch {
	case drifted:
		return karpv1.DisruptionReasonDrifted
	case s.Empty():
		return karpv1.DisruptionReasonEmpty
	}
	return karpv1.DisruptionReasonUnderutilized
}

// Passes tells whether the reason ends with no change by anyone.
func (r Reason) Passes() bool {
	return !r.Until.IsZero() || slices.Contains([]Cause{BudgetInUse, Rebooting, DestinationStarting, OtherPodsWaiting, RolloutWaiting}, r.Cause)
}

// settings are the pool's reasons against consolidation.
func (s Subject) settings() []Reason {
	const moves = "Pods are restarted whenever that saves money."
	if s.Pool.Spec.Replicas != nil {
		return []Reason{{Cause: StaticPool, Source: OfPool(s.Pool, "spec.replicas"), Fix: "Lower spec.replicas.", Cost: "The pool has less capacity in reserve.",
			Message: fmt.Sprintf("NodePool %s keeps %s, and is never consolidated.", s.Pool.Name, text.Count(int(*s.Pool.Spec.Replicas), "node"))}}
	}
	var reasons []Reason
	disruption, after := s.Pool.Spec.Disruption, OfPool(s.Pool, "spec.disruption.consolidateAfter")
	if disruption.ConsolidationPolicy == karpv1.ConsolidationPolicyWhenEmpty && !s.Empty() {
		reasons = append(reasons, Reason{Cause: Policy, Source: OfPool(s.Pool, "spec.disruption.consolidationPolicy"),
			Message: fmt.Sprintf("NodePool %s consolidates only WhenEmpty, and the node runs %s.", s.Pool.Name, PodNames(lo.Filter(s.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) }))),
			Fix:     "Set the policy to WhenEmptyOrUnderutilized or Balanced.", Cost: moves})
	}
	wait := disruption.ConsolidateAfter.Duration
	if wait == nil {
		return append(reasons, Reason{Cause: ConsolidateAfter, Source: after, Fix: "Set it to a duration, such as 10m.", Cost: moves,
			Message: fmt.Sprintf("NodePool %s has consolidateAfter: Never.", s.Pool.Name)})
	}
	quiet := lo.CoalesceOrEmpty(s.Claim.Status.LastPodEventTime, Condition(s.Claim, karpv1.ConditionTypeInitialized).LastTransitionTime).Time
	if end := quiet.Add(*wait); *wait > 0 && end.After(s.Now) {
		reasons = append(reasons, Reason{Cause: ConsolidateAfter, Source: after, Until: end, Fix: "Wait, or shorten it.", Cost: "Nodes come and go more often.",
			Message: fmt.Sprintf("NodePool %s has consolidateAfter: %s, which ends in %s. It starts again whenever a pod comes or goes.", s.Pool.Name, wait, s.until(end))})
	}
	return reasons
}

// protection words a do-not-disrupt annotation or a PodDisruptionBudget.
func (s Subject) protection(b budgets.Blocker, pdbs pdb.Limits) Reason {
	source := diagnose.Source{Kind: b.Kind, Namespace: b.Namespace, Name: b.Name, Field: doNotDisruptField}
	if b.Kind != budgets.KindPDB {
		return s.annotated(source)
	}
	covered := lo.Filter(s.Pods, func(pod *corev1.Pod, _ int) bool {
		return pod.Namespace == b.Namespace && slices.Contains(budgets.Blockers(&corev1.Node{}, []*corev1.Pod{pod}, pdbs, s.Now), b)
	})
	if b.Overlapping {
		names := lo.FilterMap(budgets.Blockers(&corev1.Node{}, covered, pdbs, s.Now), func(other budgets.Blocker, _ int) (string, bool) { return other.Name, other.Overlapping })
		slices.Sort(names)
		source.Name, source.Field = lo.FirstOr(names, b.Name), "spec.selector"
		return Reason{Cause: PodDisruptionBudget, Source: source, Fault: true, Fix: "Narrow or delete a budget, so that only one selects each pod.",
			Message: fmt.Sprintf("PodDisruptionBudgets %s overlap on %s. Kubernetes never evicts a pod that has more than one, whatever they allow.",
				text.Series(lo.Map(names, func(name string, _ int) string { return b.Namespace + "/" + name }), 4, "and"), PodNames(covered))}
	}
	source.Field = "status.disruptionsAllowed"
	return Reason{Cause: PodDisruptionBudget, Source: source, Message: fmt.Sprintf("%s allows no eviction of %s.", source.Object, PodNames(covered)),
		Fix: "Have the budget allow one: add a replica, mend one that is not Ready, or relax minAvailable or maxUnavailable.", Cost: "The workload runs one pod short while that pod moves."}
}

func (s Subject) annotated(source diagnose.Source) Reason {
	reason := Reason{Cause: DoNotDisrupt, Source: source, Message: source.String() + " has " + karpv1.DoNotDisruptAnnotationKey + ".",
		Fix: "Remove the annotation from the node.", Cost: "Its pods are evicted."}
	pod, isPod := lo.Find(s.Pods, func(pod *corev1.Pod) bool { return OfPod(pod, doNotDisruptField) == source })
	if !isPod {
		if s.Pool != nil && s.Pool.Spec.Template.Annotations[karpv1.DoNotDisruptAnnotationKey] == "true" {
			reason.Fix = "Remove the annotation from the node. New nodes get it from the template of NodePool " + s.Pool.Name + "."
		}
		return reason
	}
	reason.Fix, reason.Cost = "Let the pod finish, or remove the annotation from it and from its workload's template.", "The pod is evicted in the middle of its work."
	if period, err := time.ParseDuration(pod.Annotations[karpv1.DoNotDisruptAnnotationKey]); err == nil && pod.Status.StartTime != nil {
		reason.Until = pod.Status.StartTime.Add(period)
		reason.Message += " It ends in " + s.until(reason.Until) + "."
	}
	return reason
}

// budget names each of the pool's budgets that allows nothing now, or else the one that other nodes have used up.
func (s Subject) budget(why karpv1.DisruptionReason, usage Usage) []Reason {
	const cost = "More pods may be moving at once, or at a worse time."
	allowance := budgets.Allowed(s.Pool, usage.Nodes, why, s.Now)
	if allowance.Budget < 0 || allowance.Nodes > usage.Disrupting {
		return nil
	}
	source := func(i int) diagnose.Source { return OfPool(s.Pool, fmt.Sprintf("spec.disruption.budgets[%d]", i)) }
	if !allowance.Closed() {
		return []Reason{{Cause: BudgetInUse, Source: source(allowance.Budget), Fix: "Wait, see to those nodes, or raise the budget.", Cost: cost,
			Message: fmt.Sprintf("%s of NodePool %s allows %s at a time, and is used up by %s being deleted or not Ready.",
				source(allowance.Budget).Field, s.Pool.Name, text.Count(allowance.Nodes, "node"), text.Count(usage.Disrupting, "node"))}}
	}
	opens := "The pool does not open by itself."
	if !allowance.Opens.IsZero() {
		opens = "The pool opens in " + s.until(allowance.Opens) + "."
	}
	return lo.FilterMap(s.Pool.Spec.Disruption.Budgets, func(budget karpv1.Budget, i int) (Reason, bool) {
		own := budgets.Allowed(budgets.Alone(budget), usage.Nodes, why, s.Now)
		if own.Invalid {
			return Reason{Cause: BudgetClosed, Source: source(i), Fault: true, Fix: "Mend its schedule or its nodes.",
				Message: fmt.Sprintf("%s of NodePool %s cannot be read, so Karpenter disrupts nothing there.", source(i).Field, s.Pool.Name)}, true
		}
		return Reason{Cause: BudgetClosed, Source: source(i), Until: allowance.Opens, Cost: cost, Fix: fmt.Sprintf("Raise its nodes above 0, or leave %s out of its reasons.", why),
			Message: fmt.Sprintf("%s of NodePool %s allows no disruption for the reason %s. %s", source(i).Field, s.Pool.Name, why, opens)}, own.Closed()
	})
}

// PodNames is "pod shop/web-1", or "pods" and a short list.
func PodNames(pods []*corev1.Pod) string {
	names := lo.Map(pods, func(pod *corev1.Pod, _ int) string { return pod.Namespace + "/" + pod.Name })
	return lo.Ternary(len(pods) == 1, "pod ", "pods ") + Some(slices.Sorted(slices.Values(names)))
}
