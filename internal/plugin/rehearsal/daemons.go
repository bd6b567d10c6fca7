package rehearsal

import (
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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

func (w *world) readDaemons(sets []*appsv1.DaemonSet, pods []*corev1.Pod, changed map[types.NamespacedName]*corev1.Pod) {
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
	expected = edited(expected, changed)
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

// rollDaemons takes the pods of the changed DaemonSets off every node, and starts the new ones.
func (w *world) rollDaemons(changed map[types.NamespacedName]*corev1.Pod) {
	if len(changed) == 0 {
		return
	}
	rolled := lo.Filter(w.daemons, func(d *daemon, _ int) bool { return lo.HasKey(changed, d.key) })
	for _, n := range w.nodes {
		w.drop(lo.Filter(n.pods, func(p *pod, _ int) bool {
			key, owned := daemonSetOf(p.Pod)
			return owned && p.today && lo.HasKey(changed, key)
		})...)
		w.startDaemons(n, rolled)
	}
	// The room that Karpenter keeps on a new node has changed.
	for _, d := range rolled {
		for _, g := range usable(d.pod, w.pools) {
			w.stir(g)
		}
	}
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
	if !n.active() || n.object == nil {
		return
	}
	for _, d := range daemons {
		object := *d.pod
		object.Name = fmt.Sprintf("%s-on-%s", d.key.Name, n.name)
		if !podspec.Selects(d.pod, n.object) || !podspec.Tolerates(d.pod, n.object.Spec.Taints) || slices.ContainsFunc(n.pods, d.owns) || w.pods.byUID[uidOf(&object)] != nil {
			continue
		}
		p := w.addPod(&object)
		p.exists, p.target, p.requested = true, n, d.requests
		if !w.placeDaemon(p) {
			w.waitingDaemons = append(w.waitingDaemons, p)
		}
	}
}

// placeDaemons tries again the pods of DaemonSets that found their nodes full. No node is ever launched for one.
func (w *world) placeDaemons() {
	w.waitingDaemons = lo.Filter(w.waitingDaemons, func(p *pod, _ int) bool {
		p.exists = p.target.active()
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
