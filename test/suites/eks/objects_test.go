package eks_test

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

const computeType, nodeGroup = "eks.amazonaws.com/compute-type", "eks.amazonaws.com/nodegroup"

// addNode adds a Ready node with one CPU and room for one pod.
func addNode(name string, labels map[string]string, taints ...corev1.Taint) *corev1.Node {
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("2Gi"), corev1.ResourcePods: resource.MustParse("1")}
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: lo.Assign(labels, map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux"})},
		Spec:       corev1.NodeSpec{ProviderID: "aws:///us-east-1a/i-" + name},
		Status:     corev1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	Create(node)
	// The API server has added the taint not-ready.
	Edit(node, func(node *corev1.Node) { node.Spec.Taints = taints })
	return node
}

// fill takes a node's one place.
func fill(node *corev1.Node) {
	pod := barePod("on-" + node.Name)
	pod.Spec.NodeName = node.Name
	Create(pod)
}

func barePod(name string, options ...PodOption) *corev1.Pod {
	like := Pods(name, 1, options...)
	return &corev1.Pod{ObjectMeta: like.ObjectMeta, Spec: like.Spec.Template.Spec}
}

func scheduledBy(name string) PodOption {
	return func(pod *corev1.PodTemplateSpec) { pod.Spec.SchedulerName = name }
}

func nominate(pod *corev1.Pod, node string) {
	pod = Get(pod)
	pod.Status.NominatedNodeName = node
	Expect(Cluster.Client.Status().Update(context.Background(), pod)).To(Succeed())
}

// addAutoMode adds the pool general-purpose, whose NodeClass is called default, and a full node that has drifted.
func addAutoMode() (*karpv1.NodePool, *karpv1.NodeClaim) {
	pool := NodePool("general-purpose", "default")
	spec := &pool.Spec.Template.Spec
	spec.NodeClassRef = &karpv1.NodeClassReference{Group: "eks.amazonaws.com", Kind: "NodeClass", Name: "default"}
	spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{In("eks.amazonaws.com/instance-category", "c", "m", "r")}
	// Neither this label, which its node lacks, nor this mistake is ours to report.
	pool.Spec.Template.Labels, pool.Annotations = map[string]string{"team": "auto"}, map[string]string{apis.TemplateSyncAnnotation: "Sometimes"}
	labels := map[string]string{karpv1.NodePoolLabelKey: pool.Name, computeType: "auto", corev1.LabelInstanceTypeStable: "c6a.large", corev1.LabelTopologyZone: "us-east-1a"}
	claim := &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "general-purpose-abcde", Labels: labels},
		Spec: karpv1.NodeClaimSpec{NodeClassRef: spec.NodeClassRef, Requirements: spec.Requirements}}
	Create(pool, claim)
	node := addNode("0auto", labels)
	fill(node)
	Edit(node, func(node *corev1.Node) {
		node.Labels[karpv1.NodeRegisteredLabelKey], node.Labels[karpv1.NodeInitializedLabelKey] = "true", "true"
	})
	claim.Status.NodeName, claim.Status.ProviderID = node.Name, node.Spec.ProviderID
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized} {
		claim.StatusConditions().SetTrue(condition)
	}
	claim.StatusConditions().SetTrueWithReason(karpv1.ConditionTypeDrifted, "NodeClassDrift", "NodeClassDrift")
	Expect(Cluster.Client.Status().Update(context.Background(), claim)).To(Succeed())
	return pool, claim
}

func windowsClass() *awsv1.EC2NodeClass {
	class := NodeClass("windows")
	class.Spec.AMISelectorTerms = []awsv1.AMISelectorTerm{{Alias: "windows2022@latest"}}
	return class
}
