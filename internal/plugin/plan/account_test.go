package plan_test

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/aws/karpenter-provider-aws/pkg/providers/ssm"
	"github.com/samber/lo"
)

// account is the AWS that upstream's providers see, and that a plan does not. Unlike the simulator's, it has zones with
// two subnets, groups that share a name, and images with EKS's names.
type account struct{ sdk.EC2API }

// A resource has the attributes that EC2 filters by. Those that start with "tag:" are tags.
type resource map[string]string

var (
	subnets = []resource{
		{"subnet-id": "subnet-a1", "zone": "a", "tag:cluster": "prod", "tag:tier": "private"},
		{"subnet-id": "subnet-a2", "zone": "a", "tag:cluster": "prod"},
		{"subnet-id": "subnet-b1", "zone": "b", "tag:cluster": "prod", "tag:tier": "private"},
		{"subnet-id": "subnet-c1", "zone": "c", "tag:cluster": "prod", "tag:tier": "public"},
		{"subnet-id": "subnet-d1", "zone": "d", "tag:cluster": "dev", "tag:tier": "private"},
	}
	zoneIDs = map[string]string{"a": "use1-az1", "b": "use1-az2", "c": "use1-az4", "d": "use1-az6"}
	groups  = []resource{
		{"group-id": "sg-1", "group-name": "nodes", "tag:cluster": "prod", "tag:tier": "private"},
		{"group-id": "sg-2", "group-name": "shared", "tag:cluster": "prod"},
		{"group-id": "sg-3", "group-name": "shared", "tag:cluster": "dev"},
	}
	reservations = []resource{
		{"id": "cr-1", "tag:cluster": "prod", "owner-id": "111111111111", "instance-match-criteria": "targeted"},
		{"id": "cr-2", "tag:cluster": "dev", "owner-id": "111111111111", "instance-match-criteria": "open"},
	}
	images = func() []resource {
		all := []resource{
			{"image-id": "ami-old", "name": "own-x86_64-1", "date": "2025-01-01", "tag:cluster": "prod"},
			{"image-id": "ami-new", "name": "own-x86_64-2", "date": "2025-02-01", "tag:cluster": "prod"},
			{"image-id": "ami-arm", "name": "own-arm64-1", "date": "2025-01-01", "tag:cluster": "prod"},
		}
		for _, name := range []string{"x86_64-standard", "x86_64-nvidia", "arm64-standard"} {
			for _, version := range []string{"v20250101", "v20250201"} {
				all = append(all, resource{"image-id": "ami-" + name + version, "name": "amazon-eks-node-al2023-" + name + "-1.34-" + version, "date": "2025-01-01"})
			}
		}
		return all
	}()
)

func matching(all []resource, filters []ec2types.Filter) []resource {
	return lo.Filter(all, func(r resource, _ int) bool {
		return lo.EveryBy(filters, func(f ec2types.Filter) bool {
			value, has := r[*f.Name]
			return *f.Name == "state" || lo.SomeBy(f.Values, func(pattern string) bool {
				return lo.Ternary(*f.Name == "tag-key", lo.HasKey(r, "tag:"+pattern), has && lo.Must(path.Match(pattern, value)))
			})
		})
	})
}

func (account) DescribeSubnets(_ context.Context, in *ec2.DescribeSubnetsInput, _ ...func(*ec2.Options)) (*ec2.DescribeSubnetsOutput, error) {
	return &ec2.DescribeSubnetsOutput{Subnets: lo.Map(matching(subnets, in.Filters), func(r resource, _ int) ec2types.Subnet {
		return ec2types.Subnet{SubnetId: new(r["subnet-id"]), AvailabilityZone: new("us-east-1" + r["zone"]),
			AvailabilityZoneId: new(zoneIDs[r["zone"]]), AvailableIpAddressCount: new(int32(100))}
	})}, nil
}

func (account) DescribeSecurityGroups(_ context.Context, in *ec2.DescribeSecurityGroupsInput, _ ...func(*ec2.Options)) (*ec2.DescribeSecurityGroupsOutput, error) {
	return &ec2.DescribeSecurityGroupsOutput{SecurityGroups: lo.Map(matching(groups, in.Filters), func(r resource, _ int) ec2types.SecurityGroup {
		return ec2types.SecurityGroup{GroupId: new(r["group-id"]), GroupName: new(r["group-name"])}
	})}, nil
}

func (account) DescribeImages(_ context.Context, in *ec2.DescribeImagesInput, _ ...func(*ec2.Options)) (*ec2.DescribeImagesOutput, error) {
	return &ec2.DescribeImagesOutput{Images: lo.Map(matching(images, in.Filters), func(r resource, _ int) ec2types.Image {
		return ec2types.Image{ImageId: new(r["image-id"]), Name: new(r["name"]), CreationDate: new(r["date"] + "T00:00:00.000Z"),
			Architecture: lo.Ternary(strings.Contains(r["name"], "arm64"), ec2types.ArchitectureValuesArm64, ec2types.ArchitectureValuesX8664)}
	})}, nil
}

func (account) DescribeCapacityReservations(_ context.Context, in *ec2.DescribeCapacityReservationsInput, _ ...func(*ec2.Options)) (*ec2.DescribeCapacityReservationsOutput, error) {
	return &ec2.DescribeCapacityReservationsOutput{CapacityReservations: lo.FilterMap(matching(reservations, in.Filters), func(r resource, _ int) (ec2types.CapacityReservation, bool) {
		return ec2types.CapacityReservation{CapacityReservationId: new(r["id"]), OwnerId: new(r["owner-id"]), AvailabilityZone: new("us-east-1a"),
			InstanceType: new("m5.large"), InstanceMatchCriteria: ec2types.InstanceMatchCriteria(r["instance-match-criteria"]),
			AvailableInstanceCount: new(int32(1))}, len(in.CapacityReservationIds) == 0 || slices.Contains(in.CapacityReservationIds, r["id"])
	})}, nil
}

func (account) DescribePlacementGroups(context.Context, *ec2.DescribePlacementGroupsInput, ...func(*ec2.Options)) (*ec2.DescribePlacementGroupsOutput, error) {
	return &ec2.DescribePlacementGroupsOutput{PlacementGroups: []ec2types.PlacementGroup{{GroupId: new("pg-1")}}}, nil
}

// parameters is SSM. The latest version of AL2023 is v20250201.
type parameters struct{}

func (parameters) Get(_ context.Context, parameter ssm.Parameter) (string, error) {
	for _, image := range images {
		variant, version, ofEKS := strings.Cut(strings.TrimPrefix(image["name"], "amazon-eks-node-al2023-"), "-1.34-")
		latest := version == "v20250201" && strings.Contains(parameter.Name, strings.ReplaceAll(variant, "-", "/")+"/recommended")
		if ofEKS && (latest || strings.Contains(parameter.Name, image["name"])) {
			return image["image-id"], nil
		}
	}
	if strings.Contains(parameter.Name, "amazon-linux-2023") {
		return "", fmt.Errorf("there is no parameter %s", parameter.Name)
	}
	return "ami-new", nil
}

type kubernetesVersion struct{}

func (kubernetesVersion) Get(context.Context) string { return "1.34" }
