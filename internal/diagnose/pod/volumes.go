package pod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about volumes that keep a pod waiting whatever node it gets.

const ebsDriver = "ebs.csi.aws.com"

// A podVolume is one of the pod's claims. It has a volume once it is bound, and until then it may have a class.
type podVolume struct {
	claim  *corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	class  *storagev1.StorageClass
}

// volumes leaves out what does not exist.
func (q *inquiry) volumes(ctx context.Context) []podVolume {
	return lo.FilterMap(q.pod.Spec.Volumes, func(written corev1.Volume, _ int) (podVolume, bool) {
		v := q.volume(ctx, written)
		return v, v.claim != nil
	})
}

func (q *inquiry) volume(ctx context.Context, written corev1.Volume) podVolume {
	claim, err := volumeutils.GetPersistentVolumeClaim(ctx, q.client, q.pod, written)
	if q.fail(client.IgnoreNotFound(err)); err != nil || claim == nil {
		return podVolume{}
	}
	if claim.Spec.VolumeName != "" {
		return podVolume{claim: claim, volume: get[corev1.PersistentVolume](ctx, q, claim.Spec.VolumeName)}
	}
	return podVolume{claim: claim, class: get[storagev1.StorageClass](ctx, q, lo.FromPtr(claim.Spec.StorageClassName))}
}

// get returns an object that has no namespace, or nil.
func get[T any, P interface {
	*T
	client.Object
}](ctx context.Context, q *inquiry, name string) P {
	if name == "" {
		return nil
	}
	object := P(new(T))
	err := q.client.Get(ctx, client.ObjectKey{Name: name}, object)
	q.fail(client.IgnoreNotFound(err))
	return lo.Ternary(err == nil, object, nil)
}

// topology returns the terms that say where the volume can be, and where they are written.
func (v podVolume) topology() (object diagnose.Object, field string, terms []corev1.NodeSelectorTerm) {
	switch {
	case v.volume != nil && v.volume.Spec.NodeAffinity != nil && v.volume.Spec.NodeAffinity.Required != nil:
		return diagnose.Object{Kind: "PersistentVolume", Name: v.volume.Name}, "spec.nodeAffinity", v.volume.Spec.NodeAffinity.Required.NodeSelectorTerms
	case v.class != nil:
		return diagnose.Object{Kind: "StorageClass", Name: v.class.Name}, "allowedTopologies", allowedTerms(v.class)
	}
	return diagnose.Object{}, "", nil
}

func allowedTerms(class *storagev1.StorageClass) []corev1.NodeSelectorTerm {
	return lo.Map(class.AllowedTopologies, func(term corev1.TopologySelectorTerm, _ int) corev1.NodeSelectorTerm {
		return corev1.NodeSelectorTerm{MatchExpressions: lo.Map(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement, _ int) corev1.NodeSelectorRequirement {
			return corev1.NodeSelectorRequirement{Key: r.Key, Operator: corev1.NodeSelectorOpIn, Values: r.Values}
		})}
	})
}

// driver returns the CSI driver that serves a class. The EBS driver has taken over from the built-in plugin.
func driver(class *storagev1.StorageClass) string {
	return lo.Ternary(class.Provisioner == "kubernetes.io/aws-ebs", ebsDriver, class.Provisioner)
}

func (v podVolume) object() diagnose.Object {
	return diagnose.Object{Kind: "PersistentVolumeClaim", Namespace: v.claim.Namespace, Name: v.claim.Name}
}

func volumeExplanation(object diagnose.Object, field, statement, advice string, waiting Waiting) Explanation {
	return Explanation{Cause: CauseVolume, Summary: statement + ".", Conflict: []Constraint{newConstraint(object, field, statement)},
		Fixes: []diagnose.Fix{{Text: advice}}, Waiting: waiting}
}

func (q *inquiry) blockedVolume(ctx context.Context) (Explanation, bool) {
	for _, v := range q.volumes(ctx) {
		if holder := q.holder(ctx, v.claim); holder != nil {
			return volumeExplanation(v.object(), "spec.accessModes", fmt.Sprintf("volume %s is ReadWriteOncePod, and pod %s uses it", v.claim.Name, holder.Name),
				"Give each pod a claim of its own. For a rollout, use the strategy Recreate.", WaitingHelpsIfFreed), true
		}
		if v.class == nil || lo.FromPtr(v.class.VolumeBindingMode) != storagev1.VolumeBindingWaitForFirstConsumer {
			continue
		}
		if ids := q.unusableZoneIDs(ctx, v.class); len(ids) > 0 {
			return q.byZoneID(v, ids), true
		}
		if v.claim.Annotations[volumehelpers.AnnSelectedNode] != "" {
			return q.unprovisioned(ctx, v), true
		}
	}
	return Explanation{}, false
}

// holder returns the pod that has a claim to itself, or nil.
func (q *inquiry) holder(ctx context.Context, claim *corev1.PersistentVolumeClaim) *corev1.Pod {
	if !slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		return nil
	}
	var pods corev1.PodList
	q.fail(q.client.List(ctx, &pods, client.InNamespace(claim.Namespace)))
	return lo.FindOrElse(lo.ToSlicePtr(pods.Items), nil, func(other *corev1.Pod) bool {
		return other.UID != q.pod.UID && podutils.IsActive(other) &&
			slices.ContainsFunc(other.Spec.Volumes, func(v corev1.Volume) bool { return lo.FromPtr(v.PersistentVolumeClaim).ClaimName == claim.Name })
	})
}

