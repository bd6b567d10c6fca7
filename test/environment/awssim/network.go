package awssim

import (
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	"github.com/samber/lo"
)

const (
	discoveryTag = "karpenter.sh/discovery"
	vpcID        = "vpc-01"
)

func (s *Simulator) describeSubnets(in *ec2.DescribeSubnetsInput) (*ec2.DescribeSubnetsOutput, *Error) {
	subnets := lo.Map(s.zones, func(zone Zone, i int) ec2types.Subnet {
		tags := map[string]string{"zones": "all"}
		if i < 3 {
			tags[discoveryTag] = ClusterName
		}
		return ec2types.Subnet{
			SubnetId: new(zone.SubnetID), AvailabilityZone: new(zone.Name), AvailabilityZoneId: new(zone.ID),
			AvailableIpAddressCount: new(int32(65000)), VpcId: new(vpcID), Tags: tagList(tags),
		}
	})
	subnets, err := filtered(subnets, in.Filters, func(subnet ec2types.Subnet) attributes {
		return attributes{subnet.Tags, map[string][]string{"subnet-id": {*subnet.SubnetId}}}
	})
	subnets, next := page(subnets, in.NextToken, 2)
	return &ec2.DescribeSubnetsOutput{Subnets: subnets, NextToken: next}, err
}

func (s *Simulator) describeSecurityGroups(in *ec2.DescribeSecurityGroupsInput) (*ec2.DescribeSecurityGroupsOutput, *Error) {
	groups, err := filtered([]ec2types.SecurityGroup{
		{GroupId: new("sg-01"), GroupName: new("nodes"), VpcId: new(vpcID), Tags: tagList(map[string]string{discoveryTag: ClusterName})},
		{GroupId: new("sg-02"), GroupName: new("default"), VpcId: new(vpcID)},
	}, in.Filters, func(group ec2types.SecurityGroup) attributes {
		return attributes{group.Tags, map[string][]string{"group-id": {*group.GroupId}, "group-name": {*group.GroupName}}}
	})
	return &ec2.DescribeSecurityGroupsOutput{SecurityGroups: groups}, err
}

func (s *Simulator) describeCluster(*eks.DescribeClusterInput) (*document, *Error) {
	return &document{"cluster": document{
		"name":                    ClusterName,
		"endpoint":                s.options.ClusterEndpoint,
		"version":                 s.clusterVersion,
		"kubernetesNetworkConfig": document{"serviceIpv4Cidr": "10.100.0.0/16"},
	}}, nil
}
