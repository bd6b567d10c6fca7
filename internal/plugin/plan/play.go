package plan

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	policyv1 "k8s.io/api/policy/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/text"
)

// played is the part of a change that is not to pools and classes, as a rehearsal takes it.
type played struct {
	// Change has Rollouts, DaemonSets, PDBs, Types and LostZone.
	rehearsal.Change
	// objects are the input's workloads, PDBs and overlays that are created, updated or deleted. What only --scale
	// changes is not among them.
	objects []ObjectChange
	// madeBy has the workload of each new pod, by the pod's UID.
	madeBy map[types.UID]diagnose.Object
	// restarted are the workloads whose running pods a new template replaces.
	restarted []diagnose.Object
	refused   []Refusal
	notes     []string
}

// removed returns the pods that their workload's own edit removes.
func (p played) removed() []*corev1.Pod {
	return lo.FlatMap(p.Rollouts, func(r rehearsal.Rollout, _ int) []*corev1.Pod { return slices.Concat(r.Dropped, r.Old) })
}

// play needs f.others.
func (f *fleet) play(ctx context.Context, cluster Cluster, change Change) (p played, err error) {
	p = played{madeBy: map[types.UID]diagnose.Object{}, refused: slices.Clone(f.others.refused), notes: slices.Clone(change.Notes)}
	if p.LostZone, err = f.zoneNamed(change.LoseZone); err != nil {
		return played{}, err
	}
	if err := f.playOverlays(ctx, cluster, change, &p); err != nil {
		return played{}, err
	}
	var changed []*workload
	for _, w := range f.others.all {
		object, changes := w.describe()
		if !changes {
			continue
		}
		if p.objects = append(p.objects, object); w.Kind == kindPDB {
			budget, _ := lo.FirstOrEmpty(w.outcomes).(*policyv1.PodDisruptionBudget)
			put(&p.PDBs, w.Object, budget)
		} else {
			changed = append(changed, w)
		}
	}
	if change.Scale > 0 {
		if changed, err = f.scale(ctx, changed, change.Scale, &p); err != nil {
			return played{}, err
		}
	}
	notes := workloadNotes{}
	for _, w := range f.others.all {
		notes.add(w.Object, w.notes...)
	}
	if err := f.playWorkloads(ctx, changed, &p, notes); err != nil {
		return played{}, err
	}
	p.notes = append(p.notes, notes.sentences()...)
	return p, nil
}

// put makes the map if it is nil, so that a change of nothing is the zero value.
func put[T any](into *map[types.NamespacedName]T, object diagnose.Object, value T) {
	if *into == nil {
		*into = map[types.NamespacedName]T{}
	}
	(*into)[types.NamespacedName{Namespace: object.Namespace, Name: object.Name}] = value
}

func (f *fleet) playWorkloads(ctx context.Context, changed []*workload, p *played, notes workloadNotes) error {
	if len(changed) == 0 {
		return nil
	}
	controllers, err := f.controllers(ctx)
	if err != nil {
		return err
	}
	for _, w := range changed {
		if w.Kind == kindDaemonSet && len(w.outcomes) == 0 {
			put(&p.DaemonSets, w.Object, nil)
			continue
		}
		effect, err := controllers.Play(w.live, lo.FirstOrEmpty(w.outcomes))
		effect = f.underPodSecurity(ctx, w, effect)
		switch notes.add(w.Object, effect.Notes...); {
		case err != nil:
			return fmt.Errorf("with %s, %w", w.Object, err)
		case effect.Rejected != nil:
			p.refused = append(p.refused, w.refusal(*effect.Rejected))
		case effect.DaemonPod != nil:
			put(&p.DaemonSets, w.Object, &rehearsal.DaemonSet{Pod: effect.DaemonPod, Strategy: w.outcomes[0].(*appsv1.DaemonSet).Spec.UpdateStrategy})
			p.madeBy[effect.DaemonPod.UID] = w.Object
		case effect.Moves():
			p.Rollouts = append(p.Rollouts, effect.Rollout)
		}
		for _, pod := range effect.New {
			p.madeBy[pod.UID] = w.Object
		}
		if effect.Restarts {
			p.restarted = append(p.restarted, w.Object)
		}
	}
	return nil
}

func (f *fleet) controllers(ctx context.Context) (*workloads.Controllers, error) {
	if f.liveControllers != nil {
		return f.liveControllers.Afresh(), nil
	}
	// This only reads them side by side. Each kind's error comes again below.
	_ = f.snapshot.Load(ctx, &corev1.Pod{}, &corev1.LimitRange{}, &nodev1.RuntimeClass{}, &schedulingv1.PriorityClass{},
		&storagev1.StorageClass{}, &corev1.PersistentVolumeClaim{}, &corev1.PersistentVolume{})
	pods, err := snapshot.All[corev1.Pod](ctx, f.snapshot)
	if err != nil {
		return nil, snapshot.ListError("pods", err)
	}
	const namespaced, global = true, false
	return workloads.NewControllers(workloads.Cluster{Pods: pods,
		LimitRanges: known[corev1.LimitRange](ctx, f, namespaced), Claims: known[corev1.PersistentVolumeClaim](ctx, f, namespaced),
		RuntimeClasses: known[nodev1.RuntimeClass](ctx, f, global), PriorityClasses: known[schedulingv1.PriorityClass](ctx, f, global),
		StorageClasses: known[storagev1.StorageClass](ctx, f, global), Volumes: known[corev1.PersistentVolume](ctx, f, global)}), nil
}

// known returns the cluster's objects of a kind, and the input's.
func known[T any, P interface {
	*T
	client.Object
}](ctx context.Context, f *fleet, namespaced bool) workloads.Known[P] {
	key := func(o P) types.NamespacedName {
		if namespaced {
			return client.ObjectKeyFromObject(o)
		}
		return types.NamespacedName{Name: o.GetName()}
	}
	live, err := snapshot.All[T, P](ctx, f.snapshot)
	applied := map[types.NamespacedName]P{}
	for _, o := range f.others.supporting {
		if o, ofKind := o.DeepCopyObject().(P); ofKind {
			o.SetNamespace(key(o).Namespace)
			o.SetCreationTimestamp(metav1.NewTime(f.snapshot.Clock.Now()))
			applied[key(o)] = o
		}
	}
	return workloads.Known[P]{Live: lo.KeyBy(live, key), Applied: applied, Unlisted: err != nil}
}

// workloadNotes has the workloads of which each sentence is true, so that a drill does not repeat it a thousand times.
type workloadNotes map[string][]string

func (n workloadNotes) add(object diagnose.Object, sentences ...string) {
	for _, sentence := range sentences {
		n[sentence] = append(n[sentence], object.String())
	}
}

func (n workloadNotes) sentences() []string {
	return lo.Map(slices.Sorted(maps.Keys(n)), func(sentence string, _ int) string { return text.List(n[sentence], 3) + ": " + sentence })
}
