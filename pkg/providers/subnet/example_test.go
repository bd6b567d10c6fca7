package subnet_test

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/pkg/providers/subnet"
)

func ExampleWithZoneIDFilter() {
	// In a controller, these are the operator's SubnetProvider and EventRecorder.
	provider := subnet.WithZoneIDFilter(selected{}, events.NewRecorder(&record.FakeRecorder{}))
	class := &awsv1.EC2NodeClass{}
	class.Annotations = map[string]string{"plumbline/zone-ids": "use1-az1"}

	kept, _ := provider.List(context.Background(), class)
	fmt.Println(len(kept), *kept[0].AvailabilityZone)
	// Output: 1 us-east-1b
}

func ExampleWithZoneObserver() {
	ids := map[string]string{}
	provider := subnet.WithZoneObserver(selected{}, func(name, id string) { ids[name] = id })

	_, _ = provider.List(context.Background(), &awsv1.EC2NodeClass{})
	fmt.Println(ids["us-east-1a"])
	// Output: use1-az4
}
