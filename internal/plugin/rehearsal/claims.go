package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// checkClaims sets aside the pods that kube-scheduler refuses before it looks at any node. Upstream's scheduler, which
// stands in for it, does not check that. Of two pods that want a claim to themselves, the earlier gets it.
func (w *world) checkClaims(ctx context.Context, pods []*pod) (free, barred []*pod) {
	promised := map[storageKey]*pod{}
	return lo.FilterReject(pods, func(p *pod, _ int) bool {
		var sole []storageKey
		p.barred = ""
		for _, volume := range podspec.ClaimVolumes(p.Pod) {
			key := storageKey{Namespace: p.Namespace, Name: p.Name + "-" + volume.Name}
			if volume.PersistentVolumeClaim != nil {
				key.Name = volume.PersistentVolumeClaim.ClaimName
			}
			// Such a claim is made anew with its pod.
			remade := volume.Ephemeral != nil || podutils.IsOwnedByStatefulSet(p.Pod) && strings.HasSuffix(key.Name, "-"+p.Name)
			claim, fault := w.readClaim(ctx, key, remade)
			if fault == "" && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
				if sole = append(sole, key); promised[key] != nil || w.heldByAnother(key, p) {
					fault = "is ReadWriteOncePod, and another pod holds it"
				}
			}
			if fault != "" {
				p.barred = fmt.Sprintf("No node can take it: PersistentVolumeClaim %s %s.", key.Name, fault)
				return false
			}
		}
		for _, key := range sole {
			if !finishes(p) {
				promised[key] = p
			}
		}
		return true
	})
}

// readClaim also says what keeps any pod from using the claim, if anything does.
func (w *world) readClaim(ctx context.Context, key storageKey, remade bool) (claim *corev1.PersistentVolumeClaim, fault string) {
	claim, kube := &corev1.PersistentVolumeClaim{}, &view{world: w}
	err := kube.Get(ctx, key, claim)
	class := lo.FromPtr(claim.Spec.StorageClassName)
	switch {
	case apierrors.IsNotFound(err) && !remade:
		return claim, "does not exist"
	case claim.DeletionTimestamp != nil && !remade:
		return claim, "is being deleted"
	case claim.Status.Phase == corev1.ClaimLost:
		return claim, "has lost its volume"
	case err != nil || claim.Spec.VolumeName != "":
	case class == "":
		return claim, "has no volume, and no StorageClass to make one"
	case apierrors.IsNotFound(kube.Get(ctx, client.ObjectKey{Name: class}, &storagev1.StorageClass{})):
		return claim, "names StorageClass " + class + ", which does not exist"
	}
	return claim, ""
}

func (w *world) heldByAnother(claim storageKey, p *pod) bool {
	return slices.ContainsFunc(w.pods.byNamespace[claim.Namespace], func(other *pod) bool {
		return other != p && other.node != nil && slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool {
			return v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ClaimName == claim.Name
		}) && !finishes(other)
	})
}

// finishes is true of a Job's pod, which lets go of its claims in time.
func finishes(p *pod) bool {
	return lo.FromPtr(metav1.GetControllerOfNoCopy(p.Pod)).Kind == "Job"
}
