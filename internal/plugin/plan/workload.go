package plan

import (
	"cmp"
	"errors"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// workloadKinds are the built-in kinds that make pods, by apiVersion and kind.
var workloadKinds = map[metav1.TypeMeta]client.Object{
	{APIVersion: "apps/v1", Kind: "DaemonSet"}:        &appsv1.DaemonSet{},
	{APIVersion: "apps/v1", Kind: "Deployment"}:       &appsv1.Deployment{},
	{APIVersion: "apps/v1", Kind: "StatefulSet"}:      &appsv1.StatefulSet{},
	{APIVersion: "apps/v1", Kind: "ReplicaSet"}:       &appsv1.ReplicaSet{},
	{APIVersion: "batch/v1", Kind: "Job"}:             &batchv1.Job{},
	{APIVersion: "batch/v1", Kind: "CronJob"}:         &batchv1.CronJob{},
	{APIVersion: "v1", Kind: "Pod"}:                   &corev1.Pod{},
	{APIVersion: "v1", Kind: "ReplicationController"}: &corev1.ReplicationController{},
}

// A workload is one of the input's, beside the cluster's.
type workload struct {
	// Object has the name NAMESPACE/NAME.
	diagnose.Object
	// live is nil if the workload is new, or its kind may not be listed.
	live client.Object
	// outcomes are what applying it may store, likeliest first.
	outcomes []client.Object
	// changed is set if it may make pods that it would not have made anyway.
	changed bool
}

// errUnmergeable stands for the libraries' errors, which quote the manifest.
var errUnmergeable = errors.New("the API server would not take it as it is written")

// apply works out what becomes of the workload. written is content, decoded.
func (w *workload) apply(content map[string]any, written client.Object) error {
	w.outcomes, w.changed = []client.Object{written}, true
	if w.live == nil {
		return nil
	}
	merged, err := mergeAsKubectl(content, w.live)
	if err != nil {
		return errUnmergeable
	}
	// Another tool removes what its own record says that it wrote before, which may be all that the manifest leaves out.
	if w.outcomes = append(w.outcomes, merged); appliedByKubectl(w.live) {
		w.outcomes = w.outcomes[1:]
	}
	w.changed = slices.ContainsFunc(w.outcomes, w.placesOtherwise) ||
		!equality.Semantic.DeepEqual(snapshot.Content(merged)["spec"], snapshot.Content(w.live)["spec"])
	return nil
}

func appliedByKubectl(live client.Object) bool {
	return lo.HasKey(live.GetAnnotations(), corev1.LastAppliedConfigAnnotation) && !slices.ContainsFunc(live.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Subresource == "" && (entry.Manager == "helm" || entry.Operation == metav1.ManagedFieldsOperationApply)
	})
}

// mergeAsKubectl is kubectl apply's merge for a built-in kind.
func mergeAsKubectl(content map[string]any, live client.Object) (client.Object, error) {
	schema, err := strategicpatch.NewPatchMetaFromStruct(live)
	if err != nil {
		return nil, err
	}
	// What was decoded from JSON always encodes.
	modified, current := lo.Must(json.Marshal(content)), snapshot.Content(live)
	stored := lo.Must(json.Marshal(current))
	patch, err := strategicpatch.CreateThreeWayMergePatch([]byte(live.GetAnnotations()[corev1.LastAppliedConfigAnnotation]), modified, stored, schema, true)
	if err != nil {
		return nil, err
	}
	patched, err := strategicpatch.StrategicMergePatchUsingLookupPatchMeta(stored, patch, schema)
	if err != nil {
		return nil, err
	}
	merged, _ := blankWorkload(current)
	return merged, json.Unmarshal(patched, merged)
}

func blankWorkload(content map[string]any) (client.Object, bool) {
	apiVersion, _ := content["apiVersion"].(string)
	example, known := workloadKinds[metav1.TypeMeta{APIVersion: apiVersion, Kind: identify(content).Kind}]
	if !known {
		return nil, false
	}
	return example.DeepCopyObject().(client.Object), true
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
			// The official chart always sets this one.
			isKarpenter := slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == "KARPENTER_SERVICE" })
			return corev1.Container{Image: c.Image, Args: c.Args, Env: variables, EnvFrom: c.EnvFrom}, isKarpenter
		})
	}
	var today []corev1.Container
	if w.live != nil {
		today = settings(w.live)
	}
	return slices.ContainsFunc(w.outcomes, func(outcome client.Object) bool { return !equality.Semantic.DeepEqual(settings(outcome), today) })
}
