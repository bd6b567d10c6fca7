package rehearsal

import (
	"cmp"
	"context"
	"reflect"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// view is the API server that upstream's code reads in one run. What the rehearsal never changes comes from the snapshot.
type view struct {
	// Client is nil, so a write panics.
	client.Client
	world *world
	// These are all of their kinds that the run sees.
	pools   []karpv1.NodePool
	daemons []*daemon
	pending []*pod
	// evicting are the pods whose PodDisruptionBudgets it sees.
	evicting []*pod
	// countedBy are the labels that it reads of a node on which it counts pods.
	countedBy []string
	// unprepared spares the work of preparing a node's pods, where none is scheduled.
	unprepared bool
}

// Get implements client.Reader.
func (v *view) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	switch into := into.(type) {
	case *corev1.Node:
		n := v.world.byName[key.Name]
		if n == nil || n.gone || n.object == nil {
			return apierrors.NewNotFound(corev1.Resource("nodes"), key.Name)
		}
		*into = corev1.Node{Name: n.name, Labels: lo.PickByKeys(n.object.Labels, v.countedBy), Spec: corev1.NodeSpec{Taints: n.object.Spec.Taints}}
		return nil
	case *corev1.PersistentVolume:
		key.Namespace = ""
	}
	if made := v.world.storage[key]; made != nil && reflect.TypeOf(made) == reflect.TypeOf(into) {
		reflect.ValueOf(into).Elem().Set(reflect.ValueOf(made.DeepCopyObject()).Elem())
		return nil
	}
	return v.noted(v.world.cluster.Snapshot.Get(ctx, key, into, options...))
}

// List implements client.Reader.
func (v *view) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	switch into := into.(type) {
	case *karpv1.NodePoolList:
		into.Items = v.pools
	case *appsv1.DaemonSetList:
		// The scheduler changes their terms as it tries them.
		into.Items = lo.Map(v.daemons, func(d *daemon, _ int) appsv1.DaemonSet { return *d.set.DeepCopy() })
	case *policyv1.PodDisruptionBudgetList:
		into.Items = v.world.pdbsNow(v.evicting)
	case *corev1.PodList:
		into.Items = v.pods(ctx, new(client.ListOptions).ApplyOptions(options))
	default:
		return v.noted(v.world.cluster.Snapshot.List(ctx, into, options...))
	}
	return nil
}

// noted keeps a failure to read from being lost: upstream logs most, and goes on without the pod.
func (v *view) noted(err error) error {
	if snapshot.IsReadFailure(err) {
		v.world.fail(err)
	}
	return err
}

func (v *view) pods(ctx context.Context, o *client.ListOptions) []corev1.Pod {
	if o.FieldSelector == nil {
		// These are counted by a spread or an affinity.
		selected := v.world.pods.selected(o.Namespace, lo.CoalesceOrEmpty(o.LabelSelector, labels.Everything()))
		selected = slices.DeleteFunc(selected, func(p *pod) bool { return p.node == nil })
		// Upstream sorts them so, and moves whole pods to do it.
		slices.SortFunc(selected, func(a, b *pod) int { return cmp.Compare(a.node.name, b.node.name) })
		return lo.Map(selected, func(p *pod, _ int) corev1.Pod { return p.now(p.Pod) })
	}
	name, _ := o.FieldSelector.RequiresExactMatch(snapshot.NodeNameField)
	if name == "" {
		return lo.Map(v.pending, func(p *pod, _ int) corev1.Pod { return pending(p.now(v.world.prepare(ctx, p))) })
	}
	return lo.Map(v.world.byName[name].pods, func(p *pod, _ int) corev1.Pod {
		if v.unprepared || p.aim == nil {
			return p.now(p.Pod)
		}
		return p.now(v.world.prepare(ctx, p))
	})
}

// stateView is what a run's cluster state reads through. It lists only some of each node's pods.
type stateView struct {
	*view
	listed map[string][]corev1.Pod
	// countsVolumes is set if a pod of the run has any.
	countsVolumes bool
}

// Get gives an empty PersistentVolume for one that is gone. The state asks only for its driver, to count a node's
// volumes, and would otherwise refuse the whole node.
func (v stateView) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	switch into.(type) {
	case *corev1.PersistentVolume:
		return client.IgnoreNotFound(v.view.Get(ctx, key, into, options...))
	case *storagev1.CSINode:
		if !v.countsVolumes {
			return nil
		}
	}
	return v.view.Get(ctx, key, into, options...)
}

// List is asked only for the pods of a node.
func (v stateView) List(_ context.Context, into client.ObjectList, options ...client.ListOption) error {
	name, _ := new(client.ListOptions).ApplyOptions(options).FieldSelector.RequiresExactMatch(snapshot.NodeNameField)
	into.(*corev1.PodList).Items = v.listed[name]
	return nil
}
