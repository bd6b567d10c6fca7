package rehearsal

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/utils/daemonset"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

const kindDaemonSet = "DaemonSet"

// daemon is a DaemonSet.
type daemon struct {
	key types.NamespacedName
	// set is what Karpenter reads, and its template is as admission leaves a pod. pod is that pod, on no node.
	set      *appsv1.DaemonSet
	pod      *corev1.Pod
	requests corev1.ResourceList
}

func daemonSetOf(object *corev1.Pod) (types.NamespacedName, bool) {
	owner, owned := lo.Find(object.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == kindDaemonSet })
	return types.NamespacedName{Namespace: object.Namespace, Name: owner.Name}, owned
}

func (w *world) readDaemons(sets []*appsv1.DaemonSet, pods []*corev1.Pod, changed map[types.NamespacedName]*DaemonSet) {
	// Karpenter goes by the newest pod, since admission may have changed it.
	newest := map[types.NamespacedName]*corev1.Pod{}
	for _, object := range pods {
		if key, owned := daemonSetOf(object); owned && (newest[key] == nil || newest[key].CreationTimestamp.Before(&object.CreationTimestamp)) {
			newest[key] = object
		}
	}
	expected := map[types.NamespacedName]*corev1.Pod{}
	for _, set := range sets {
		key := client.ObjectKeyFromObject(set)
		if expected[key] = daemonset.PodForDaemonSet(set.DeepCopy()); newest[key] != nil {
			expected[key] = new(*newest[key])
		}
		// The DaemonSet controller pins each pod to its node, in place of the template's terms.
		expected[key].Labels, expected[key].Spec.Affinity = set.Spec.Template.Labels, set.Spec.Template.Spec.Affinity
	}
	expected = edited(expected, lo.MapValues(changed, func(set *DaemonSet, _ types.NamespacedName) *corev1.Pod { return lo.FromPtr(set).Pod }))
	for _, key := range keysInOrder(expected) {
		object := bare(expected[key])
		object.Spec.NodeName = ""
		w.respelling.Pod(&object.Spec)
		d := &daemon{key: key, set: &appsv1.DaemonSet{Namespace: key.Namespace, Name: key.Name}, requests: resources.RequestsForPods(object)}
		d.set.Spec.Template = corev1.PodTemplateSpec{Labels: object.Labels, Spec: object.Spec}
		d.pod = podspec.NextDaemonPod(d.set)
		d.pod.Annotations = object.Annotations
		d.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: appsv1.SchemeGroupVersion.String(), Kind: kindDaemonSet, Name: key.Name, Controller: new(true)}}
		w.daemons = append(w.daemons, d)
	}
}

// readWaitingDaemon enters a DaemonSet's pod that waits for its node, which the controller has named in its affinity.
func (w *world) readWaitingDaemon(object *corev1.Pod) {
	pin := lo.FirstOrEmpty(lo.FirstOrEmpty(podspec.RequiredTerms(object)).MatchFields)
	if n := w.byName[lo.FirstOrEmpty(pin.Values)]; n != nil && n.object != nil {
		p := w.addPod(object)
		p.today, p.exists, p.target, p.tried, w.waitingDaemons = true, true, n, 0, append(w.waitingDaemons, p)
	}
}

func (w *world) rollDaemons(changed map[types.NamespacedName]*DaemonSet) {
	for _, key := range keysInOrder(changed) {
		d, kept := lo.Find(w.daemons, func(d *daemon) bool { return d.key == key })
		if !kept {
			d = &daemon{key: key}
		}
		// Pods that are not running go at once, and so do those of nodes that it leaves.
		w.drop(lo.Filter(w.waitingDaemons, func(p *pod, _ int) bool { return d.owns(p) })...)
		for _, n := range w.nodes {
			w.drop(lo.Filter(n.pods, func(p *pod, _ int) bool { return d.owns(p) && (!kept || !d.runsOn(n)) })...)
		}
		if kept {
			w.rollDaemon(d, changed[key].Strategy)
		}
	}
}

