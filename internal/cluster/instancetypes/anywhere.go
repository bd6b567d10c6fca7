package instancetypes

import (
	"context"
	"encoding/json"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Anywhere returns the types that suit a class whose subnets are not known, all in one made-up zone. For a nil class it
// returns the types of Linux and of Windows. It returns nil if the class's AMI family cannot be told.
// Only the types' requirements are meaningful.
func (p *Provider) Anywhere(ctx context.Context, class *awsv1.EC2NodeClass) []*cloudprovider.InstanceType {
	if class == nil {
		of := func(family string) *awsv1.EC2NodeClass {
			return &awsv1.EC2NodeClass{Spec: awsv1.EC2NodeClassSpec{AMIFamily: &family}}
		}
		return slices.Concat(p.Anywhere(ctx, of(awsv1.AMIFamilyCustom)), p.Anywhere(ctx, of(awsv1.AMIFamilyWindows2022)))
	}
	spec := class.Spec
	alias, _ := lo.Find(spec.AMISelectorTerms, func(t awsv1.AMISelectorTerm) bool { return t.Alias != "" })
	if spec.AMIFamily == nil && !aliasFormat.MatchString(alias.Alias) || spec.AMIFamily != nil && *spec.AMIFamily == "" {
		return nil
	}
	// Only the fields that decide which types suit are kept, so that most classes share one result.
	reduced := &awsv1.EC2NodeClass{
		Spec:   upstream.HardwareNeeds(spec),
		Status: awsv1.EC2NodeClassStatus{Subnets: []awsv1.Subnet{{Zone: catalog.Region + "z", ZoneID: "anywhere"}}},
	}
	reduced.Spec.AMIFamily = new(class.AMIFamily())
	key := "anywhere " + string(lo.Must(json.Marshal(reduced.Spec)))
	if types, ok := p.resolved.Get(key); ok {
		return types.([]*cloudprovider.InstanceType)
	}
	types, err := p.Suitable(ctx, reduced)
	if err != nil {
		return nil
	}
	p.resolved.SetDefault(key, types)
	return types
}

// Suitable is InstanceTypes without those that the class or its zones rule out.
func (p *Provider) Suitable(ctx context.Context, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
	types, err := p.InstanceTypes(ctx, class)
	return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return len(it.Offerings.Available()) > 0 }), err
}
