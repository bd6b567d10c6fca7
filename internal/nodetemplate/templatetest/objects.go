// Package templatetest builds pools, claims and nodes for unit tests. Claims come from Karpenter's own code.
package templatetest

import (
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
)

// Taint reads "key[=value]:Effect".
func Taint(text string) corev1.Taint {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	return corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
}

// Taints reads several.
func Taints(texts ...string) []corev1.Taint {
	return lo.Map(texts, func(text string, _ int) corev1.Taint { return Taint(text) })
}

// Class is an EC2NodeClass of the given family.
func Class(family, userData string) *awsv1.EC2NodeClass {
	return &awsv1.EC2NodeClass{
		ObjectMeta: metav1.ObjectMeta{Name: "main"},
		Spec:       awsv1.EC2NodeClassSpec{AMIFamily: &family, UserData: lo.EmptyableToPtr(userData)},
	}
}

// Pool has the label team=a, the annotation owner=ops, the taint dedicated=a:NoSchedule,
// the startup taint cni:NoSchedule and a requirement on the label tier.
func Pool(mode apis.SyncMode) *karpv1.NodePool {
	pool := &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: "main", UID: "pool-uid", Annotations: map[string]string{apis.TemplateSyncAnnotation: string(mode)}}}
	pool.Spec.Template = karpv1.NodeClaimTemplate{
		ObjectMeta: karpv1.ObjectMeta{Labels: map[string]string{"team": "a"}, Annotations: map[string]string{"owner": "ops"}},
		Spec: karpv1.NodeClaimTemplateSpec{
			Taints:        Taints("dedicated=a:NoSchedule"),
			StartupTaints: Taints("cni:NoSchedule"),
			NodeClassRef:  &karpv1.NodeClassReference{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass", Name: "main"},
			Requirements:  []karpv1.NodeSelectorRequirementWithMinValues{{Key: "tier", Operator: corev1.NodeSelectorOpIn, Values: []string{"gold"}}},
		},
	}
	return Rehash(pool)
}

// Rehash annotates the pool with its hash, as Karpenter does soon after an edit.
func Rehash(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Annotations[karpv1.NodePoolHashAnnotationKey] = pool.Hash()
	pool.Annotations[karpv1.NodePoolHashVersionAnnotationKey] = karpv1.NodePoolHashVersion
	return pool
}

// Launch returns a claim of the pool and its node, registered and with the startup taints gone.
func Launch(pool *karpv1.NodePool) (*karpv1.NodeClaim, *corev1.Node) {
	source := scheduling.NewNodeClaimTemplate(pool.DeepCopy())
	source.IsStaticNodeClaim = true
	claim := source.ToNodeClaim()
	claim.Name, claim.UID = "claim", "claim-uid"
	claim.Labels = lo.Assign(map[string]string{karpv1.CapacityTypeLabelKey: "spot", awsv1.LabelTopologyZoneID: "use1-az4"}, claim.Labels)
	claim.Annotations[awsv1.AnnotationEC2NodeClassHash] = "1"
	claim.Status.ProviderID, claim.Status.NodeName = "aws:///us-east-1a/i-1", "node"
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeLaunched)
	claim.StatusConditions().SetTrue(karpv1.ConditionTypeRegistered)
	return claim, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: "node", UID: "node-uid", Finalizers: []string{karpv1.TerminationFinalizer},
			Labels:      lo.Assign(claim.Labels, map[string]string{karpv1.NodeRegisteredLabelKey: "true"}),
			Annotations: maps.Clone(claim.Annotations),
		},
		Spec:   corev1.NodeSpec{ProviderID: claim.Status.ProviderID, Taints: slices.Clone(claim.Spec.Taints)},
		Status: corev1.NodeStatus{Allocatable: Resources("cpu=2", "memory=8Gi", "pods=10")},
	}
}

// DaemonSet is kube-system/agent, which tolerates everything and selects one label.
func DaemonSet(key, value string) *appsv1.DaemonSet {
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent", UID: "agent-uid"}}
	set.Spec.Template.Spec.NodeSelector = map[string]string{key: value}
	set.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return set
}

// Resources reads "name=quantity".
func Resources(texts ...string) corev1.ResourceList {
	return lo.Associate(texts, func(text string) (corev1.ResourceName, resource.Quantity) {
		name, quantity, _ := strings.Cut(text, "=")
		return corev1.ResourceName(name), resource.MustParse(quantity)
	})
}

// Pod is default/web, running on the node of [Launch] with these requests.
func Pod(requests ...string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "web"},
		Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: Resources(requests...)}}}},
		Status:     corev1.PodStatus{Phase: corev1.PodRunning},
	}
}

// DaemonPod is the DaemonSet's pod on a node, with the requests that admission has given it.
func DaemonPod(set *appsv1.DaemonSet, node string, requests ...string) *corev1.Pod {
	pod := Pod(requests...)
	pod.Namespace, pod.Name, pod.Spec.NodeName = set.Namespace, set.Name+"-"+node, node
	pod.Labels = map[string]string{"pod-template-generation": set.Annotations[appsv1.DeprecatedTemplateGeneration]}
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	pod.Spec.NodeSelector, pod.Spec.Tolerations = set.Spec.Template.Spec.NodeSelector, set.Spec.Template.Spec.Tolerations
	return pod
}

// Volume returns a PersistentVolume that requires a label of its node, and a claim of the same name that is bound to it.
func Volume(name, key, value string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name, Annotations: map[string]string{volume.AnnBindCompleted: "yes"}}}
	claim.Spec.VolumeName = name
	term := corev1.NodeSelectorTerm{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}}
	return claim, &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{term}}}},
	}
}

// Mount gives the pod the volume of a claim.
func Mount(pod *corev1.Pod, claim string) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}}
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim, VolumeSource: source})
}