// rollDaemon replaces old pods until as many new ones wait as the strategy allows. The rest of the old ones then stay.
func (w *world) rollDaemon(d *daemon, strategy appsv1.DaemonSetUpdateStrategy) {
	old := func(n *node) []*pod {
		return lo.Filter(n.pods, func(p *pod, _ int) bool { return p.today && d.owns(p) })
	}
	nodes := lo.Filter(w.nodes, func(n *node, _ int) bool { return n.active() && d.runsOn(n) })
	running, bare := lo.FilterReject(nodes, func(n *node, _ int) bool { return len(old(n)) > 0 })
	before, allowed := len(w.waitingDaemons), mayWait(strategy, len(nodes))
	for _, n := range bare {
		w.startDaemons(n, []*daemon{d})
	}
	for _, n := range running {
		if len(w.waitingDaemons)-before < allowed {
			w.drop(old(n)...)
			w.startDaemons(n, []*daemon{d})
		} else if p := w.daemonPod(d, n); fitOn(p, n, old(n)).Answer == podspec.No && victimsOn(n, p, old(n)) == nil {
			w.unmadeDaemons = append(w.unmadeDaemons, p)
		}
	}
	// The room that Karpenter keeps on a new node has changed.
	for _, g := range lo.Uniq(append(usable(d.pod, w.pools), lo.Map(nodes, func(n *node, _ int) *group { return n.group })...)) {
		w.stir(g)
	}
	w.takes(usualDrain)
}

// mayWait is how many of a DaemonSet's new pods may wait before it replaces no more. Under OnDelete, all are taken to be deleted.
func mayWait(strategy appsv1.DaemonSetUpdateStrategy, nodes int) int {
	if strategy.Type == appsv1.OnDeleteDaemonSetStrategyType {
		return nodes
	}
	pace := lo.FromPtr(strategy.RollingUpdate)
	// A value that is missing or does not scale counts as 0.
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(pace.MaxUnavailable, nodes, true)
	surge, _ := intstr.GetScaledValueFromIntOrPercent(pace.MaxSurge, nodes, true)
	return max(unavailable, surge, 1)
}

func (d *daemon) runsOn(n *node) bool {
	return n.object != nil && podspec.Selects(d.pod, n.object) && podspec.Tolerates(d.pod, n.object.Spec.Taints)
}

// runDaemons gives a new or edited node the pods that belong on it.
func (w *world) runDaemons(n *node) {
	for _, d := range w.daemons {
		if !podspec.Selects(d.pod, n.object) {
			w.drop(lo.Filter(n.pods, func(p *pod, _ int) bool { return d.owns(p) })...)
		}
	}
	w.startDaemons(n, w.daemons)
}

func (d *daemon) owns(p *pod) bool {
	key, owned := daemonSetOf(p.Pod)
	return owned && key == d.key
}

func (w *world) startDaemons(n *node, daemons []*daemon) {
	for _, d := range daemons {
		waits := func(p *pod) bool { return p.target == n && p.exists && d.owns(p) }
		if !n.active() || !d.runsOn(n) || slices.ContainsFunc(n.pods, d.owns) || slices.ContainsFunc(w.waitingDaemons, waits) {
			continue
		}
		p := w.daemonPod(d, n)
		if p.exists = true; !w.placeDaemon(p) {
			w.waitingDaemons = append(w.waitingDaemons, p)
		}
	}
}

func (w *world) daemonPod(d *daemon, n *node) *pod {
	object := *d.pod
	object.Name = fmt.Sprintf("%s-on-%s", d.key.Name, n.name)
	p := w.addPod(&object)
	p.target, p.requested = n, d.requests
	return p
}

// placeDaemons tries again the pods of DaemonSets that found their nodes full. No node is ever launched for one.
func (w *world) placeDaemons() {
	w.waitingDaemons = lo.Filter(w.waitingDaemons, func(p *pod, _ int) bool {
		p.exists = p.exists && p.target.active()
		return p.exists && (p.tried >= p.target.group.version || !w.placeDaemon(p))
	})
}

func (w *world) placeDaemon(p *pod) bool {
	if fitOn(p, p.target, nil).Answer == podspec.No && !w.preempt(p, []*node{p.target}) {
		p.tried = w.tick
		return false
	}
	w.move(p, p.target)
	return true
}
