package workloads

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// span is the ordinals from first up to end, without end.
type span struct{ first, end int }

func (s span) has(ordinal int) bool { return s.first <= ordinal && ordinal < s.end }

// ordinalsOf takes nil.
func ordinalsOf(set *appsv1.StatefulSet) span {
	if set == nil {
		return span{}
	}
	count, _ := Replicas(set)
	first := int(lo.FromPtr(set.Spec.Ordinals).Start)
	return span{first, first + count}
}

// updated are the ordinals whose pods the controller replaces when they are out of date.
func updated(set *appsv1.StatefulSet) span {
	if set == nil || set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return span{}
	}
	all := ordinalsOf(set)
	return span{all.first + int(lo.FromPtr(lo.FromPtr(set.Spec.UpdateStrategy.RollingUpdate).Partition)), all.end}
}

func (p *play) statefulSet(after *appsv1.StatefulSet) error {
	live, _ := p.live.(*appsv1.StatefulSet)
	today, wanted := ordinalsOf(live), ordinalsOf(after)
	byOrdinal := lo.KeyBy(p.pods, func(pod *corev1.Pod) int {
		ordinal, _ := strconv.Atoi(strings.TrimPrefix(pod.Name, p.Name+"-")) // The controller owns no pod of another name.
		return ordinal
	})
	var replaced []int
	for _, ordinal := range slices.Backward(slices.Sorted(maps.Keys(byOrdinal))) {
		switch pod := byOrdinal[ordinal]; {
		case !wanted.has(ordinal) && wanted != today:
			p.Dropped = append(p.Dropped, pod)
		case updated(after).has(ordinal) && (p.changed || !updated(live).has(ordinal) && heldBack(live, pod)):
			p.Old, replaced = append(p.Old, pod), append(replaced, ordinal)
		}
	}
	kept := max(min(today.end, wanted.end)-max(today.first, wanted.first), 0)
	if err := p.reserve(wanted.end - wanted.first - kept + len(replaced)); err != nil {
		return err
	}
	// The controller fills the gaps from the bottom, and only then updates from the top.
	var added []int
	for ordinal := wanted.first; ordinal < wanted.end; ordinal++ {
		if today.has(ordinal) {
			ordinal = today.end - 1
		} else if byOrdinal[ordinal] == nil {
			added = append(added, ordinal)
		}
	}
	p.addMembers(live, after, append(added, replaced...))
	p.pace(after)
	p.renumber(len(added))
	if p.Ordered && p.Moves() {
		p.await(wanted, byOrdinal)
	}
	return nil
}

// SoFar returns a StatefulSet cut down to the ordinals that it has reached, or nil if that is all of them. An
// OrderedReady one makes no pod past one that waits, so to play the one from the other makes the rest.
func SoFar(set *appsv1.StatefulSet, pods []*corev1.Pod) client.Object {
	all, reached := ordinalsOf(set), 0
	for _, pod := range pods {
		if ordinal, err := strconv.Atoi(strings.TrimPrefix(pod.Name, set.Name+"-")); err == nil && all.has(ordinal) {
			reached = max(reached, ordinal-all.first+1)
		}
	}
	if reached == all.end-all.first {
		return nil
	}
	return withReplicas(set, reached)
}

// renumber takes the pods that a new ordinals.start drops to be replaced by those that it adds.
func (p *play) renumber(added int) {
	moved := min(added, len(p.Dropped))
	if moved == 0 {
		return
	}
	// In order, the new ones come before any goes. Otherwise it is all at once.
	if !p.Ordered {
		p.Unavailable = max(p.Unavailable, moved)
	} else if len(p.Old) == 0 {
		p.Unavailable = 0
	}
	surplus := len(p.Dropped) - moved
	p.Dropped, p.Old = p.Dropped[:surplus], slices.Concat(p.Dropped[surplus:], p.Old)
	p.Surge, p.Restarts = moved, true
}

// await finds the pods that an OrderedReady controller waits for. It does not replace even one that a new template would mend.
func (p *play) await(wanted span, byOrdinal map[int]*corev1.Pod) {
	var unready []string
	for _, ordinal := range slices.Sorted(maps.Keys(byOrdinal)) {
		switch pod := byOrdinal[ordinal]; {
		case !wanted.has(ordinal):
		case pod.Spec.NodeName == "":
			p.Behind = append(p.Behind, pod)
		case !slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue }):
			unready = append(unready, pod.Name)
		}
	}
	if len(unready) > 0 {
		p.note("It replaces, adds and removes no pod while %s is not Ready. If only a new template mends that pod, delete it after the apply. "+
			"The plan shows what follows once it is Ready.", unready[0])
	}
}

// heldBack tells whether a partition, or OnDelete, has kept a pod at an earlier revision.
func heldBack(live *appsv1.StatefulSet, pod *corev1.Pod) bool {
	return live.Status.UpdateRevision != "" && pod.Labels[appsv1.ControllerRevisionHashLabelKey] != live.Status.UpdateRevision
}

func (p *play) pace(after *appsv1.StatefulSet) {
	count, _ := Replicas(after)
	p.Restarts, p.Ordered = len(p.Old) > 0, after.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	most, _ := intstr.GetScaledValueFromIntOrPercent(lo.FromPtr(after.Spec.UpdateStrategy.RollingUpdate).MaxUnavailable, count, false) // It is 0 if unset.
	p.Unavailable, p.MinReady = max(most, 1), time.Duration(after.Spec.MinReadySeconds)*time.Second
	if p.changed && len(p.pods) > 0 && after.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		p.note("Its strategy is OnDelete, so today's pods are counted as they are. Each takes the new template when it is deleted or evicted.")
	}
}

func (p *play) addMembers(live, after *appsv1.StatefulSet, ordinals []int) {
	prototypes := map[*appsv1.StatefulSet]*corev1.Pod{}
	for _, ordinal := range ordinals {
		from, revision := after, p.Name+"-"+p.newRevision()
		// Below the partition, even a new pod is made from the old template.
		if live != nil && (!p.changed || ordinal < updated(after).first) {
			from, revision = live, cmp.Or(live.Status.UpdateRevision, lo.FromPtr(p.sample).Labels[appsv1.ControllerRevisionHashLabelKey], revision)
		}
		if prototypes[from] == nil {
			prototypes[from] = p.prototype(from, p.owner(), map[string]string{appsv1.ControllerRevisionHashLabelKey: revision})
		}
		pod := p.add(prototypes[from], p.Name+"-"+strconv.Itoa(ordinal))
		pod.Labels = lo.Assign(pod.Labels, map[string]string{appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.Itoa(ordinal)})
		p.bringClaims(pod, after.Spec.VolumeClaimTemplates...)
	}
}
