package agent

import (
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// ManagedNodeName is the name of the node that is not Karpenter's.
const ManagedNodeName = "managed.ec2.internal"

// ManagedNode is a node of an EKS managed node group. Its taint, which the official chart tolerates, keeps workloads off.
func ManagedNode(zone awssim.Zone, kubelet *PortForwarder) *corev1.Node {
	size := corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("2"), corev1.ResourceMemory: resource.MustParse("7Gi"),
		corev1.ResourceEphemeralStorage: resource.MustParse("20Gi"), corev1.ResourcePods: resource.MustParse("29"),
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: ManagedNodeName, Labels: map[string]string{
			"eks.amazonaws.com/nodegroup": "system", corev1.LabelHostname: ManagedNodeName,
			corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelInstanceTypeStable: "m5.large",
			corev1.LabelTopologyRegion: zone.Region(), corev1.LabelTopologyZone: zone.Name, awsv1.LabelTopologyZoneID: zone.ID,
		}},
		Spec: corev1.NodeSpec{
			ProviderID: "aws:///" + zone.Name + "/i-0managed",
			Taints:     []corev1.Taint{{Key: "CriticalAddonsOnly", Value: "true", Effect: corev1.TaintEffectNoSchedule}},
		},
		Status: corev1.NodeStatus{
			Capacity: size, Allocatable: size, Conditions: readyNode(),
			Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: "127.0.0.1"}},
			DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: kubelet.port()}},
			NodeInfo:        corev1.NodeSystemInfo{OperatingSystem: "linux", Architecture: "amd64", KubeletVersion: kubeletVersion},
		},
	}
}

// isController is true of the one pod that is not acted out: the environment runs its process, and reports on it.
func isController(pod *corev1.Pod) bool {
	return pod.Spec.NodeName == ManagedNodeName && pod.Namespace == metav1.NamespaceSystem && pod.Spec.ServiceAccountName == "karpenter"
}
