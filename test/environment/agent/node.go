package agent

import (
	"slices"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

const (
	mebibyte, gibibyte = 1 << 20, 1 << 30
	kubeletVersion     = "v1.34.3"
)

// NodeName is the name under which an instance registers.
func NodeName(instance awssim.Instance) string { return instance.ID + ".ec2.internal" }

// newNode is what a kubelet registers. Its labels and taints come from the user data alone, never from the zone.
func newNode(instance awssim.Instance, k kubelet) *corev1.Node {
	architecture := lo.Ternary(slices.Contains(instance.Hardware.ProcessorInfo.SupportedArchitectures, ec2types.ArchitectureTypeArm64), "arm64", "amd64")
	capacity, allocatable := resources(instance, int64(k.maxPods))
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: NodeName(instance), Labels: lo.Assign(k.labels, map[string]string{
			corev1.LabelHostname: NodeName(instance), corev1.LabelOSStable: string(k.os), corev1.LabelArchStable: architecture,
		})},
		Spec: corev1.NodeSpec{ProviderID: instance.ProviderID(), Taints: append(k.taints, Uninitialized)},
		Status: corev1.NodeStatus{
			Capacity: capacity, Allocatable: allocatable, Conditions: readyNode(),
			NodeInfo: corev1.NodeSystemInfo{OperatingSystem: string(k.os), Architecture: architecture, KubeletVersion: kubeletVersion, BootID: bootID(instance)},
		},
	}
}

func readyNode() []corev1.NodeCondition {
	return []corev1.NodeCondition{{
		Type: corev1.NodeReady, Status: corev1.ConditionTrue, Reason: "KubeletReady", LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now(),
	}}
}

// resources approximates the EKS AMIs' reservations, never leaving less than Karpenter expects.
func resources(instance awssim.Instance, maxPods int64) (capacity, allocatable corev1.ResourceList) {
	hardware := instance.Hardware
	cpu := int64(*hardware.VCpuInfo.DefaultVCpus) * 1000
	memory := *hardware.MemoryInfo.SizeInMiB * 95 / 100 * mebibyte
	disk := max(20*gibibyte, lo.FromPtr(lo.FromPtr(hardware.InstanceStorageInfo).TotalSizeInGB)*1e9)
	for _, device := range instance.Template.Data.BlockDeviceMappings {
		disk = max(disk, int64(lo.FromPtr(lo.FromPtr(device.Ebs).VolumeSize))*gibibyte)
	}
	capacity = corev1.ResourceList{
		corev1.ResourceCPU:              *resource.NewMilliQuantity(cpu, resource.DecimalSI),
		corev1.ResourceMemory:           *resource.NewQuantity(memory, resource.BinarySI),
		corev1.ResourceEphemeralStorage: *resource.NewQuantity(disk, resource.BinarySI),
		corev1.ResourcePods:             *resource.NewQuantity(maxPods, resource.DecimalSI),
	}
	for _, gpu := range lo.FromPtr(hardware.GpuInfo).Gpus {
		if lo.FromPtr(gpu.Manufacturer) == "NVIDIA" {
			capacity["nvidia.com/gpu"] = *resource.NewQuantity(int64(lo.FromPtr(gpu.Count)), resource.DecimalSI)
		}
	}
	network := hardware.NetworkInfo
	podsByInterfaces := int64(*network.NetworkCards[0].MaximumNetworkInterfaces*(*network.Ipv4AddressesPerInterface-1) + 2)
	reservedCPU := 60 + min(cpu-1000, 1000)/100 + max(0, min(cpu-2000, 2000))/200 + max(0, cpu-4000)/400
	allocatable = capacity.DeepCopy()
	allocatable[corev1.ResourceCPU] = *resource.NewMilliQuantity(cpu-reservedCPU, resource.DecimalSI)
	allocatable[corev1.ResourceMemory] = *resource.NewQuantity(memory-(355+11*min(maxPods, podsByInterfaces))*mebibyte, resource.BinarySI)
	return capacity, allocatable
}
