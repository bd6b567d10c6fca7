package upstream

// This file has what the adapters of all lines share. They are the files named for a version, chosen by build tag.

import (
	"context"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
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
