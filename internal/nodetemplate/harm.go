package nodetemplate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// HarmKind is a way in which a change to a Node can cost a pod.
type HarmKind string

const (
	// NotAdmitted means that a pod requires the old labels. A kubelet that restarts fails such a pod.
	NotAdmitted HarmKind = "NotAdmitted"
	// VolumeUnusable means that a pod's PersistentVolume requires the old labels. The kubelet would not mount it again.
	VolumeUnusable HarmKind = "VolumeUnusable"
	// Evicted means that a pod does not tolerate a NoExecute taint.
	Evicted HarmKind = "Evicted"
	// DaemonRemoved means that a DaemonSet no longer selects the node, and deletes its pod at once.
	DaemonRemoved HarmKind = "DaemonRemoved"
	// DaemonBarred means that a DaemonSet's pod stays for now, but a taint keeps its successor away.
	DaemonBarred HarmKind = "DaemonBarred"
	// NoRoom means that a DaemonSet's pod would arrive and lack a resource. It preempts other pods, or stays pending.
	NoRoom HarmKind = "NoRoom"
	// PortTaken is NoRoom for a host port.
	PortTaken HarmKind = "PortTaken"
	// AntiAffinity is NoRoom for a required pod anti-affinity, of either pod.
	AntiAffinity HarmKind = "AntiAffinity"
	// SizeUnknown means that a DaemonSet's pod would arrive, and none exists to show what admission adds to its template.
	SizeUnknown HarmKind = "SizeUnknown"
	// SizeOutdated means that a DaemonSet's pod would arrive and could preempt, and admission may have changed since its others were made.
	SizeOutdated HarmKind = "SizeOutdated"
)

// Harm is what a change to a Node would do to a pod.
type Harm struct {
	Kind HarmKind
	// Label or Taint is the key at fault. A taint is spelled "key:Effect".
	Label, Taint string
	// Pod is the pod at risk, and DaemonSet the one that leaves or arrives. Either can be empty.
	Pod, DaemonSet client.ObjectKey
	// Volume is set for VolumeUnusable.
	Volume string
	// Resource, Needed and Free are set for NoRoom, and Port for PortTaken.
	Resource     corev1.ResourceName
	Needed, Free resource.Quantity
	Port         int32
}

// String is a clause that names the key and the pod.
func (h Harm) String() string {
	cause := lo.Ternary(h.Label != "", fmt.Sprintf("the change to label %q", h.Label), fmt.Sprintf("the change to taint %q", h.Taint))
	pod := lo.Ternary(h.Pod.Name == "", "the pod", "pod "+h.Pod.String())
	arrival := fmt.Sprintf("%s would bring a pod of DaemonSet %s", cause, h.DaemonSet)
	switch h.Kind {
	case NotAdmitted:
		return fmt.Sprintf("%s would fail %s at the kubelet's next restart, as the node would no longer match it", cause, pod)
	case VolumeUnusable:
		return fmt.Sprintf("%s would keep %s from mounting PersistentVolume %s again, as the node would no longer match that", cause, pod, h.Volume)
	case Evicted:
		return fmt.Sprintf("%s would evict %s", cause, pod)
	case DaemonRemoved:
		return fmt.Sprintf("%s would take %s of DaemonSet %s off the node", cause, pod, h.DaemonSet)
	case DaemonBarred:
		return fmt.Sprintf("%s would keep %s of DaemonSet %s from coming back after its next rollout", cause, pod, h.DaemonSet)
	case NoRoom:
		return fmt.Sprintf("%s that needs %s of %s, and the node has %s free%s", arrival, &h.Needed, h.Resource, &h.Free,
			lo.Ternary(h.Pod.Name == "", "", " while it runs "+pod))
	case PortTaken:
		return fmt.Sprintf("%s that needs host port %d, as %s does", arrival, h.Port, pod)
	case AntiAffinity:
		return fmt.Sprintf("%s that anti-affinity keeps apart from %s", arrival, pod)
	case SizeOutdated:
		return fmt.Sprintf("%s would bring a DaemonSet's pod that may not fit, as DaemonSet %s can preempt %s, and has no new pod in this pool "+
			"to show what a LimitRange, a webhook or a RuntimeClass adds to it today", cause, h.DaemonSet, pod)
	default:
		return fmt.Sprintf("%s would bring a DaemonSet's pod that may not fit, as DaemonSet %s has no pod yet to show what a LimitRange, "+
			"a webhook or a RuntimeClass adds to it", cause, h.DaemonSet)
	}
}

