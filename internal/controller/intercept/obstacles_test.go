package intercept

import (
	"context"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

type fleets struct {
	sdk.EC2API
	reply *ec2.CreateFleetOutput
}

func (f fleets) CreateFleet(context.Context, *ec2.CreateFleetInput, ...func(*ec2.Options)) (*ec2.CreateFleetOutput, error) {
	return f.reply, nil
}

type allButA1 struct{ instancetype.Provider }

func (allButA1) FilterForNodeClass(_ context.Context, types []*cloudprovider.InstanceType, _ instancetype.NodeClass) []*cloudprovider.InstanceType {
	return lo.Reject(types, func(it *cloudprovider.InstanceType, _ int) bool { return it.Name == "a1" })
}

type noSpotInB struct{ pricing.Provider }

func (noSpotInB) OnDemandPrice(name ec2types.InstanceType) (float64, bool) { return 1, name != "new" }
func (noSpotInB) SpotPrice(_ ec2types.InstanceType, zone string) (float64, bool) {
	return 1, zone != "b"
}

type awayFromD struct{ arczonalshift.Provider }

func (awayFromD) IsZonalShifted(_ context.Context, id string) bool { return id == "id-d" }

func TestEachReasonForAnUnavailableOfferingIsToldApart(t *testing.T) {
	g := NewWithT(t)
	refusal := func(code, zone, subnet string) ec2types.CreateFleetError {
		return ec2types.CreateFleetError{ErrorCode: &code, LaunchTemplateAndOverrides: &ec2types.LaunchTemplateAndOverridesResponse{
			Overrides: &ec2types.FleetLaunchTemplateOverrides{InstanceType: "m5", AvailabilityZone: &zone, SubnetId: &subnet}}}
	}
	const full = "InsufficientFreeAddressesInSubnet"
	reply := &ec2.CreateFleetOutput{Errors: []ec2types.CreateFleetError{
		refusal("VcpuLimitExceeded", "a", "a1"), refusal(full, "b", "b1"), refusal(full, "c", "c1"), {}, {ErrorCode: new("Unsupported")}}}
	obstacles := Obstacles{allButA1{}, noSpotInB{}, awayFromD{}, NewRefusals(fleets{reply: reply})}
	g.Expect(obstacles.Refusals.CreateFleet(t.Context(), &ec2.CreateFleetInput{})).To(BeIdenticalTo(reply))
	g.Expect(NewRefusals(fleets{}).CreateFleet(t.Context(), nil)).To(BeNil())

	class := &awsv1.EC2NodeClass{Status: awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{ID: "b1", Zone: "b"}, {ID: "b2", Zone: "b"}, {ID: "c1", Zone: "c"}}}}
	for offering, want := range map[[3]string]podcause.Obstacle{
		{"a1", "a", "on-demand"}:  {Kind: podcause.ObstacleIncompatible},
		{"new", "a", "on-demand"}: {Kind: podcause.ObstacleNoPrice},
		{"m5", "b", "spot"}:       {Kind: podcause.ObstacleNoPrice},
		{"m5", "d", "spot"}:       {Kind: podcause.ObstacleZonalShift},
		{"m5", "a", "on-demand"}:  {Kind: podcause.ObstacleRefused, Code: "VcpuLimitExceeded"},
		{"m5", "a", "spot"}:       {Kind: podcause.ObstacleRefused},
		{"c5", "c", "spot"}:       {Kind: podcause.ObstacleRefused, Code: full},
		{"c5", "b", "on-demand"}:  {Kind: podcause.ObstacleRefused},
	} {
		labels := map[string]string{corev1.LabelTopologyZone: offering[1], awsv1.LabelTopologyZoneID: "id-" + offering[1], karpv1.CapacityTypeLabelKey: offering[2]}
		g.Expect(obstacles.Of(t.Context(), class, &cloudprovider.InstanceType{Name: offering[0]},
			&cloudprovider.Offering{Requirements: scheduling.NewLabelRequirements(labels)})).To(Equal(want), "%v", offering)
	}
}
