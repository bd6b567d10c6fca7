package rehearsal

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// pod stands for a pod and for each that takes its place after an eviction, under one name and UID.
type pod struct {
	// Pod is as the cluster or the change has it, so its node and its status may be out of date.
	*corev1.Pod
	uid types.UID
	// node is nil while it waits. from is the one that it was on at the start.
	node, from *node
	// aim is nil for a pod that goes with its node, such as a DaemonSet's. target is the node that such a pod waits for.
	aim    *aim
	target *node
	// today is set if the cluster has it, and exists from when it is made until it is gone.
	today, exists bool
	// started is when it last got a node of the rehearsal's, if it has.
	started *metav1.Time
	// tried is the tick at which it last found no place, or never.
	tried     int
	preempted bool
	// barred is why its claims kept it off every node when it was last tried, or "".
	barred string

	// sizes is the world's, and has one copy of each common list of requests.
	sizes map[room]corev1.ResourceList

	// The rest is worked out when it is needed.
	requested corev1.ResourceList
	prepared  *corev1.Pod
	needs     *podspec.Needs
	shape     string
	avoids    *avoidance
	// volumes has each set of labels that would do for its volumes, once volumesKnown.
	volumes      []scheduling.Requirements
	volumesKnown bool
	pdbs         []*disruptionBudget
	pdbsKnown    bool
}

const never = -1

func (w *world) readPods(all []*corev1.Pod) {
	for _, object := range all {
		n := w.byName[object.Spec.NodeName]
		switch {
		// A StatefulSet makes a pod again only once it is gone. Any other that is ending has its successor already.
		case podutils.IsTerminal(object), podutils.IsTerminating(object) && !podutils.IsOwnedByStatefulSet(object):
		case n != nil:
			p := w.addPod(object)
			p.today, p.exists, p.node, p.from, n.pods = true, true, n, n, append(n.pods, p)
		case object.Spec.NodeName == "" && podutils.IsOwnedByDaemonSet(object):
			w.readWaitingDaemon(object)
		case object.Spec.NodeName == "" && podutils.IsReschedulable(object) && looksForNode(object):
			p := w.addPod(object)
			p.today = true
			w.make(p)
		}
	}
}

func looksForNode(object *corev1.Pod) bool {
	byDefault := cmp.Or(object.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName
	return len(object.Spec.SchedulingGates) == 0 && !apis.ForFargate(object) && (byDefault || podutils.FailedToSchedule(object))
}

// addPod enters a pod that does not exist yet.
func (w *world) addPod(object *corev1.Pod) *pod {
	p := &pod{Pod: object, uid: uidOf(object), tried: never, sizes: w.pods.sizes}
	// Fargate makes a node for each of its pods.
	if !podutils.IsOwnedByDaemonSet(object) && !podutils.IsOwnedByNode(object) && !apis.ForFargate(object) {
		p.aim = w.aimOf(object)
	}
	if slices.ContainsFunc(podspec.AntiAffinityTerms(object), func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname }) {
		w.wideAvoiders = append(w.wideAvoiders, p)
	}
	w.pods.add(p)
	return p
}

func uidOf(object *corev1.Pod) types.UID {
	if object.UID != "" {
		return object.UID
	}
	return types.UID(client.ObjectKeyFromObject(object).String())
}

func (p *pod) requests() corev1.ResourceList {
	if p.requested == nil {
		p.requested = resources.RequestsForPods(p.Pod)
		// Most pods ask for only these, in amounts that many others do.
		if key := roomOf(p.requested); len(p.requested) == 3 && key.milliCPU > 0 && key.memory > 0 {
			p.requested = lo.ValueOr(p.sizes, key, p.requested)
			p.sizes[key] = p.requested
		}
	}
	return p.requested
}

func (p *pod) fit() *podspec.Needs {
	if p.needs == nil {
		p.needs = new(podspec.NeedsOf(p.Pod, p.requests()))
	}
	return p.needs
}

// now returns a shallow copy of the pod, or of a version of it, where it is now.
func (p *pod) now(version *corev1.Pod) corev1.Pod {
	object := *version
	object.UID, object.DeletionTimestamp = p.uid, nil
	switch {
	case p.node == nil:
		return pending(object)
	case p.started != nil:
		object.Spec.NodeName, object.Status = p.node.name, corev1.PodStatus{Phase: corev1.PodRunning, StartTime: p.started}
	}
	return object
}

func pending(object corev1.Pod) corev1.Pod {
	object.Spec.NodeName, object.Status = "", corev1.PodStatus{Phase: corev1.PodPending,
		Conditions: []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}}
	return object
}

// make brings a pod into being, with no node.
func (w *world) make(p *pod) {
	p.exists, p.tried = true, never
	if w.tick++; p.aim != nil {
		w.waiting = append(w.waiting, p)
	}
}

// move puts a pod on a node. If it is on another, it is evicted from there.
func (w *world) move(p *pod, to *node) {
	w.vacate(p, true)
	p.node, p.started, to.pods = to, new(metav1.NewTime(w.clock.Now())), append(to.pods, p)
	w.touch(to, p)
}

// evict leaves a pod waiting.
func (w *world) evict(p *pod) {
	w.vacate(p, true)
	w.make(p)
}

// drop ends pods for good.
func (w *world) drop(pods ...*pod) {
	for _, p := range pods {
		w.vacate(p, false)
		p.exists = false
		w.tick++
	}
}

func (w *world) vacate(p *pod, evicted bool) {
	n := p.node
	if n == nil {
		return
	}
	if p.node, n.pods = nil, lo.Without(n.pods, p); evicted && p.today {
		n.evicted = append(n.evicted, p)
	}
	w.touch(n, p)
}

// touch notes that a pod has come to a node, or left it.
func (w *world) touch(n *node, p *pod) {
	n.free, n.ranked = nil, nil
	if p.aim != nil {
		n.lastPodEvent = w.clock.Now()
		w.setSettlingAlarm(n)
	}
	w.stir(n.group)
}

// stillWaiting returns the pods that have no node, in the order in which they came to wait.
func (w *world) stillWaiting() []*pod {
	w.waiting = lo.Uniq(lo.Filter(w.waiting, func(p *pod, _ int) bool { return p.exists && p.node == nil }))
	return w.waiting
}