// HarmOf tells whether storing after in place of the subject's Node could cost a pod. It returns nil if
//   - each pod on the node would pass the kubelet's admission again, and could mount its volumes,
//   - each DaemonSet that runs there would come back after its next rollout,
//   - and each DaemonSet's pod that the change attracts fits beside the others.
//
// Only the labels and taints that differ are blamed. A pod that is in trouble over some other key is no reason to refuse.
func HarmOf(s Subject, after *corev1.Node) *Harm {
	c := changeOf(s.Node, after)
	if empty(c.keys) {
		return nil
	}
	pods := boundPods(s)
	daemons := daemonsOf(s, pods)
	if harm := lostDaemon(daemons, c); harm != nil {
		return harm
	}
	if harm := lostPod(s, pods, c); harm != nil {
		return harm
	}
	return crowding(s, daemons, pods, c)
}

// change is one write to a Node, and the labels and taints that it touches.
type change struct {
	before, after *corev1.Node
	keys          keys
}

func changeOf(before, after *corev1.Node) change {
	return change{before, after, changed(fields{Labels: before.Labels, Taints: before.Spec.Taints}, fields{Labels: after.Labels, Taints: after.Spec.Taints})}
}

// boundPods are those that hold a place on the node, whether they are starting, running or shutting down.
// They are sorted, so that a verdict names the same pod each time.
func boundPods(s Subject) []*corev1.Pod {
	pods := lo.Reject(lo.ToSlicePtr(s.Pods), func(pod *corev1.Pod, _ int) bool { return podutils.IsTerminal(pod) })
	slices.SortFunc(pods, byName)
	return pods
}

func byName[T client.Object](a, b T) int {
	return cmp.Or(cmp.Compare(a.GetNamespace(), b.GetNamespace()), cmp.Compare(a.GetName(), b.GetName()))
}

// lostPod finds a pod that is staying, and that the node would no longer suit.
func lostPod(s Subject, pods []*corev1.Pod, c change) *Harm {
	for _, pod := range pods {
		if podutils.IsTerminating(pod) {
			continue
		}
		if harm := unsuited(pod, s.Volumes[client.ObjectKeyFromObject(pod)], c); harm != nil {
			return harm
		}
	}
	return nil
}

// unsuited applies the kubelet's checks, which look at labels and NoExecute taints and ignore NoSchedule.
func unsuited(pod *corev1.Pod, volumes []*corev1.PersistentVolume, c change) *Harm {
	key := client.ObjectKeyFromObject(pod)
	if label, found := unmetLabel(pod, c.after, c.keys.Labels); found {
		return &Harm{Kind: NotAdmitted, Label: label, Pod: key}
	}
	for _, volume := range volumes {
		if label, found := unmetLabel(podLike(volume), c.after, c.keys.Labels); found {
			return &Harm{Kind: VolumeUnusable, Label: label, Pod: key, Volume: volume.Name}
		}
	}
	for _, taint := range podspec.Untolerated(pod, c.after.Spec.Taints) {
		if taint.Effect == corev1.TaintEffectNoExecute && slices.Contains(c.keys.Taints, taintName(taint)) {
			return &Harm{Kind: Evicted, Taint: taintName(taint), Pod: key}
		}
	}
	return nil
}

// podLike returns a pod that requires of a node what the volume does. The two affinities are matched alike.
func podLike(volume *corev1.PersistentVolume) *corev1.Pod {
	affinity := &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: lo.FromPtr(volume.Spec.NodeAffinity).Required}
	return &corev1.Pod{Spec: corev1.PodSpec{Affinity: &corev1.Affinity{NodeAffinity: affinity}}}
}

// unmetLabel finds, among the given labels, one for which the pod does not select the node.
func unmetLabel(pod *corev1.Pod, node *corev1.Node, among []string) (string, bool) {
	if len(among) == 0 || podspec.Selects(pod, node) {
		return "", false
	}
	unmet, found := lo.Find(podspec.Required(pod), func(requirement corev1.NodeSelectorRequirement) bool {
		return !podspec.Meets(node, requirement) && slices.Contains(among, requirement.Key)
	})
	return unmet.Key, found
}
