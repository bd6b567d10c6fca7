package plan

import (
	"context"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// appliedCluster lists the DaemonSets and pods that a cluster would have once the input's workloads are applied.
type appliedCluster struct {
	client.Reader
	// daemonSets take the place of the cluster's. The pods of those are gone, and their successors are yet to come.
	daemonSets []appsv1.DaemonSet
	// newPods are on each of nodes that would take them today.
	newPods []corev1.Pod
	nodes   map[string]*corev1.Node
}

// applied has each DaemonSet's nth outcome, or its last.
func (o *others) applied(f *fleet, n int) appliedCluster {
	return appliedCluster{Reader: f.snapshot, daemonSets: lo.Map(o.daemonSets, func(w *workload, _ int) appsv1.DaemonSet {
		outcome := w.outcomes[min(n, len(w.outcomes)-1)].(*appsv1.DaemonSet)
		if !w.placesOtherwise(outcome) {
			return *w.live.(*appsv1.DaemonSet)
		}
		return appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: outcome.Namespace, Name: outcome.Name, UID: types.UID(w.String())}, Spec: outcome.Spec}
	})}
}

// withNewPods also has a pod of each changed workload wherever it may land.
func (o *others) withNewPods(f *fleet) appliedCluster {
	c := o.applied(f, 0)
	c.nodes = lo.KeyBy(f.Nodes, (*corev1.Node).GetName)
	for _, w := range o.workloads {
		for _, outcome := range lo.Filter(w.outcomes, func(outcome client.Object, i int) bool { return i == 0 || !samePlacement(outcome, w.outcomes[0]) }) {
			template := podspec.Template(outcome)
			c.newPods = append(c.newPods, corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: outcome.GetNamespace(), Name: outcome.GetName(), Labels: template.Labels},
				Spec:       template.Spec, Status: corev1.PodStatus{Phase: corev1.PodRunning},
			})
		}
	}
	return c
}

// List implements client.Reader.
func (c appliedCluster) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	if err := c.Reader.List(ctx, into, options...); err != nil {
		return err
	}
	switch into := into.(type) {
	case *appsv1.DaemonSetList:
		into.Items = append(slices.DeleteFunc(into.Items, func(set appsv1.DaemonSet) bool { return c.daemonSet(set.Namespace, set.Name) != nil }), c.daemonSets...)
	case *corev1.PodList:
		into.Items = slices.DeleteFunc(into.Items, c.rolledOver)
		if selector := new(client.ListOptions).ApplyOptions(options).FieldSelector; selector != nil {
			name, _ := selector.RequiresExactMatch(snapshot.NodeNameField)
			into.Items = append(into.Items, c.newPodsOn(c.nodes[name])...)
		}
	}
	return nil
}

func (c appliedCluster) daemonSet(namespace, name string) *appsv1.DaemonSet {
	for i := range c.daemonSets {
		if set := &c.daemonSets[i]; set.Namespace == namespace && set.Name == name {
			return set
		}
	}
	return nil
}

// rolledOver tells whether the pod is of a DaemonSet whose template changes.
func (c appliedCluster) rolledOver(pod corev1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(&pod)
	if owner == nil || owner.Kind != kindDaemonSet {
		return false
	}
	set := c.daemonSet(pod.Namespace, owner.Name)
	return set != nil && set.UID != owner.UID
}

// newPodsOn takes a nil node.
func (c appliedCluster) newPodsOn(node *corev1.Node) []corev1.Pod {
	if node == nil {
		return nil
	}
	return lo.FilterMap(c.newPods, func(pod corev1.Pod, _ int) (corev1.Pod, bool) {
		lands := pod.Spec.NodeName == node.Name || (pod.Spec.NodeName == "" && podspec.Selects(&pod, node) && podspec.Tolerates(&pod, node.Spec.Taints))
		pod.Spec.NodeName = node.Name
		return pod, lands
	})
}
