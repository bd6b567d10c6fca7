package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan/specdiff"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// StrandedPod is a pod that has no place after the change, and would have one without it.
type StrandedPod struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Node is where it runs today or, for a DaemonSet's pod, where it should.
	Node string `json:"node,omitempty"`
	// Workload is the pod itself if it has no controller.
	Workload diagnose.Object    `json:"workload"`
	State    rehearsal.PodState `json:"state"`
	// CausedBy is the object whose edit strands it, or the drill.
	CausedBy diagnose.Object `json:"causedBy"`
	Message  string          `json:"message"`

	// conflict has the fields that the explainer names.
	conflict []diagnose.Source
}

// stranded takes from the rehearsal who is stranded, and adds why.
func (c *comparison) stranded(ctx context.Context) ([]StrandedPod, error) {
	charged := c.chargedPods()
	if len(charged) == 0 {
		return nil, nil
	}
	// Each workload's first pod is explained before any one's second, in case the time runs out.
	seen, rank := map[diagnose.Object]int{}, map[*corev1.Pod]int{}
	for _, s := range charged {
		rank[s.Pod] = seen[c.workloadOf(s.Pod)]
		seen[c.workloadOf(s.Pod)]++
	}
	slices.SortStableFunc(charged, func(a, b rehearsal.Stranded) int { return rank[a.Pod] - rank[b.Pod] })
	words, verdicts := c.newWording(), lo.KeyBy(c.verdicts, func(node Node) string { return node.Name })
	delete(verdicts, "")
	pods := make([]StrandedPod, len(charged))
	for i, s := range charged {
		c.cluster.Progress(fmt.Sprintf("Explaining stranded pods: %d of %d", i, len(charged)))
		today, turnedAway := c.turnedAway[s.Pod.UID]
		if !turnedAway {
			today = s.Pod
		}
		home := verdicts[cmp.Or(s.Node, today.Spec.NodeName)]
		why, err := words.why(ctx, s, home.NodePool)
		if err != nil {
			return nil, err
		}
		pods[i] = StrandedPod{Namespace: today.Namespace, Name: today.Name, Node: cmp.Or(s.Node, today.Spec.NodeName), Workload: c.workloadOf(today),
			State: s.State, Message: why.message, conflict: why.conflict}
		if turnedAway {
			pods[i].State, pods[i].Message = rehearsal.Running, "It keeps running, but its node would not take its successor. "+why.message
		}
		pods[i].CausedBy = c.blameStranding(pods[i], home, why)
	}
	slices.SortStableFunc(pods, func(a, b StrandedPod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return pods, nil
}

func (c *comparison) workloadOf(pod *corev1.Pod) diagnose.Object {
	if workload, isNew := c.input.madeBy[pod.UID]; isNew {
		return workload
	}
	return workloadOf(pod, 0)
}

// chargedPods leaves out the pods that are stranded without the change too. Where such a pod gets a place or is rolled
// over, it stands for another of its workload.
func (c *comparison) chargedPods() []rehearsal.Stranded {
	type identity struct {
		workload  diagnose.Object
		pod, node string
	}
	identify := func(s rehearsal.Stranded) identity {
		// The name of a DaemonSet's pod is of the rehearsal's making.
		if s.Node != "" {
			return identity{workload: c.workloadOf(s.Pod), node: s.Node}
		}
		return identity{workload: c.workloadOf(s.Pod), pod: s.Pod.Name + string(s.Pod.UID)}
	}
	anyway, still := lo.KeyBy(c.without.Stranded, identify), lo.KeyBy(c.with.Stranded, identify)
	spare := map[diagnose.Object]int{}
	for id, s := range anyway {
		if !lo.HasKey(still, id) || c.rolled[s.Pod.UID] {
			spare[id.workload]++
		}
	}
	return lo.Filter(c.with.Stranded, func(s rehearsal.Stranded, _ int) bool {
		id := identify(s)
		// A pod that waits anyway is charged if it keeps the change from being carried out.
		if s.Behind != nil || lo.HasKey(anyway, id) {
			return s.Behind != nil
		}
		spare[id.workload]--
		return spare[id.workload] < 0
	})
}

// blameStranding picks the edit. home is the verdict on the pod's node, if it has one of Karpenter's.
func (c *comparison) blameStranding(pod StrandedPod, home Node, why wordedCause) diagnose.Object {
	if node, found := lo.Find(c.Nodes, func(n *corev1.Node) bool { return c.change.LostZone != "" && n.Name == pod.Node }); why.lostZone ||
		(found && node.Labels[corev1.LabelTopologyZone] == c.change.LostZone) {
		return c.drills()[0]
	}
	// First comes an edit of a field that is in the conflict.
	var suspects []diagnose.Object
	for _, source := range why.conflict {
		if list, _, _ := strings.Cut(source.Field, "["); c.edits[source.Object].touches(list) {
			suspects = append(suspects, source.Object)
		}
	}
	suspects = append(suspects, pod.Workload)
	for _, reason := range home.Reasons {
		if !reason.Already {
			suspects = append(suspects, reason.Object)
		}
	}
	if c.scale == 0 {
		near := slices.Concat(c.poolAndClass(why.pool), c.poolAndClass(home.NodePool), c.changed)
		suspects = append(suspects, lo.Filter(near, func(o diagnose.Object, _ int) bool { return c.edits[o] == nil || c.edits[o].bearsOnPods() })...)
	}
	drills := c.drills()
	slices.Reverse(drills)
	return c.firstChanged(suspects, slices.Concat(drills, c.changed, []diagnose.Object{pod.Workload})...)
}

// noBearingOnPods are fields that the scheduler does not read. Any other, also one that upstream adds, is taken to count.
var noBearingOnPods = []string{
	"spec.tags", "spec.userData", "spec.role", "spec.instanceProfile", "spec.metadataOptions", "spec.detailedMonitoring", "spec.securityGroupSelectorTerms",
	"spec.disruption", "spec.template.metadata.annotations", "spec.template.spec.expireAfter", "spec.template.spec.terminationGracePeriod", syncField,
}

func (e *edit) bearsOnPods() bool {
	return e.created || e.deletes() || slices.ContainsFunc(e.changes, func(c specdiff.Change) bool { return !c.Under(noBearingOnPods...) })
}
