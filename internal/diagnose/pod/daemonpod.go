package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// daemonPod explains a DaemonSet's pod. It is tied to one node, so Karpenter launches nothing for it.
func (q *inquiry) daemonPod(ctx context.Context) (Explanation, bool) {
	if !podutils.IsOwnedByDaemonSet(q.pod) {
		return Explanation{}, false
	}
	return q.tiedToItsNode(ctx), true
}

func (q *inquiry) tiedToItsNode(ctx context.Context) Explanation {
	name := lo.FirstOrEmpty(lo.FirstOrEmpty(lo.FirstOrEmpty(podspec.RequiredTerms(q.pod)).MatchFields).Values)
	node, exists := lo.Find(q.nodes, func(n *state.StateNode) bool { return n.Node != nil && n.Node.Name == name })
	if !exists {
		return Explanation{Cause: CauseNone, Summary: "The pod belongs to a DaemonSet, and its node is going away."}
	}
	pool, owner := node.Labels()[karpv1.NodePoolLabelKey], q.ownerOf(node)
	if owner == fargate {
		return q.daemonOnFargate()
	}
	if q.since(q.pod.CreationTimestamp, node.Node.CreationTimestamp) < settling {
		return tooEarly(pool, "the pod belongs to a DaemonSet, and has only just been made for node %s", name)
	}
	obstacle, remedies := q.onOwnNode(ctx, node)
	if obstacle == "" {
		message, refused := q.refusal()
		if refused < bindingPatience {
			return tooEarly(pool, "the pod belongs to a DaemonSet, and node %s has room for it", name)
		}
		obstacle = "does not suit it (" + message + ")"
	}
	statement := fmt.Sprintf("the pod is tied to node %s, which %s", name, obstacle)
	e := Explanation{Cause: CauseDaemonSet, NodePool: pool, Provider: owner.provider, Waiting: WaitingHelpsIfFreed, Summary: statement + ". Karpenter launches nothing for a DaemonSet's pod.",
		Conflict: []Constraint{newConstraint(diagnose.Node(name), "status.allocatable", statement)}}
	return e.offering(lo.Map(remedies, func(r remedy, _ int) Candidate {
		c := r.candidate()
		c.Patches = r.others
		return c
	})...)
}

// daemonOnFargate names no node: each Fargate pod has its own, and the answer is the same for all.
func (q *inquiry) daemonOnFargate() Explanation {
	const statement = "the pod is tied to a Fargate node, and Fargate runs no DaemonSets"
	exclusion := corev1.NodeSelectorRequirement{Key: apis.ComputeTypeLabel, Operator: corev1.NodeSelectorOpNotIn, Values: []string{apis.ComputeFargate}}
	object := lo.FromPtrOr(workloadOf(q.pod), diagnose.Pod(q.pod))
	fix := diagnose.Fix{Text: q.inWorkload(fmt.Sprintf("Exclude %s=%s, with NotIn in each term of its node affinity.", exclusion.Key, apis.ComputeFargate)),
		Unrehearsed: notRehearsed("Fargate's nodes are not simulated")}
	if set, found := lo.Find(q.daemonSets, func(set *appsv1.DaemonSet) bool { return metav1.IsControlledBy(q.pod, set) }); found {
		fix.Patches = []diagnose.Patch{q.patch(object, set, edited(set, func(set *appsv1.DaemonSet) { requireOfNodes(&set.Spec.Template.Spec, exclusion) }))}
	}
	return Explanation{Cause: CauseDaemonSet, Provider: ProviderFargate, Waiting: WaitingWillNotHelp, Summary: statement + ".",
		Conflict: []Constraint{newConstraint(object, "spec.template."+termsField, statement)}, Fixes: []diagnose.Fix{fix}}
}

// requireOfNodes adds an expression to every term, since terms are ORed.
func requireOfNodes(spec *corev1.PodSpec, expression corev1.NodeSelectorRequirement) {
	spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
	affinity := cmp.Or(spec.Affinity.NodeAffinity, &corev1.NodeAffinity{})
	selector := cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{}}})
	for i := range selector.NodeSelectorTerms {
		term := &selector.NodeSelectorTerms[i]
		term.MatchExpressions = append(term.MatchExpressions, expression)
	}
	spec.Affinity.NodeAffinity, affinity.RequiredDuringSchedulingIgnoredDuringExecution = affinity, selector
}

// onOwnNode returns what keeps a DaemonSet's pod off its node, or "".
func (q *inquiry) onOwnNode(ctx context.Context, node *state.StateNode) (obstacle string, remedies []remedy) {
	others, requests := q.podsOn(ctx, node), resources.RequestsForPods(q.pod)
	for _, port := range scheduling.GetHostPorts(q.pod) {
		if holder, held := lo.Find(others, func(other *corev1.Pod) bool { return slices.ContainsFunc(scheduling.GetHostPorts(other), port.Matches) }); held {
			return fmt.Sprintf("has given host port %d to pod %s/%s", port.Port, holder.Namespace, holder.Name), []remedy{{text: q.inWorkload("Change the hostPort.")}}
		}
	}
	daemons := resources.RequestsForPods(lo.Filter(others, func(other *corev1.Pod, _ int) bool { return podutils.IsOwnedByDaemonSet(other) })...)
	for _, name := range sortedKeys(requests) {
		allocatable := node.Node.Status.Allocatable[name]
		free := minus(allocatable, node.PodRequests()[name])
		if free.Cmp(requests[name]) >= 0 {
			continue
		}
		obstacle = fmt.Sprintf("is full: it has %s %s free, and the pod needs %s", amount(name, free), name, amount(name, requests[name]))
		if resources.Cmp(minus(allocatable, daemons[name]), requests[name]) < 0 {
			return obstacle, []remedy{{text: q.inWorkload("Lower the request, or keep the pods off nodes this small: DaemonSets alone fill it.")}}
		}
		replace := remedy{text: "Replace the node: " + lo.Ternary(node.Managed(), "Karpenter counts the DaemonSet when it sizes the next.", "drain it, and let the DaemonSet's pod start first.")}
		outranked := slices.ContainsFunc(others, func(other *corev1.Pod) bool {
			return !podutils.IsOwnedByDaemonSet(other) && lo.FromPtr(other.Spec.Priority) < systemCritical
		})
		if !outranked || lo.FromPtr(q.pod.Spec.Priority) >= systemCritical {
			return obstacle, []remedy{replace}
		}
		return obstacle, []remedy{q.preempting(), replace}
	}
	return "", nil
}

func (q *inquiry) preempting() remedy {
	r := remedy{text: q.inWorkload("Set a higher priorityClassName, such as system-node-critical. That evicts a pod, which must then get another node.")}
	if set, found := lo.Find(q.daemonSets, func(set *appsv1.DaemonSet) bool { return metav1.IsControlledBy(q.pod, set) }); found {
		r.others = []diagnose.Patch{q.patch(*workloadOf(q.pod), set, edited(set, func(set *appsv1.DaemonSet) {
			set.Spec.Template.Spec.PriorityClassName, set.Spec.Template.Spec.Priority = "system-node-critical", nil
		}))}
	}
	return r
}

// systemCritical is the priority of the built-in classes.
const systemCritical = 2_000_000_000
