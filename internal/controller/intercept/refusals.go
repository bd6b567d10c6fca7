package intercept

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Refusals is an EC2 client that remembers the error codes of fleets. Karpenter remembers only that an offering
// failed, and has no other seam for the reason.
type Refusals struct {
	sdk.EC2API
	// codes is keyed by what Karpenter then avoids: an offering, a subnet or all of Spot. Each code is its own key too.
	codes *cache.Cache
}

// NewRefusals decorates api.
func NewRefusals(api sdk.EC2API) *Refusals {
	// Karpenter goes on avoiding an offering until its next clean-up after the entry expires.
	return &Refusals{EC2API: api, codes: cache.New(awscache.UnavailableOfferingsTTL+time.Minute, time.Minute)}
}

// CreateFleet changes neither the request nor the reply.
func (r *Refusals) CreateFleet(ctx context.Context, in *ec2.CreateFleetInput, opts ...func(*ec2.Options)) (*ec2.CreateFleetOutput, error) {
	out, err := r.EC2API.CreateFleet(ctx, in, opts...)
	spot := lo.FromPtr(lo.FromPtr(in).TargetCapacitySpecification).DefaultTargetCapacityType == ec2types.DefaultTargetCapacityTypeSpot
	for _, failure := range lo.FromPtr(out).Errors {
		override := lo.FromPtr(lo.FromPtr(failure.LaunchTemplateAndOverrides).Overrides)
		switch {
		case failure.ErrorCode == nil:
		case awserrors.IsServiceLinkedRoleCreationNotPermitted(failure):
			r.remember(*failure.ErrorCode, karpv1.CapacityTypeSpot)
		case awserrors.IsUnfulfillableCapacity(failure):
			r.remember(*failure.ErrorCode, offeringKey(string(override.InstanceType), lo.FromPtr(override.AvailabilityZone), spot))
			if awserrors.IsInsufficientFreeAddressesInSubnet(failure) {
				r.remember(*failure.ErrorCode, lo.FromPtr(override.SubnetId))
			}
		}
	}
	return out, err
}

func (r *Refusals) remember(code, key string) {
	r.codes.SetDefault(key, code)
	r.codes.SetDefault(code, code)
}

func offeringKey(instanceType, zone string, spot bool) string {
	return instanceType + " " + zone + lo.Ternary(spot, " spot", "")
}

func (r *Refusals) code(key string) string {
	value, _ := r.codes.Get(key)
	code, _ := value.(string)
	return code
}

// of returns the code with which EC2 last refused an offering, or "".
func (r *Refusals) of(class *awsv1.EC2NodeClass, instanceType, zone, capacityType string) string {
	subnets := lo.FilterMap(class.Status.Subnets, func(s awsv1.Subnet, _ int) (string, bool) { return r.code(s.ID), s.Zone == zone })
	if len(subnets) > 0 && !slices.Contains(subnets, "") {
		return subnets[0]
	}
	return lo.CoalesceOrEmpty(r.code(capacityType), r.code(offeringKey(instanceType, zone, capacityType == karpv1.CapacityTypeSpot)))
}

// CodeIn returns the first word of a message that is a code which EC2 has recently returned, or "".
func (r *Refusals) CodeIn(message string) string {
	return lo.FindOrElse(strings.FieldsFunc(message, func(c rune) bool { return strings.ContainsRune(" :,;", c) }), "",
		func(word string) bool { return r.code(word) == word })
}
