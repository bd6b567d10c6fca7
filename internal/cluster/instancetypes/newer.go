package instancetypes

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// This file describes instance types that are newer than the catalogue.

var typeName = regexp.MustCompile(`^([a-z]+)([0-9]+)([a-z-]*\.[a-z0-9-]+)$`)

// shapeOf is a type's name without its generation, such as "mgd.large" for m9gd.large, or "".
func shapeOf(name string) string {
	if parts := typeName.FindStringSubmatch(name); parts != nil {
		return parts[1] + "-" + parts[3]
	}
	return ""
}

// newestByShape leaves out types with accelerators, which change from one generation to the next. CPUs and memory rarely do.
func newestByShape(infos []ec2types.InstanceTypeInfo) map[string]ec2types.InstanceTypeInfo {
	generation := func(info ec2types.InstanceTypeInfo) int {
		number, _ := strconv.Atoi(lo.NthOrEmpty(typeName.FindStringSubmatch(string(info.InstanceType)), 2))
		return number
	}
	newest := map[string]ec2types.InstanceTypeInfo{}
	for _, info := range infos {
		plain := info.GpuInfo == nil && info.NeuronInfo == nil && info.InferenceAcceleratorInfo == nil && info.FpgaInfo == nil
		if shape := shapeOf(string(info.InstanceType)); plain && shape != "" && generation(info) > generation(newest[shape]) {
			newest[shape] = info
		}
	}
	return newest
}

// describedBy returns what upstream needs in order to arrive at a launched claim's labels and capacity.
func describedBy(claim *karpv1.NodeClaim) (ec2types.InstanceTypeInfo, bool) {
	labels := claim.Labels
	number := func(key string) int32 {
		value, _ := strconv.ParseInt(labels[key], 10, 32)
		return int32(value)
	}
	pods := int32(min(claim.Status.Capacity.Pods().Value(), math.MaxInt16))
	if number(awsv1.LabelInstanceCPU) <= 0 || number(awsv1.LabelInstanceMemory) <= 0 || pods <= 0 || labels[corev1.LabelInstanceTypeStable] == "" {
		return ec2types.InstanceTypeInfo{}, false
	}
	architecture := ec2types.ArchitectureTypeX8664
	if labels[corev1.LabelArchStable] == karpv1.ArchitectureArm64 {
		architecture = ec2types.ArchitectureTypeArm64
	}
	info := ec2types.InstanceTypeInfo{
		InstanceType:          ec2types.InstanceType(labels[corev1.LabelInstanceTypeStable]),
		Hypervisor:            ec2types.InstanceTypeHypervisor(labels[awsv1.LabelInstanceHypervisor]),
		SupportedUsageClasses: []ec2types.UsageClassType{ec2types.UsageClassTypeOnDemand, ec2types.UsageClassTypeSpot},
		VCpuInfo:              &ec2types.VCpuInfo{DefaultVCpus: new(number(awsv1.LabelInstanceCPU))},
		MemoryInfo:            &ec2types.MemoryInfo{SizeInMiB: new(int64(number(awsv1.LabelInstanceMemory)))},
		ProcessorInfo:         &ec2types.ProcessorInfo{SupportedArchitectures: []ec2types.ArchitectureType{architecture}, Manufacturer: new(labels[awsv1.LabelInstanceCPUManufacturer])},
		// Upstream counts interfaces × (addresses - 1) + 2 pods. This many interfaces leave room for any that are reserved.
		NetworkInfo: &ec2types.NetworkInfo{
			DefaultNetworkCardIndex: new(int32(0)), NetworkCards: []ec2types.NetworkCardInfo{{NetworkCardIndex: new(int32(0)), MaximumNetworkInterfaces: new(max(pods-2, 1))}},
			Ipv4AddressesPerInterface: new(int32(2)), EnaSupport: ec2types.EnaSupportRequired,
			EncryptionInTransitSupported: new(labels[awsv1.LabelInstanceEncryptionInTransitSupported] == "true"),
		},
	}
	if size := number(awsv1.LabelInstanceLocalNVME); size > 0 {
		info.InstanceStorageInfo = &ec2types.InstanceStorageInfo{NvmeSupport: ec2types.EphemeralNvmeSupportRequired, TotalSizeInGB: new(int64(size))}
	}
	if count := number(awsv1.LabelInstanceGPUCount); count > 0 {
		info.GpuInfo = &ec2types.GpuInfo{Gpus: []ec2types.GpuDeviceInfo{{
			// Upstream knows a maker by EC2's spelling.
			Name: new(labels[awsv1.LabelInstanceGPUName]), Manufacturer: new(strings.ToUpper(labels[awsv1.LabelInstanceGPUManufacturer])),
			Count: &count, MemoryInfo: &ec2types.GpuDeviceMemoryInfo{SizeInMiB: new(number(awsv1.LabelInstanceGPUMemory))},
		}}}
	}
	return info, true
}
