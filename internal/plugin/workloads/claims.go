package workloads

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// bringClaims gives a named pod a volume for each of a StatefulSet's templates, and adds the claims that it would find
// and the cluster lacks. A volume whose zone cannot be foreseen is taken out, since Karpenter would wait for it forever.
func (p *play) bringClaims(pod *corev1.Pod, templates ...corev1.PersistentVolumeClaim) {
	var volumes []corev1.Volume
	for _, template := range templates {
		if name := template.Name + "-" + pod.Name; p.bring(name, &template) {
			volumes = append(volumes, corev1.Volume{Name: template.Name, PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
		}
	}
	for _, volume := range pod.Spec.Volumes {
		keep := true
		switch {
		case slices.ContainsFunc(templates, func(template corev1.PersistentVolumeClaim) bool { return template.Name == volume.Name }):
			keep = false
		case volume.PersistentVolumeClaim != nil:
			written, _ := p.Cluster.Claims.get(p.Namespace, volume.PersistentVolumeClaim.ClaimName)
			keep = p.bring(volume.PersistentVolumeClaim.ClaimName, written)
		case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
			keep = p.bring(pod.Name+"-"+volume.Name, &corev1.PersistentVolumeClaim{Spec: volume.Ephemeral.VolumeClaimTemplate.Spec,
				OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}})
		}
		if keep {
			volumes = append(volumes, volume)
		}
	}
	if len(templates) > 0 || len(volumes) < len(pod.Spec.Volumes) {
		pod.Spec.Volumes = volumes
	}
}

// bring adds a claim unless there is one of that name. from is nil if nothing makes it. It reports whether the volume counts.
func (p *play) bring(name string, from *corev1.PersistentVolumeClaim) bool {
	key := types.NamespacedName{Namespace: p.Namespace, Name: name}
	switch {
	case p.Cluster.Claims.Unlisted || p.StorageClasses.Unlisted:
		p.note("Its volumes are not counted, as claims or StorageClasses cannot be listed.")
		return false
	case p.Cluster.Claims.Live[key] != nil:
		live := p.Cluster.Claims.Live[key]
		return live.Spec.VolumeName != "" || live.DeletionTimestamp != nil || p.foresees(live.Spec)
	case p.claimed[key] || from == nil:
		return true
	}
	claim := &corev1.PersistentVolumeClaim{Namespace: p.Namespace, Name: name, UID: p.uid("PersistentVolumeClaim", name), OwnerReferences: from.OwnerReferences,
		Spec: from.Spec, Status: corev1.PersistentVolumeClaimStatus{Phase: corev1.ClaimPending}}
	if class, named := from.Annotations[corev1.BetaStorageClassAnnotation]; named {
		claim.Spec.StorageClassName = &class
	} else if claim.Spec.StorageClassName == nil {
		claim.Spec.StorageClassName = p.defaultClass()
	}
	if !p.foresees(claim.Spec) {
		return false
	}
	p.claimed[key], p.Rollout.Claims = true, append(p.Rollout.Claims, claim)
	return true
}

// foresees tells whether the zone of a claim's volume follows from its pod's node, and notes it if not.
func (p *play) foresees(claim corev1.PersistentVolumeClaimSpec) bool {
	why := p.unforeseeable(claim)
	if why != "" {
		p.note("The zone of its new volumes is not counted, as %s.", why)
	}
	return why == ""
}

// defaultClass is the newest that is so marked, or nil.
func (p *play) defaultClass() *string {
	marked := lo.Filter(p.StorageClasses.in(""), func(class *storagev1.StorageClass, _ int) bool {
		return class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" || class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
	})
	if len(marked) == 0 {
		return nil
	}
	return &lo.MaxBy(marked, func(a, b *storagev1.StorageClass) bool { return b.CreationTimestamp.Before(&a.CreationTimestamp) }).Name
}

func (p *play) unforeseeable(claim corev1.PersistentVolumeClaimSpec) string {
	name := lo.FromPtr(claim.StorageClassName)
	key := types.NamespacedName{Name: name}
	class := p.StorageClasses.Live[key]
	switch {
	case claim.VolumeName != "" || (class == nil || class.Provisioner == "kubernetes.io/no-provisioner") && p.hasSpareVolume(name):
		return "they are bound to PersistentVolumes that are made by hand"
	case class == nil && p.StorageClasses.Applied[key] != nil:
		return "StorageClass " + name + " is new"
	case class != nil && lo.FromPtr(class.VolumeBindingMode) != storagev1.VolumeBindingWaitForFirstConsumer:
		return "StorageClass " + name + " picks one before the pod has a node"
	}
	return ""
}

func (p *play) hasSpareVolume(class string) bool {
	spare := func(_ types.NamespacedName, volume *corev1.PersistentVolume) bool {
		return volume.Spec.StorageClassName == class && (volume.Status.Phase == "" || volume.Status.Phase == corev1.VolumeAvailable)
	}
	return len(lo.PickBy(p.Volumes.Live, spare))+len(lo.PickBy(p.Volumes.Applied, spare)) > 0
}
