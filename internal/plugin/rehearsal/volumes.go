package rehearsal

import (
	"context"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// storageKey names a PersistentVolumeClaim or, with no namespace, a PersistentVolume.
type storageKey = client.ObjectKey

// bindClaim stores a claim as bound to a new volume, which nodes with the labels of any one of the terms can use.
func (w *world) bindClaim(claim *corev1.PersistentVolumeClaim, source corev1.PersistentVolumeSource, terms []corev1.NodeSelectorTerm) {
	made := &corev1.PersistentVolume{Name: "for-" + claim.Namespace + "-" + claim.Name, Spec: corev1.PersistentVolumeSpec{
		PersistentVolumeSource: source, NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}}}
	claim.Spec.VolumeName, claim.Status.Phase = made.Name, corev1.ClaimBound
	claim.Annotations = lo.Assign(claim.Annotations, map[string]string{volume.AnnBindCompleted: "yes"})
	w.storage[client.ObjectKeyFromObject(made)], w.storage[client.ObjectKeyFromObject(claim)] = made, claim
}

// provideVolumes makes the EBS volumes that a pod's claims wait for, in the zone of its node.
func (w *world) provideVolumes(ctx context.Context, p *pod) {
	zone, kube := p.node.machine.Zone, &view{world: w}
	for _, v := range p.Spec.Volumes {
		claim, class := &corev1.PersistentVolumeClaim{}, &storagev1.StorageClass{}
		if v.PersistentVolumeClaim == nil || zone == "" ||
			kube.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: v.PersistentVolumeClaim.ClaimName}, claim) != nil || claim.Spec.VolumeName != "" ||
			kube.Get(ctx, client.ObjectKey{Name: lo.FromPtr(claim.Spec.StorageClassName)}, class) != nil || !strings.Contains(class.Provisioner, "ebs") {
			continue
		}
		w.bindClaim(claim, corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: class.Provisioner}},
			[]corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{in(corev1.LabelTopologyZone, zone)}}})
		p.volumesKnown = false
	}
}

func in(key, value string) corev1.NodeSelectorRequirement {
	return corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}
}

// zoneSuitsVolumes is false only if the pod's volumes rule the zone out.
func (w *world) zoneSuitsVolumes(ctx context.Context, p *pod, zone string) bool {
	if !p.volumesKnown && podspec.HasClaims(p.Pod) {
		// The scheduler meets any error again.
		p.volumes, _ = scheduler.NewVolumeTopology(w.respelling.Client(&view{world: w})).GetRequirements(ctx, p.Pod)
	}
	p.volumesKnown = true
	return len(p.volumes) == 0 || zone == "" || slices.ContainsFunc(p.volumes, func(wanted scheduling.Requirements) bool {
		return !wanted.Has(corev1.LabelTopologyZone) || wanted.Get(corev1.LabelTopologyZone).Has(zone)
	})
}
