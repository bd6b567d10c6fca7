package instancetypes_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"strings"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
)

func class(alias string, subnets ...awsv1.Subnet) *awsv1.EC2NodeClass {
	return &awsv1.EC2NodeClass{
		Spec:   awsv1.EC2NodeClassSpec{AMISelectorTerms: []awsv1.AMISelectorTerm{{Alias: alias}}},
		Status: awsv1.EC2NodeClassStatus{Subnets: subnets},
	}
}

var (
	az1     = awsv1.Subnet{ID: "subnet-1", Zone: "us-east-1a", ZoneID: "use1-az1"}
	az3     = awsv1.Subnet{ID: "subnet-3", Zone: "us-east-1e", ZoneID: "use1-az3"}
	ireland = awsv1.Subnet{ID: "subnet-4", Zone: "eu-west-1a", ZoneID: "euw1-az1"}
)

func TestTypesHaveUpstreamsSizesAndTheRecordedZones(t *testing.T) {
	g := NewWithT(t)
	provider := instancetypes.Embedded()
	m5 := func(subnets ...awsv1.Subnet) *cloudprovider.InstanceType {
		types, err := provider.InstanceTypes(instancetypes.WithDefaults(t.Context()), class("al2023@latest", subnets...))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(types).To(HaveLen(len(catalog.InstanceTypes())))
		return lo.FindOrElse(types, nil, func(it *cloudprovider.InstanceType) bool { return it.Name == "m5.large" })
	}
	zones := func(it *cloudprovider.InstanceType) []string {
		return lo.Uniq(lo.Map(it.Offerings.Available(), func(o *cloudprovider.Offering, _ int) string { return o.Zone() }))
	}

	virginia := m5(az1, az3)
	allocatable := virginia.Allocatable()
	g.Expect(allocatable.Cpu().String()).To(Equal("1930m"))
	g.Expect(allocatable.Pods().Value()).To(BeEquivalentTo(29))
	g.Expect(virginia.Offerings.Cheapest().Price).To(BeNumerically("~", 0.096))
	g.Expect(zones(virginia)).To(ConsistOf("us-east-1a"), "use1-az3 offers no m5")

	unrecorded := m5(ireland)
	g.Expect(zones(unrecorded)).To(ConsistOf("eu-west-1a"))
	g.Expect(unrecorded.Requirements.Get("topology.kubernetes.io/region").Values()).To(ConsistOf("eu-west-1"))
}

func TestAnUnusableClassIsAnError(t *testing.T) {
	g := NewWithT(t)
	ctx := instancetypes.WithDefaults(t.Context())
	g.Expect(instancetypes.Embedded().InstanceTypes(ctx, class("al2023@latest"))).Error().To(MatchError(instancetypes.ErrNoSubnets))
	g.Expect(instancetypes.Embedded().InstanceTypes(ctx, class("ubuntu", az1))).Error().To(MatchError(ContainSubstring(`alias "ubuntu"`)))
}

func TestReadTakesTheOutputOfTheAWSCLI(t *testing.T) {
	g := NewWithT(t)
	output := lo.Must(json.Marshal(map[string]any{"InstanceTypes": catalog.InstanceTypes()[:3]}))
	provider, err := instancetypes.Read(bytes.NewReader(append([]byte("\xef\xbb\xbf"), output...)))
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(provider.InstanceTypes(instancetypes.WithDefaults(t.Context()), class("al2@latest", az3))).To(HaveLen(3))

	for given, want := range map[string]string{
		"INSTANCETYPES\tTrue": "--output json",
		`{}`:                  "no instance types",
		`{"NextToken": "x"}`:  "one page of several",
		`{"InstanceTypes": [{"InstanceType": "m5.large"}]}`: `("m5.large") has no VCpuInfo`,
	} {
		g.Expect(instancetypes.Read(strings.NewReader(given))).Error().To(MatchError(ContainSubstring(want)))
	}
}

func TestDefaultsAreUpstreams(t *testing.T) {
	g := NewWithT(t)
	flags := &coreoptions.FlagSet{FlagSet: flag.NewFlagSet("", flag.ContinueOnError)}
	core, aws := &coreoptions.Options{}, &awsoptions.Options{}
	core.AddFlags(flags)
	aws.AddFlags(flags)
	g.Expect(core.Parse(flags)).To(Succeed())

	ctx := instancetypes.WithDefaults(t.Context())
	g.Expect(awsoptions.FromContext(ctx)).To(And(
		HaveField("VMMemoryOverheadPercent", aws.VMMemoryOverheadPercent), HaveField("ReservedENIs", aws.ReservedENIs)))
	g.Expect(coreoptions.FromContext(ctx)).To(And(HaveField("PreferencePolicy", core.PreferencePolicy),
		HaveField("MinValuesPolicy", core.MinValuesPolicy), HaveField("IgnoreDRARequests", core.IgnoreDRARequests)))
}

func BenchmarkInstanceTypes(b *testing.B) {
	for b.Loop() {
		lo.Must(instancetypes.Embedded().InstanceTypes(instancetypes.WithDefaults(b.Context()), class("al2023@latest", az1, az3)))
	}
}
