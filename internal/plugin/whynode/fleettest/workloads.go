package fleettest

import (
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// ReadyClass has the class as an API server would store it, and Ready. The trial of an edit to a pool needs that.
func (f *Fleet) ReadyClass() {
	f.Class.Status.Conditions = []status.Condition{{Type: status.ConditionReady, Status: metav1.ConditionTrue}}
	f.Class.Spec.SubnetSelectorTerms = []awsv1.SubnetSelectorTerm{{Tags: map[string]string{"cluster": "shop"}}}
	f.Class.Spec.SecurityGroupSelectorTerms = []awsv1.SecurityGroupSelectorTerm{{ID: "sg-1"}}
}

// Deployment adds one with a running pod on each machine, labelled app=name. shape edits its template, and may be nil.
func (f *Fleet) Deployment(name string, on []Machine, shape func(*corev1.PodTemplateSpec), requests ...string) []*corev1.Pod {
	labels := map[string]string{"app": name}
	template := corev1.PodTemplateSpec{Labels: labels, Spec: templatetest.Pod(requests...).Spec}
	template.Spec.NodeName, template.Spec.Containers[0].Name, template.Spec.Containers[0].Image = "", "main", "pause"
	if shape != nil {
		shape(&template)
	}
	f.Objects = append(f.Objects, &appsv1.Deployment{Namespace: "shop", Name: name, UID: types.UID(name),
		Spec: appsv1.DeploymentSpec{Replicas: new(int32(len(on))), Selector: &metav1.LabelSelector{MatchLabels: labels}, Template: template}})
	var pods []*corev1.Pod
	for i, m := range on {
		pod, own := f.Pod(m, fmt.Sprint(name, "-", i)), template.DeepCopy()
		pod.Labels, pod.Annotations, pod.Spec = own.Labels, own.Annotations, own.Spec
		pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey], pod.Spec.NodeName = "abc", m.Node.Name
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: name + "-abc", UID: types.UID(name + "-abc"), Controller: new(true)}}
		pods = append(pods, pod)
	}
	return pods
}

// Volume gives a pod a bound volume in a zone.
func (f *Fleet) Volume(pod *corev1.Pod, zone string) {
	name := "data-" + pod.Name
	pod.Spec.Volumes = []corev1.Volume{{Name: "data", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}
	inZone := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}}}
	f.Objects = append(f.Objects,
		&corev1.PersistentVolumeClaim{Namespace: pod.Namespace, Name: name, Annotations: map[string]string{"pv.kubernetes.io/bind-completed": "yes"},
			Spec: corev1.PersistentVolumeClaimSpec{VolumeName: name}, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimBound}},
		&corev1.PersistentVolume{Name: name, Spec: corev1.PersistentVolumeSpec{
			NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{inZone}}}}})
}