// unusableZoneIDs returns the AZ IDs of a class that selects by nothing else. The provisioner matches a class against
// the topology keys that the driver reports for the pod's node, and the EBS driver does not report that one.
func (q *inquiry) unusableZoneIDs(ctx context.Context, class *storagev1.StorageClass) []string {
	var ids []string
	for _, term := range lo.Ternary(driver(class) == ebsDriver, allowedTerms(class), nil) {
		byID, found := lo.Find(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == awsv1.LabelTopologyZoneID })
		if !found {
			return nil
		}
		ids = append(ids, byID.Values...)
	}
	if len(ids) == 0 {
		return nil
	}
	var nodes storagev1.CSINodeList
	q.fail(q.client.List(ctx, &nodes))
	reported := slices.ContainsFunc(nodes.Items, func(node storagev1.CSINode) bool {
		return slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool {
			return d.Name == ebsDriver && slices.Contains(d.TopologyKeys, awsv1.LabelTopologyZoneID)
		})
	})
	return lo.Ternary(reported, nil, sorted(ids))
}

func (q *inquiry) byZoneID(v podVolume, ids []string) Explanation {
	names := lo.Map(ids, func(id string, _ int) string { return cmp.Or(q.zones.Name(id), "the name of "+id) })
	return volumeExplanation(diagnose.Object{Kind: "StorageClass", Name: v.class.Name}, "allowedTopologies",
		fmt.Sprintf("the EBS driver cannot provision volume %s: StorageClass %s selects by AZ ID with WaitForFirstConsumer, and the driver does not report a node's AZ ID", v.claim.Name, v.class.Name),
		fmt.Sprintf("In its allowedTopologies, write the key %s with %s.", corev1.LabelTopologyZone, text.Series(names, 6, "and")), WaitingWillNotHelp)
}

// unprovisioned is for a claim for which kube-scheduler has chosen a node. The pod is bound once the volume exists.
func (q *inquiry) unprovisioned(ctx context.Context, v podVolume) Explanation {
	name, provisioner := v.claim.Annotations[volumehelpers.AnnSelectedNode], driver(v.class)
	statement := fmt.Sprintf("claim %s waits for %s to create its volume", v.claim.Name, provisioner)
	out := diagnosis{waiting: WaitingUnlikely, fixes: []diagnose.Fix{{Text: "Check that its controller runs and is allowed to create volumes. The claim's events have its errors."}}}
	patience, waited := time.Minute, q.since(q.pod.CreationTimestamp, v.claim.CreationTimestamp)
	node, exists := lo.Find(q.nodes, func(n *state.StateNode) bool { return n.Node != nil && n.Node.Name == name })
	pool := ""
	if exists {
		pool = node.Labels()[karpv1.NodePoolLabelKey]
		waited = min(waited, q.since(node.Node.CreationTimestamp))
		registered := slices.ContainsFunc(lo.FromPtr(get[storagev1.CSINode](ctx, q, name)).Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == provisioner })
		if !registered && strings.Contains(provisioner, "csi") {
			a := q.csiAgent(ctx, node, provisioner)
			a.complete(q, &out)
			statement, patience = statement+", and that driver is not registered on the pod's node", a.patience()
		}
	}
	if waited < patience {
		return tooEarly(pool, "%s", statement)
	}
	return Explanation{Cause: CauseVolume, NodePool: pool, Summary: sentences(statement+".", out.source), Fixes: out.fixes, Waiting: out.waiting,
		Conflict: append([]Constraint{newConstraint(v.object(), "status.phase", statement)}, out.origins...)}
}

// missingStaticVolume is for a pod that has had a node for a while. Until then, an agent there may be about to publish a disk.
func (q *inquiry) missingStaticVolume(ctx context.Context) (Explanation, bool) {
	for _, v := range q.volumes(ctx) {
		if v.class == nil || v.class.Provisioner != volumehelpers.NotSupportedProvisioner {
			continue
		}
		var volumes corev1.PersistentVolumeList
		q.fail(q.client.List(ctx, &volumes))
		if !slices.ContainsFunc(volumes.Items, func(pv corev1.PersistentVolume) bool {
			return pv.Spec.StorageClassName == v.class.Name && pv.Status.Phase == corev1.VolumeAvailable
		}) {
			return volumeExplanation(v.object(), "spec.storageClassName",
				fmt.Sprintf("claim %s can get no volume: StorageClass %s has no provisioner, and no PersistentVolume of that class is Available", v.claim.Name, v.class.Name),
				"Create such a PersistentVolume, or make the claim again with a StorageClass that has a provisioner.", WaitingUnlikely), true
		}
	}
	return Explanation{}, false
}

// unboundAdvice is for a volume that makes Karpenter ignore the pod.
func (v podVolume) unboundAdvice() string {
	switch {
	case v.claim == nil:
		return "Create the claim, or correct its name in the pod."
	case !v.claim.DeletionTimestamp.IsZero():
		return "Delete the pods that use the claim, so that it can go and be made again."
	case v.claim.Spec.VolumeName != "":
		return fmt.Sprintf("Check PersistentVolume %s: it must exist, and be bound to this claim.", v.claim.Spec.VolumeName)
	case lo.FromPtr(v.claim.Spec.StorageClassName) == "":
		return "Make the claim again with a storageClassName, or mark a StorageClass as the default."
	case v.class == nil:
		return fmt.Sprintf("Create StorageClass %s, or make the claim again with one that exists.", *v.claim.Spec.StorageClassName)
	}
	return fmt.Sprintf("Check that %s runs and can create the volume, or use a StorageClass with volumeBindingMode: WaitForFirstConsumer.", driver(v.class))
}
