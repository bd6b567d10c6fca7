package upstream

// This file has what the adapters of all lines share. They are the files named for a version, chosen by build tag.

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/json"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// Launchable returns the offerings that are [IsLaunchable].
func Launchable(offerings cloudprovider.Offerings) cloudprovider.Offerings {
	return lo.Filter(offerings, func(offering *cloudprovider.Offering, _ int) bool { return IsLaunchable(offering) })
}

// A TypeResolver makes one class's instance types from EC2's descriptions.
type TypeResolver struct {
	// CacheKey is the same for classes that get the same types.
	CacheKey string
	// Resolve takes the zones that offer the type.
	Resolve func(ctx context.Context, info ec2types.InstanceTypeInfo, zones []string) (*cloudprovider.InstanceType, error)
}

// A Resolution is a call of an AMI resolver, with the arguments that upstream chose.
type Resolution func(amifamily.Resolver) ([]*amifamily.LaunchTemplate, error)

// A ResolverInterceptor is an AMI resolver that is handed each call, and the claim that it is for.
type ResolverInterceptor func(*karpv1.NodeClaim, Resolution) ([]*amifamily.LaunchTemplate, error)

var _ amifamily.Resolver = ResolverInterceptor(nil)

// KubeletFields returns a copy of spec.kubelet as it is written, whichever Go type the line has for it.
func KubeletFields(class *awsv1.EC2NodeClass) map[string]any {
	var fields map[string]any
	if encoded, err := json.Marshal(class.Spec.Kubelet); err != nil || json.Unmarshal(encoded, &fields) != nil {
		return nil // Only a value that no API server sent can fail.
	}
	return fields
}

// SetKubeletFields replaces spec.kubelet.
func SetKubeletFields(class *awsv1.EC2NodeClass, fields map[string]any) error {
	encoded, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	class.Spec.Kubelet = nil
	return json.Unmarshal(encoded, &class.Spec.Kubelet)
}
