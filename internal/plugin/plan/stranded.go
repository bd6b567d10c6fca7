package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// noBearingOnPods are fields that the scheduler does not read. Any other, also one that upstream adds, is taken to count.
var noBearingOnPods = []string{
	"spec.tags", "spec.userData", "spec.role", "spec.instanceProfile", "spec.metadataOptions", "spec.detailedMonitoring", "spec.securityGroupSelectorTerms",
	"spec.disruption", "spec.template.metadata.annotations", "spec.template.spec.expireAfter", "spec.template.spec.terminationGracePeriod", syncField,
}

func (e *edit) bearsOnPods() bool {
	return e.created || (e.deletes() && (e.Kind == diagnose.KindPool || e.Kind == diagnose.KindClass)) ||
		slices.ContainsFunc(e.changes, func(c specdiff.Change) bool { return !c.Under(noBearingOnPods...) })
}

// A mover is a pod that will need a node, or whose successor will.
type mover struct {
	pod, successor *corev1.Pod
	// turnedAway is set if the pod's node stays, and takes no successor once it is edited.
	turnedAway bool
}

// movers are the pending pods, those on nodes that go or may, and those that an edit in place turns away.
func (s *scenario) movers(ctx context.Context, nodes []Node) ([]mover, error) {
	bears := lo.SomeBy(lo.Values(s.edits), (*edit).bearsOnPods) || len(s.others.daemonSets) > 0
	if !bears && !slices.ContainsFunc(nodes, func(node Node) bool { return node.Action == Edit }) {
		return nil, nil
	}
	if err := s.readWorkloads(ctx); err != nil {
		return nil, err
	}
	pods := lo.Filter(s.podsByNode[""], func(pod *corev1.Pod, _ int) bool { return podutils.IsActive(pod) })
	for i, claim := range s.claims {
		if nodes[i].Action.Loses() {
			pods = append(pods, s.podsOf(claim)...)
		}
	}
	movers := s.turnedAway(ctx, nodes)
	for _, pod := range pods {
		if bears && podutils.IsReschedulable(pod) {
			movers = append(movers, mover{pod: pod, successor: s.others.successorOf(pod)})
		}
	}
	return movers, nil
}

// stranded asks the explainer about each mover, after the change and, if it gets no node, before.
// unjudged has a sentence for each workload that the explainer could not answer for.
func (s *scenario) stranded(ctx context.Context, cluster Cluster, nodes []Node, movers []mover) (stranded []StrandedPod, unjudged []string, err error) {
	if len(movers) == 0 {
		return nil, nil, nil
	}
	before, after, err := s.sides(ctx, cluster, nodes)
	if err != nil {
		return nil, nil, err
	}
	groups, byAim := lo.PartitionBy(movers, mover.key), map[string]string{}
	for i, alike := range groups {
		cluster.Progress(fmt.Sprintf("Finding nodes for pods: %d of %d workloads", i, len(groups)))
		message, err := whyStranded(ctx, before, after, byAim, alike[0])
		switch {
		case snapshot.IsReadFailure(err):
			return nil, nil, err
		case err != nil:
			unjudged = append(unjudged, fmt.Sprintf("Whether %s would be stranded is not known: %v.", text.Count(len(alike), "pod"), err))
		case message != "":
			for _, m := range alike {
				stranded = append(stranded, StrandedPod{Namespace: m.pod.Namespace, Name: m.pod.Name, Node: m.pod.Spec.NodeName, Message: message})
			}
		}
	}
	slices.SortFunc(stranded, func(a, b StrandedPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return stranded, unjudged, nil
}

// key is equal for movers that get the same answer.
func (m mover) key() string {
	key := fmt.Sprint(m.turnedAway, shape(m.pod))
	if m.successor != m.pod {
		key += shape(m.successor)
	}
	return key
}

// shape is equal for pods that get the same answer. With no pods' anti-affinity in play, as here, a pod's labels and
// namespace count only through its own constraints and volumes, so many workloads share one.
func shape(pod *corev1.Pod) string {
	affinity := lo.FromPtr(pod.Spec.Affinity)
	if affinity.PodAffinity != nil || affinity.PodAntiAffinity != nil || len(pod.Spec.TopologySpreadConstraints) > 0 || podspec.HasClaims(pod) {
		return podcause.Shape(pod)
	}
	return podcause.Shape(&corev1.Pod{Spec: pod.Spec})
}

// whyStranded returns "" if the pod is not. An explanation is dear, and most stranded pods are so by where they aim,
// whatever their size. So that is asked first, and byAim keeps the answers.
func whyStranded(ctx context.Context, before, after side, byAim map[string]string, m mover) (string, error) {
	pod := m.successor
	aim := &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations,
		Affinity: &corev1.Affinity{NodeAffinity: lo.FromPtr(pod.Spec.Affinity).NodeAffinity}}}
	key := podcause.Shape(aim)
	if !lo.HasKey(byAim, key) {
		aim.ObjectMeta = pod.ObjectMeta
		why, err := after.whyStuck(ctx, aim)
		if err != nil {
			return "", err
		}
		byAim[key] = why
	}
	later := byAim[key]
	if later == "" {
		var err error
		if later, err = after.whyStuck(ctx, pending(pod)); later == "" || err != nil {
			return "", err
		}
	}
	// Today its own node would take it back, even if no pool could make another.
	if m.turnedAway {
		return "It keeps running, but its node would not take its successor. " + later, nil
	}
	if today, err := before.whyStuck(ctx, pending(m.pod)); today != "" || err != nil {
		return "", err
	}
	return later, nil
}

func pending(pod *corev1.Pod) *corev1.Pod {
	unbound := *pod
	unbound.Spec.NodeName, unbound.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
	return &unbound
}

// A side is the cluster before or after the change, as two explainers see it.
type side struct {
	// quick has only the instance types that are in use. Most pods fit one, and need no look at a thousand more.
	quick, whole *podcause.Explainer
}

// whyStuck returns "" if a pool can make a node for the pod.
func (s side) whyStuck(ctx context.Context, pod *corev1.Pod) (string, error) {
	explanation, err := s.quick.Explain(ctx, pod, podcause.Observed{})
	if err == nil && explanation.Stuck() && !explanation.Unexamined {
		explanation, err = s.whole.Explain(ctx, pod, podcause.Observed{})
	}
	switch {
	case err != nil || !explanation.Stuck():
		return "", err
	case explanation.Unexamined:
		return "", fmt.Errorf("pod %s/%s: %s", pod.Namespace, pod.Name, strings.TrimSuffix(explanation.Summary, "."))
	}
	return explanation.Message(), nil
}
