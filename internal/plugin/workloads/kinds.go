package workloads

import (
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// Kinds are those that Apply and Validate take: the built-in ones that make pods, and the budgets that guard those.
var Kinds = []client.Object{
	&appsv1.Deployment{}, &appsv1.StatefulSet{}, &appsv1.DaemonSet{}, &appsv1.ReplicaSet{}, &batchv1.Job{}, &batchv1.CronJob{},
	&corev1.Pod{}, &corev1.ReplicationController{}, &policyv1.PodDisruptionBudget{},
}

// Blank returns an empty object of a manifest's kind and version, or nil if that is not among the examples.
func Blank(manifest map[string]any, examples []client.Object) client.Object {
	for _, example := range examples {
		if apiVersion, kind := snapshot.KindOf(example).ToAPIVersionAndKind(); manifest["apiVersion"] == apiVersion && manifest["kind"] == kind {
			return example.DeepCopyObject().(client.Object)
		}
	}
	return nil
}
