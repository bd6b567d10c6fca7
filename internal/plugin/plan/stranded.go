package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
)

// noBearingOnPods are fields that the scheduler does not read. Any other, also one that upstream adds, is taken to count.
var noBearingOnPods = []string{
	"spec.tags", "spec.userData", "spec.role", "spec.instanceProfile", "spec.metadataOptions", "spec.detailedMonitoring", "spec.securityGroupSelectorTerms",
	"spec.disruption", "spec.template.metadata.annotations", "spec.template.spec.expireAfter", "spec.template.spec.terminationGracePeriod", syncField,
}

func (e *edit) bearsOnPods() bool {
	return e.created || (e.deletes() && (e.Kind == KindPool || e.Kind == KindClass)) ||
		slices.ContainsFunc(e.changes, func(c specdiff.Change) bool { return !c.Under(noBearingOnPods...) })
}

// stranded asks the explainer about each pod that will need a node, after the change and, if it gets none, before.
func (s *scenario) stranded(ctx context.Context, cluster Cluster, nodes []Node) ([]StrandedPod, error) {
	if !lo.SomeBy(lo.Values(s.edits), (*edit).bearsOnPods) {
		return nil, nil
	}
	if err := s.readWorkloads(ctx); err != nil {
		return nil, err
	}
	groups := lo.PartitionBy(s.podsInNeed(nodes), shape)
	if len(groups) == 0 {
		return nil, nil
	}
	before, after, err := s.sides(ctx, cluster, nodes)
	if err != nil {
		return nil, err
	}
	var stranded []StrandedPod
	byAim := map[string]string{}
	for i, pods := range groups {
		cluster.Progress(fmt.Sprintf("Finding nodes for pods: %d of %d workloads", i, len(groups)))
		message, err := whyStranded(ctx, before, after, byAim, pods[0])
		if err != nil {
			return nil, err
		}
		for _, pod := range lo.Ternary(message == "", nil, pods) {
			stranded = append(stranded, StrandedPod{Namespace: pod.Namespace, Name: pod.Name, Node: pod.Spec.NodeName, Message: message})
		}
	}
	slices.SortFunc(stranded, func(a, b StrandedPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return stranded, nil
}

// podsInNeed are the pending pods, and those that would have to move off nodes that go, or may.
func (s *scenario) podsInNeed(nodes []Node) []*corev1.Pod {
	pods := lo.Filter(s.podsByNode[""], func(pod *corev1.Pod, _ int) bool { return podutils.IsActive(pod) && podutils.IsReschedulable(pod) })
	for i, claim := range s.claims {
		if nodes[i].Action.Loses() {
			pods = append(pods, lo.Filter(s.podsOf(claim), func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })...)
		}
	}
	return pods
}

// shape is equal for pods that get the same answer. With no pods' anti-affinity in play, as here, a pod's labels and
// namespace count only through its own constraints and volumes, so many workloads share one.
func shape(pod *corev1.Pod) string {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	if affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil || len(pod.Spec.TopologySpreadConstraints) > 0 ||
		slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil }) {
		return podcause.Shape(pod)
	}
	return podcause.Shape(&corev1.Pod{Spec: pod.Spec})
}

// whyStranded returns "" if the pod is not. An explanation is dear, and most stranded pods are so by where they aim,
// whatever their size. So that is asked first, and byAim keeps the answers.
func whyStranded(ctx context.Context, before, after side, byAim map[string]string, pod *corev1.Pod) (_ string, err error) {
	pending := *pod
	pending.Spec.NodeName, pending.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	aim := &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations,
		Affinity: &corev1.Affinity{NodeAffinity: lo.FromPtr(pod.Spec.Affinity).NodeAffinity}}}
	key := podcause.Shape(aim)
	if !lo.HasKey(byAim, key) {
		aim.ObjectMeta = pod.ObjectMeta
		if byAim[key], err = after.whyStuck(ctx, aim); err != nil {
			return "", err
		}
	}
	later := byAim[key]
	if later == "" {
		if later, err = after.whyStuck(ctx, &pending); later == "" || err != nil {
			return "", err
		}
	}
	today, err := before.whyStuck(ctx, &pending)
	return lo.Ternary(today == "", later, ""), err
}

// A side is the cluster before or after the change, as two explainers see it.
type side struct {
	// quick has only the instance types that are in use. Most pods fit one, and need no look at a thousand more.
	quick, whole *podcause.Explainer
}

// whyStuck returns "" if a pool can make a node for the pod.
func (s side) whyStuck(ctx context.Context, pod *corev1.Pod) (string, error) {
	explanation, err := s.quick.Explain(ctx, pod, podcause.Verdict{})
	if err == nil && explanation.Stuck() {
		explanation, err = s.whole.Explain(ctx, pod, podcause.Verdict{})
	}
	return lo.Ternary(explanation.Stuck(), explanation.Message(), ""), err
}
