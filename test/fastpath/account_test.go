package fastpath

import (
	"context"
	"fmt"
	"hash/fnv"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	awscloudprovider "github.com/aws/karpenter-provider-aws/pkg/cloudprovider"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/go-logr/logr"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/cloudprovider/overlay"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
	ourcloudprovider "github.com/plumbline/plumbline/pkg/cloudprovider"
	ourinstance "github.com/plumbline/plumbline/pkg/providers/instance"
	ourinstancetype "github.com/plumbline/plumbline/pkg/providers/instancetype"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func TestMain(m *testing.M) {
	awsv1.CapacityReservationsEnabled = true
	m.Run()
}

// account is upstream's real cloud provider over the simulator, with or without our decorators.
type account struct {
	*awssim.Simulator
	ctx   context.Context
	kube  client.Client
	class *awsv1.EC2NodeClass
	clock *clocktesting.FakeClock

	refusals     *awscache.UnavailableOfferings
	reservations *capacityreservation.DefaultProvider
	// offerings is upstream's own cache of them.
	offerings *cache.Cache
	upstream  *counting
	types     instancetype.Provider

	overlays                *nodeoverlay.InstanceTypeStore
	belowOverlays, provider cloudprovider.CloudProvider
}

func newAccount(t *testing.T, seed uint64, fast bool) *account {
	t.Helper()
	a := &account{
		Simulator: awssim.Start(awssim.Options{Seed: seed, Kind: true}), clock: clocktesting.NewFakeClock(time.Now()),
		refusals: awscache.NewUnavailableOfferings(), overlays: nodeoverlay.NewInstanceTypeStore(),
		kube: fake.NewClientBuilder().WithStatusSubresource(&v1alpha1.NodeOverlay{}).
			WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).Build(),
	}
	t.Cleanup(a.Close)
	a.ctx = log.IntoContext(instancetypes.WithDefaults(t.Context()), logr.Discard())
	awsoptions.FromContext(a.ctx).ClusterName = awssim.ClusterName
	a.createClass()

	api := fewTypes{ec2.NewFromConfig(a.Config()), a.Zones()}
	newCache := func() *cache.Cache { return cache.New(time.Hour, 0) }
	subnets, groups := subnet.NewDefaultProvider(api, newCache(), newCache()), placementgroup.NewProvider(api, newCache(), newCache())
	shifts := arczonalshift.NewNoopProvider()
	a.reservations, a.offerings = capacityreservation.NewProvider(api, clock.RealClock{}, newCache(), newCache()), newCache()
	types := upstreamtest.NewTypeProvider(upstreamtest.TypeSources{
		Region: awssim.Region, Types: newCache(), Offerings: a.offerings, Discovered: newCache(), EC2: api, Subnets: subnets, Prices: untiedPrices{},
		Reservations: a.reservations, PlacementGroups: groups, Unavailable: a.refusals, Shifts: shifts, Client: a.kube,
	})
	lo.Must0(types.UpdateInstanceTypes(a.ctx))
	lo.Must0(types.UpdateInstanceTypeOfferings(a.ctx))
	templates := launchtemplate.NewDefaultProvider(a.ctx, newCache(), api, nil, upstreamtest.NewAMIResolver(awssim.Region),
		nil, subnets, groups, nil, nil, nil, "https://cluster.invalid")
	templates.ClusterCIDR.Store(new("10.100.0.0/16"))
	var instances instance.Provider = instance.NewDefaultProvider(a.ctx, awssim.Region, silence{}, api, a.refusals, subnets, templates,
		a.reservations, groups, shifts, newCache())

	a.upstream = &counting{Provider: types}
	if a.types = a.upstream; fast {
		a.types, instances = ourinstancetype.WithCache(a.upstream, a.refusals, a.reservations, a.clock), ourinstance.WithClaimedTypesOnly(instances)
	}
	a.belowOverlays = awscloudprovider.New(a.types, instances, silence{}, a.kube, nil, nil, a.reservations, groups, a.overlays, nil)
	if a.provider = overlay.Decorate(a.belowOverlays, a.kube, a.overlays); fast {
		a.provider = ourcloudprovider.WithUsableOfferings(a.provider)
	}
	return a
}

