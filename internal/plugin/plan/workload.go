package plan

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// A workload is one of the input's, beside the cluster's. A PodDisruptionBudget is read in the same way.
type workload struct {
	diagnose.Object
	// source and written are its manifest. It has none if it is deleted, or changed by a drill or an autoscaler.
	source  Manifest
	written client.Object
	// live is nil if the workload is new, or its kind may not be listed.
	live client.Object
	// outcomes are what applying it may store, likeliest first. One that is deleted has none.
	outcomes []client.Object
	notes    []string
}

func objectOf(o client.Object) diagnose.Object {
	return diagnose.Object{Kind: snapshot.KindOf(o).Kind, Namespace: o.GetNamespace(), Name: o.GetName()}
}

func exampleOf(kind string) (example client.Object, isWorkload bool) {
	return lo.Find(workloads.Kinds, func(example client.Object) bool { return snapshot.KindOf(example).Kind == kind })
}

// decodeIn fills in a manifest's object, and gives it the namespace if it names none.
func decodeIn(namespace string, m Manifest, into client.Object) error {
	content := unstructured.Unstructured{Object: runtime.DeepCopyJSON(m.Content)}
	err := snapshot.Decode(content.Object, into)
	into.SetNamespace(cmp.Or(content.GetNamespace(), namespace, metav1.NamespaceDefault))
	if into.SetName(content.GetName()); content.GetName() == "" && content.GetGenerateName() != "" {
		into.SetName(content.GetGenerateName() + "new")
	}
	return err
}

// liveOf returns nil if there is no such object. It fills in example, which is of the object's kind.
func (f *fleet) liveOf(ctx context.Context, object diagnose.Object, example client.Object) (live client.Object, unlisted bool, err error) {
	switch err := f.snapshot.Get(ctx, client.ObjectKey{Namespace: object.Namespace, Name: object.Name}, example); {
	case err == nil:
		return example, false, nil
	case snapshot.IsReadFailure(err) && object.Kind == kindDaemonSet:
		return nil, true, snapshot.ListError("DaemonSets", err)
	default:
		return nil, snapshot.IsReadFailure(err), nil
	}
}

// applyWorkload takes written for the manifest, decoded.
func (f *fleet) applyWorkload(ctx context.Context, m Manifest, written client.Object) (*workload, error) {
	w := &workload{Object: objectOf(written), source: m, written: written}
	live, unlisted, err := f.liveOf(ctx, w.Object, workloads.Blank(m.Content, workloads.Kinds))
	if unlisted {
		w.notes = append(w.notes, "Its kind cannot be listed, so it is taken to be new, and to replace any pods that it has.")
	}
	if _, recreated := workloads.Hook(written); !recreated || w.Kind != "Job" {
		w.live = live
	}
	w.outcomes = workloads.Apply(m.Content, written, w.live)
	if !samePlacement(w.outcomes[0], w.outcomes[len(w.outcomes)-1]) {
		w.notes = append(w.notes, "Its manifest leaves out a field, and the cluster does not record whether applying it removes that. The plan takes it to.")
	}
	return w, err
}

// deleteWorkload returns nil for an object of another kind.
func (f *fleet) deleteWorkload(ctx context.Context, object diagnose.Object) (*workload, error) {
	example, isWorkload := exampleOf(object.Kind)
	if !isWorkload {
		return nil, nil
	}
	w := &workload{Object: object, live: example.DeepCopyObject().(client.Object)}
	live, unlisted, err := f.liveOf(ctx, object, w.live)
	if unlisted {
		w.live.SetNamespace(object.Namespace)
		w.live.SetName(object.Name)
		w.notes = append(w.notes, "Its kind cannot be listed, so it is taken to exist.")
	} else if live == nil {
		return nil, fmt.Errorf("--delete: the cluster has no %s %s in namespace %s", object.Kind, text.Quote(object.Name), text.Quote(object.Namespace))
	}
	return w, err
}

// makesPods tells whether it may make pods that it would not have made anyway.
func (w *workload) makesPods() bool {
	return w.Kind != kindPDB && slices.ContainsFunc(w.outcomes, func(outcome client.Object) bool {
		return w.live == nil || len(workloadChanges(w.live, outcome)) > 0
	})
}

// placesOtherwise tells whether an outcome's pods may go elsewhere than today's, or take other room.
func (w *workload) placesOtherwise(outcome client.Object) bool {
	return w.live == nil || !samePlacement(outcome, w.live)
}

func samePlacement(a, b client.Object) bool {
	return equality.Semantic.DeepEqual(placement(podspec.Template(a).Spec), placement(podspec.Template(b).Spec))
}

// placement is what the scheduler reads of a template, with no field that the API server may have filled in.
func placement(spec corev1.PodSpec) corev1.PodSpec {
	footprint := func(c corev1.Container, _ int) corev1.Container {
		return corev1.Container{Resources: c.Resources, RestartPolicy: c.RestartPolicy, Ports: lo.Map(c.Ports, func(port corev1.ContainerPort, _ int) corev1.ContainerPort {
			if spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
			return corev1.ContainerPort{HostPort: port.HostPort, HostIP: port.HostIP, Protocol: cmp.Or(port.Protocol, corev1.ProtocolTCP)}
		})}
	}
	return corev1.PodSpec{
		NodeName: spec.NodeName, NodeSelector: spec.NodeSelector, Affinity: spec.Affinity, Tolerations: spec.Tolerations, HostNetwork: spec.HostNetwork,
		PriorityClassName: spec.PriorityClassName, RuntimeClassName: spec.RuntimeClassName, Overhead: spec.Overhead, Resources: spec.Resources,
		Containers: lo.Map(spec.Containers, footprint), InitContainers: lo.Map(spec.InitContainers, footprint),
	}
}

// changesKarpenter tells whether the workload is Karpenter's controller, and gets another image or other settings.
func (w *workload) changesKarpenter() bool {
	settings := func(object client.Object) []corev1.Container {
		return lo.FilterMap(podspec.Template(object).Spec.Containers, func(c corev1.Container, _ int) (corev1.Container, bool) {
			// The API server adds defaults to valueFrom.
			variables := lo.Map(c.Env, func(v corev1.EnvVar, _ int) corev1.EnvVar { return corev1.EnvVar{Name: v.Name, Value: v.Value} })
			return corev1.Container{Image: c.Image, Args: c.Args, Env: variables, EnvFrom: c.EnvFrom}, isKarpenter(c)
		})
	}
	var today []corev1.Container
	if w.live != nil {
		today = settings(w.live)
	}
	return slices.ContainsFunc(w.outcomes, func(outcome client.Object) bool { return !equality.Semantic.DeepEqual(settings(outcome), today) })
}

// isKarpenter goes by a variable that the official chart always sets.
func isKarpenter(c corev1.Container) bool {
	return slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "KARPENTER_SERVICE" })
}
