// Package instancetypes builds the instance types that Karpenter would see for an EC2NodeClass, without calling AWS.
// Upstream's own code computes requirements, capacity, overhead and offerings; only its inputs are recorded or assumed.
package instancetypes

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/text"
)

// The largest region prints about 6 MB, indented.
const maxFileBytes = 64 << 20

// Embedded returns a provider over the catalogue that is compiled in.
func Embedded() *Provider {
	return New(catalog.InstanceTypes(), catalog.OfferingsByZoneID())
}

// Read returns a provider over the output of `aws ec2 describe-instance-types --output json`.
// That output does not say which zones offer a type, so every zone is taken to.
func Read(r io.Reader) (*Provider, error) {
	const expected = "expected the whole output of `aws ec2 describe-instance-types --output json`"
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxFileBytes {
		return nil, fmt.Errorf("larger than %d MiB; %s", maxFileBytes>>20, expected)
	}
	var output struct {
		InstanceTypes []ec2types.InstanceTypeInfo
		NextToken     string
	}
	if err := json.Unmarshal(data, &output); err != nil {
		return nil, fmt.Errorf("%w; %s", err, expected)
	}
	if output.NextToken != "" {
		return nil, errors.New("it has a NextToken, so it is one page of several; " + expected + ", without --max-items or --no-paginate")
	}
	var infos []ec2types.InstanceTypeInfo
	for i, info := range output.InstanceTypes {
		if field := missingField(info); field != "" {
			return nil, fmt.Errorf("InstanceTypes[%d] (%s) has no %s; %s, without --query", i, text.Quote(string(info.InstanceType)), field, expected)
		}
		if launchable(info) {
			infos = append(infos, info)
		}
	}
	if len(infos) == 0 {
		return nil, errors.New("no instance types; " + expected)
	}
	return New(infos, nil), nil
}

// missingField names the first absent field among those that upstream dereferences.
func missingField(info ec2types.InstanceTypeInfo) string {
	network := info.NetworkInfo
	switch {
	case info.InstanceType == "":
		return "InstanceType"
	case info.VCpuInfo == nil || info.VCpuInfo.DefaultVCpus == nil:
		return "VCpuInfo.DefaultVCpus"
	case info.MemoryInfo == nil || info.MemoryInfo.SizeInMiB == nil:
		return "MemoryInfo.SizeInMiB"
	case info.ProcessorInfo == nil:
		return "ProcessorInfo"
	case network == nil || len(network.NetworkCards) == 0:
		return "NetworkInfo.NetworkCards"
	}
	return ""
}

// launchable applies the architecture filter of upstream's DescribeInstanceTypes call, which leaves out Mac hosts.
func launchable(info ec2types.InstanceTypeInfo) bool {
	for _, architecture := range info.ProcessorInfo.SupportedArchitectures {
		if architecture == ec2types.ArchitectureTypeX8664 || architecture == ec2types.ArchitectureTypeArm64 {
			return true
		}
	}
	return false
}