func (a *account) createClass() {
	a.class = environment.NodeClass("main")
	a.class.UID = "main"
	a.class.Status = awsv1.EC2NodeClassStatus{
		SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-01"}},
		Subnets: lo.Map(a.Zones()[:3], func(zone awssim.Zone, _ int) awsv1.Subnet {
			return awsv1.Subnet{ID: zone.SubnetID, Zone: zone.Name, ZoneID: zone.ID}
		}),
		AMIs: lo.Map([][2]string{{"amd64", awssim.ImageAMD64}, {"arm64", awssim.ImageARM64}}, func(image [2]string, _ int) awsv1.AMI {
			return awsv1.AMI{ID: image[1], Requirements: []corev1.NodeSelectorRequirement{{Key: corev1.LabelArchStable, Operator: "In", Values: image[:1]}}}
		}),
	}
	for _, condition := range a.class.StatusConditions().List() {
		a.class.StatusConditions().SetTrue(condition.Type)
	}
	lo.Must0(a.kube.Create(a.ctx, a.class))
}

func (a *account) editClass(change func(*awsv1.EC2NodeClass)) {
	change(a.class)
	lo.Must0(a.kube.Update(a.ctx, a.class))
}

func (a *account) reserve(instanceType string, zone awssim.Zone, count int32) string {
	id := a.AddReservation(instanceType, zone, count)
	a.reservations.SetAvailableInstanceCount(id, int(count))
	a.editClass(func(class *awsv1.EC2NodeClass) {
		class.Status.CapacityReservations = append(class.Status.CapacityReservations, awsv1.CapacityReservation{
			ID: id, InstanceType: instanceType, AvailabilityZone: zone.Name, InstanceMatchCriteria: "targeted",
			ReservationType: awsv1.CapacityReservationTypeDefault, State: awsv1.CapacityReservationStateActive,
		})
	})
	return id
}

func (a *account) options() *options.Options { return options.FromContext(a.ctx) }

type silence struct{}

func (silence) Publish(...events.Event) {}

// counting counts the calls of List.
type counting struct {
	instancetype.Provider
	lists int
}

func (c *counting) List(ctx context.Context, class instancetype.NodeClass) ([]*cloudprovider.InstanceType, error) {
	c.lists++
	return c.Provider.List(ctx, class)
}

// fewTypes offers enough types for a launch to have to leave some out.
type fewTypes struct {
	sdk.EC2API
	zones []awssim.Zone
}

func (fewTypes) DescribeInstanceTypes(context.Context, *ec2.DescribeInstanceTypesInput, ...func(*ec2.Options)) (*ec2.DescribeInstanceTypesOutput, error) {
	return &ec2.DescribeInstanceTypesOutput{InstanceTypes: lo.Filter(catalog.InstanceTypes(), func(info ec2types.InstanceTypeInfo, _ int) bool {
		family, _, _ := strings.Cut(string(info.InstanceType), ".")
		return slices.Contains([]string{"t3", "c5", "m5", "r5", "c6g", "m6g", "r6g", "m6i", "c7i", "m7a", "r7g", "g4dn"}, family)
	})}, nil
}

func (f fewTypes) DescribeInstanceTypeOfferings(context.Context, *ec2.DescribeInstanceTypeOfferingsInput, ...func(*ec2.Options)) (*ec2.DescribeInstanceTypeOfferingsOutput, error) {
	return &ec2.DescribeInstanceTypeOfferingsOutput{InstanceTypeOfferings: lo.FlatMap(f.zones, func(zone awssim.Zone, _ int) []ec2types.InstanceTypeOffering {
		return lo.Map(catalog.OfferingsByZoneID()[zone.ID], func(name string, _ int) ec2types.InstanceTypeOffering {
			return ec2types.InstanceTypeOffering{InstanceType: ec2types.InstanceType(name), Location: &zone.Name}
		})
	})}, nil
}

// untiedPrices are all different, because upstream breaks a tie by the order of a map. Some spot prices are missing,
// and some are above the price on demand.
type untiedPrices struct{ pricing.Provider }

// fraction is a fixed number from 0 to 1 for its arguments.
func fraction(of ...any) float64 {
	hash := fnv.New32()
	_, _ = fmt.Fprint(hash, of...)
	return float64(hash.Sum32()*2654435761) / (1 << 32)
}

func (untiedPrices) OnDemandPrice(name ec2types.InstanceType) (float64, bool) {
	price, known := pricing.InitialOnDemandPricesAWS[awssim.Region][name]
	return price * (1 + fraction(name)/100), known
}

func (p untiedPrices) SpotPrice(name ec2types.InstanceType, zone string) (float64, bool) {
	price, known := p.OnDemandPrice(name)
	share := fraction(name, zone)
	return price * (0.2 + share), known && share > 0.05
}
