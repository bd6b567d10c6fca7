package instance_test

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/pkg/providers/instance"
)

// ec2 stands for the operator's InstanceProvider.
type ec2 struct{ stock.Provider }

func (ec2) List(context.Context) ([]*stock.Instance, error) {
	return []*stock.Instance{{Zone: "us-east-1a", ZoneID: "use1-az4"}}, nil
}

func (ec2) Create(_ context.Context, _ *awsv1.EC2NodeClass, _ *karpv1.NodeClaim, _ map[string]string, types []*cloudprovider.InstanceType) (*stock.Instance, error) {
	for _, instanceType := range types {
		fmt.Println("considering", instanceType.Name)
	}
	return &stock.Instance{}, nil
}

func ExampleWithZoneObserver() {
	provider := instance.WithZoneObserver(ec2{}, func(name, id string) { fmt.Println(name, "is", id) })

	_, _ = provider.List(context.Background())
	// Output: us-east-1a is use1-az4
}

func ExampleWithClaimedTypesOnly() {
	claim := &karpv1.NodeClaim{Spec: karpv1.NodeClaimSpec{Requirements: []karpv1.NodeSelectorRequirementWithMinValues{
		{Key: corev1.LabelInstanceTypeStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"m5.large"}},
	}}}
	catalogue := []*cloudprovider.InstanceType{{Name: "c5.large"}, {Name: "m5.large"}}

	_, _ = instance.WithClaimedTypesOnly(ec2{}).Create(context.Background(), &awsv1.EC2NodeClass{}, claim, nil, catalogue)
	// Output: considering m5.large
}
