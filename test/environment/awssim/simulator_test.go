package awssim_test

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func start(t *testing.T, seed uint64) (*awssim.Simulator, *ec2.Client) {
	simulator := awssim.Start(awssim.Options{Seed: seed})
	simulator.SetDelays(awssim.Delays{})
	t.Cleanup(simulator.Close)
	return simulator, ec2.NewFromConfig(simulator.Config())
}

func owned(resource ec2types.ResourceType) []ec2types.TagSpecification {
	return []ec2types.TagSpecification{{ResourceType: resource, Tags: []ec2types.Tag{
		{Key: new("karpenter.sh/nodepool"), Value: new("default")},
		{Key: new("kubernetes.io/cluster/sandbox"), Value: new("owned")},
		{Key: new("eks:eks-cluster-name"), Value: new("sandbox")},
	}}}
}

func template(name string, userDataBytes int) *ec2.CreateLaunchTemplateInput {
	return &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &name, TagSpecifications: owned(ec2types.ResourceTypeLaunchTemplate),
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{
			ImageId: new(awssim.ImageAMD64), UserData: new(base64.StdEncoding.EncodeToString([]byte(strings.Repeat("x", userDataBytes)))),
		},
	}
}

func fleet(count int32, configs int) *ec2.CreateFleetInput {
	config := ec2types.FleetLaunchTemplateConfigRequest{LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecificationRequest{LaunchTemplateName: new("one")}}
	for _, subnet := range []string{"subnet-0a", "subnet-0b", "subnet-0c"} {
		for _, instanceType := range []ec2types.InstanceType{"m5.4xlarge", "m5.large"} {
			config.Overrides = append(config.Overrides, ec2types.FleetLaunchTemplateOverridesRequest{InstanceType: instanceType, SubnetId: &subnet})
		}
	}
	return &ec2.CreateFleetInput{
		LaunchTemplateConfigs:       slices.Repeat([]ec2types.FleetLaunchTemplateConfigRequest{config}, configs),
		TargetCapacitySpecification: &ec2types.TargetCapacitySpecificationRequest{TotalTargetCapacity: &count},
		TagSpecifications:           owned(ec2types.ResourceTypeInstance),
	}
}

func TestTheSDKReadsTheCatalogueUnchanged(t *testing.T) {
	g := NewWithT(t)
	_, client := start(t, 1)
	var got []ec2types.InstanceTypeInfo
	for pages := ec2.NewDescribeInstanceTypesPaginator(client, &ec2.DescribeInstanceTypesInput{}); pages.HasMorePages(); {
		got = append(got, lo.Must(pages.NextPage(t.Context())).InstanceTypes...)
	}
	g.Expect(got).To(HaveLen(len(catalog.InstanceTypes())))
	for i, want := range catalog.InstanceTypes() {
		g.Expect(got[i]).To(Equal(want))
	}
}

func TestZoneIDsDependOnTheSeed(t *testing.T) {
	zones := func(seed uint64) []awssim.Zone { simulator, _ := start(t, seed); return simulator.Zones() }
	NewWithT(t).Expect(zones(1)).To(And(Equal(zones(1)), Not(Equal(zones(2)))))
}

func TestAFleetLaunchesTheCheapestTypeInTheFirstZoneWithCapacity(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
	simulator.SetFleetErrors(func(o awssim.Offering) string {
		return lo.Ternary(o.Zone.Name == "us-east-1a", "InsufficientInstanceCapacity", "")
	})
	g.Expect(client.CreateFleet(t.Context(), fleet(20, 1))).To(And(HaveField("Instances", HaveLen(20)), HaveField("Errors", HaveLen(2))))
	launched := lo.UniqMap(simulator.Instances(), func(i awssim.Instance, _ int) string { return i.InstanceType + " " + i.Zone.Name })
	g.Expect(launched).To(ConsistOf("m5.large us-east-1b"))

	reversed := fleet(1, 1)
	slices.Reverse(reversed.LaunchTemplateConfigs[0].Overrides)
	lo.Must(client.CreateFleet(t.Context(), reversed))
	g.Expect(simulator.Instances()[20].Zone.Name).To(Equal("us-east-1c"))
}

func TestATypeThatAZoneDoesNotOfferIsAnInvalidConfiguration(t *testing.T) {
	simulator, client := start(t, 1)
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 1)))
	sparse, _ := lo.Find(simulator.Zones(), func(zone awssim.Zone) bool { return zone.ID == "use1-az3" })
	request := fleet(1, 1)
	request.LaunchTemplateConfigs[0].Overrides = []ec2types.FleetLaunchTemplateOverridesRequest{{InstanceType: "m7i.large", SubnetId: &sparse.SubnetID}}
	NewWithT(t).Expect(client.CreateFleet(t.Context(), request)).To(And(
		HaveField("Instances", BeEmpty()), HaveField("Errors", ConsistOf(HaveField("ErrorCode", HaveValue(Equal("InvalidFleetConfiguration")))))))
}

func TestRefusals(t *testing.T) {
	g := NewWithT(t)
	simulator, client := start(t, 1)
	refused := func(_ any, err error) Assertion { return g.Expect(err) }
	code := func(code string) OmegaMatcher { return MatchError(ContainSubstring(code)) }

	refused(client.CreateFleet(t.Context(), fleet(1, 1))).To(code("InvalidLaunchTemplateName.NotFoundException"))
	refused(client.CreateLaunchTemplate(t.Context(), template("one", 16385))).To(code("InvalidUserData.Malformed"))
	lo.Must(client.CreateLaunchTemplate(t.Context(), template("one", 16384)))
	refused(client.CreateLaunchTemplate(t.Context(), template("one", 1))).To(code("AlreadyExists"))
	simulator.SetTemplateQuota(1)
	refused(client.CreateLaunchTemplate(t.Context(), template("two", 1))).To(code("MaxTemplateLimitExceeded"))
	refused(client.CreateFleet(t.Context(), fleet(1, 51))).To(code("at most 50"))
	refused(client.CreateFleet(t.Context(), fleet(1, 2))).To(code("duplicate instance pools"))
	dryRun := fleet(1, 50)
	for i := range dryRun.LaunchTemplateConfigs[1:] {
		dryRun.LaunchTemplateConfigs[i].Overrides = nil
	}
	dryRun.DryRun = new(true)
	refused(client.CreateFleet(t.Context(), dryRun)).To(code("DryRunOperation"))
	untagged := fleet(1, 1)
	untagged.TagSpecifications = nil
	refused(client.CreateFleet(t.Context(), untagged)).To(code("UnauthorizedOperation"))
	refused(client.DescribeAvailabilityZones(t.Context(), &ec2.DescribeAvailabilityZonesInput{})).To(code("UnauthorizedOperation"))
	g.Expect(simulator.Instances()).To(BeEmpty())
}
