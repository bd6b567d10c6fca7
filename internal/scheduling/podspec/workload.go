package podspec

import (
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// Ref names a workload. It converts to a diagnose.Object.
type Ref struct{ Kind, Namespace, Name string }

// Workload returns what a user edits to change a pod, which is the pod itself if it has no controller. A Deployment is
// told from its ReplicaSet's name, so that nobody need keep every ReplicaSet in memory.
func Workload(pod *corev1.Pod) Ref {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil {
		return Ref{"Pod", pod.Namespace, pod.Name}
	}
	if name, hashed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); hashed && owner.Kind == "ReplicaSet" {
		return Ref{"Deployment", pod.Namespace, name}
	}
	return Ref{owner.Kind, pod.Namespace, owner.Name}
}

// Template returns what an object of a built-in kind makes its pods from, and shares memory with it. A pod is its own
// template, and any other object has an empty one.
func Template(object runtime.Object) corev1.PodTemplateSpec {
	switch object := object.(type) {
	case *appsv1.DaemonSet:
		return object.Spec.Template
	case *appsv1.Deployment:
		return object.Spec.Template
	case *appsv1.StatefulSet:
		return object.Spec.Template
	case *appsv1.ReplicaSet:
		return object.Spec.Template
	case *batchv1.Job:
		return object.Spec.Template
	case *batchv1.CronJob:
		return object.Spec.JobTemplate.Spec.Template
	case *corev1.ReplicationController:
		return lo.FromPtr(object.Spec.Template)
	case *corev1.Pod:
		return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: object.Labels, Annotations: object.Annotations}, Spec: object.Spec}
	}
	return corev1.PodTemplateSpec{}
}
