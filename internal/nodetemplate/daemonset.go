package nodetemplate

import (
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// daemon is a DaemonSet, as seen from one node before a change.
type daemon struct {
	set *appsv1.DaemonSet
	// next is the pod that it would create, as far as placement goes. It shares memory with set.
	next *corev1.Pod
	// present is its pod on the node, if it has one.
	present *corev1.Pod
	// due means that it has no pod there and is about to: the node is new, or a rollout is passing.
	due bool
}

func daemonsOf(s Subject, pods []*corev1.Pod) []daemon {
	sets := lo.Filter(lo.ToSlicePtr(s.DaemonSets), func(set *appsv1.DaemonSet, _ int) bool {
		return set.DeletionTimestamp.IsZero() && slices.Contains([]string{"", s.Node.Name}, set.Spec.Template.Spec.NodeName)
	})
	slices.SortFunc(sets, byName)
	return lo.Map(sets, func(set *appsv1.DaemonSet, _ int) daemon {
		d := daemon{set: set, next: podspec.NextDaemonPod(set)}
		d.present, _ = lo.Find(pods, func(pod *corev1.Pod) bool { return metav1.IsControlledBy(pod, set) })
		d.due = d.present == nil && podspec.Selects(d.next, s.Node) &&
			lo.EveryBy(podspec.Untolerated(d.next, s.Node.Spec.Taints), func(taint corev1.Taint) bool { return passing(taint, s.Claim) })
		return d
	})
}

// obstacle finds one of the change's keys that keeps the DaemonSet off a version of the node.
func (d daemon) obstacle(node *corev1.Node, c change) (Harm, bool) {
	harm := Harm{DaemonSet: client.ObjectKeyFromObject(d.set)}
	if label, found := unmetLabel(d.next, node, c.keys.Labels); found {
		harm.Label = label
		return harm, true
	}
	taint, found := lo.Find(podspec.Untolerated(d.next, node.Spec.Taints), func(taint corev1.Taint) bool { return slices.Contains(c.keys.Taints, taintName(taint)) })
	harm.Taint = taintName(taint)
	return harm, found
}

// lostDaemon counts a pod that is due as well as one that is there, so the verdict does not flip while a pod is being replaced.
func lostDaemon(daemons []daemon, c change) *Harm {
	for _, d := range daemons {
		if d.present == nil && !d.due {
			continue
		}
		if harm, found := d.obstacle(c.after, c); found {
			harm.Kind = lo.Ternary(harm.Label != "", DaemonRemoved, DaemonBarred)
			if d.present != nil {
				harm.Pod = client.ObjectKeyFromObject(d.present)
			}
			return &harm
		}
	}
	return nil
}

// attraction names the key whose change lets the DaemonSet onto the node. Only the pool's own taints are trusted to
// keep it off: whoever added another may lift it at any time.
func (d daemon) attraction(s Subject, c change) (Harm, bool) {
	barred := slices.ContainsFunc(podspec.Untolerated(d.next, c.after.Spec.Taints), func(taint corev1.Taint) bool {
		return indexOfTaint(s.Pool.Spec.Template.Spec.Taints, taintName(taint)) >= 0
	})
	if d.present != nil || d.due || barred || !podspec.Selects(d.next, c.after) {
		return Harm{}, false
	}
	return d.obstacle(c.before, c)
}
