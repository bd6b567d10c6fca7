package instancetype_test

import (
	"context"
	"fmt"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/pkg/providers/instancetype"
)

// catalogue stands for the operator's InstanceTypesProvider.
type catalogue struct {
	stock.Provider
	only  *cloudprovider.InstanceType
	lists int
}

func (c *catalogue) List(context.Context, stock.NodeClass) ([]*cloudprovider.InstanceType, error) {
	c.lists++
	return []*cloudprovider.InstanceType{c.only}, nil
}

func (c *catalogue) Get(context.Context, stock.NodeClass, ec2types.InstanceType) (*cloudprovider.InstanceType, error) {
	return c.only, nil
}

func ExampleWithCache() {
	upstream := &catalogue{only: &cloudprovider.InstanceType{Name: "m5.large", Offerings: cloudprovider.Offerings{{}}}}
	provider := instancetype.WithCache(upstream, awscache.NewUnavailableOfferings(), nil, clock.RealClock{})
	class := &awsv1.EC2NodeClass{}
	class.ResourceVersion = "1"

	for range 100 {
		_, _ = provider.List(context.Background(), class)
	}
	fmt.Println("upstream listed", upstream.lists, "times")
	// Output: upstream listed 2 times
}
