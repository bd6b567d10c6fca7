package subnet_test

import (
	"context"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
	"github.com/plumbline/plumbline/pkg/providers/subnet"
)

// selected has two subnets in one zone, and one in a Local Zone.
type selected struct{ stock.Provider }

func (selected) List(context.Context, *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	return lo.Map([][3]string{
		{"a1", "us-east-1a", "use1-az4"}, {"a2", "us-east-1a", "use1-az4"}, {"b", "us-east-1b", "use1-az1"}, {"bos", "us-east-1-bos-1a", "use1-bos1-az1"},
	}, func(s [3]string, _ int) ec2types.Subnet {
		return ec2types.Subnet{SubnetId: &s[0], AvailabilityZone: &s[1], AvailabilityZoneId: &s[2]}
	}), nil
}

func TestTheAnnotation(t *testing.T) {
	const valid = "Valid IDs: use1-az1 (us-east-1b), use1-az4 (us-east-1a), use1-bos1-az1 (us-east-1-bos-1a)"
	had := []string{"b"}
	for value, want := range map[string]struct {
		subnets []string
		problem string
	}{
		"use1-az4":                      {subnets: []string{"a1", "a2"}},
		" USE1-az1 ,\tuse1-bos1-az1,\n": {subnets: []string{"b", "bos"}},
		"use1-az4,use1-az4":             {subnets: []string{"a1", "a2"}},
		"":                              {had, "it names no AZ ID"},
		" , ":                           {had, "it names no AZ ID"},
		"use1-az4,use1-az9":             {had, `no selected subnet is in "use1-az9"`},
		"us-east-1a":                    {had, `"us-east-1a"`},
		"use1-az4 use1-az1":             {had, `"use1-az4 use1-az1"`},
		"use1-az4\x1b[2J":               {had, `"use1-az4\x1b[2j"`},
	} {
		t.Run(value, func(t *testing.T) {
			g, recorder, class := NewWithT(t), &templatetest.Recorder{}, &awsv1.EC2NodeClass{}
			class.Annotations = map[string]string{apis.ZoneIDsAnnotation: value}
			class.Status.Subnets = []awsv1.Subnet{{ID: "b", Zone: "us-east-1b", ZoneID: "use1-az1"}}
			kept := lo.Must(subnet.WithZoneIDFilter(selected{}, recorder).List(t.Context(), class))
			g.Expect(lo.Map(kept, func(s ec2types.Subnet, _ int) string { return *s.SubnetId })).To(Equal(want.subnets))
			if want.problem == "" {
				g.Expect(recorder.Take()).To(BeEmpty())
			} else {
				g.Expect(recorder.Take()).To(ConsistOf(And(HavePrefix("ConfigurationProblem"), ContainSubstring(want.problem), ContainSubstring(valid))))
			}
		})
	}
}

func TestANewClassWithABadValueLaunchesNowhere(t *testing.T) {
	g, recorder, class := NewWithT(t), &templatetest.Recorder{}, &awsv1.EC2NodeClass{}
	provider := subnet.WithZoneIDFilter(selected{}, recorder)
	g.Expect(provider.List(t.Context(), class)).To(HaveLen(4))
	class.Annotations = map[string]string{apis.ZoneIDsAnnotation: "use1-az9"}
	g.Expect(provider.List(t.Context(), class)).To(BeEmpty())
	g.Expect(recorder.Take()).To(ConsistOf(ContainSubstring("has no subnets")))
}
