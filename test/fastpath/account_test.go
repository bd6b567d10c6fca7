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
	awsoperator "github.com/aws/karpenter-provider-aws/pkg/operator"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/capacityreservation"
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
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeoverlay"
	"sigs.k8s.io/karpenter/pkg/events"
	coreoperator "sigs.k8s.io/karpenter/pkg/operator"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes/catalog"
	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
	"github.com/plumbline/plumbline/pkg/operator"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

func TestMain(m *testing.M) {
	awsv1.CapacityReservationsEnabled = true
	m.Run()
}

// account is upstream's real providers over the simulator, within the controller's own chain of decorators.
type account struct {
	*awssim.Simulator
	ctx   context.Context
	class *awsv1.EC2NodeClass
	clock *clocktesting.FakeClock
	// kube has no decorator, and decorated has them all.
	kube, decorated client.Client

	operator     *awsoperator.Operator
	settings     settings.Settings
	refusals     *awscache.UnavailableOfferings
	reservations *capacityreservation.DefaultProvider
	// offerings is upstream's own cache of them.
	offerings *cache.Cache
	fleets    *fleetLog

	overlays                *nodeoverlay.InstanceTypeStore
	belowOverlays, provider cloudprovider.CloudProvider
}

func newAccount(t testing.TB, seed uint64, fast bool) *account {
	t.Helper()
	a := &account{
		Simulator: awssim.Start(awssim.Options{Seed: seed, Kind: true}), clock: clocktesting.NewFakeClock(time.Now()),
		refusals: awscache.NewUnavailableOfferings(), overlays: nodeoverlay.NewInstanceTypeStore(), fleets: &fleetLog{},
		kube: fake.NewClientBuilder().WithStatusSubresource(&v1alpha1.NodeOverlay{}).
			WithIndex(&corev1.Pod{}, "spec.nodeName", func(pod client.Object) []string { return []string{pod.(*corev1.Pod).Spec.NodeName} }).Build(),
	}
	t.Cleanup(a.Close)
	a.ctx = log.IntoContext(instancetypes.WithDefaults(t.Context()), logr.Discard())
	awsoptions.FromContext(a.ctx).ClusterName = awssim.ClusterName
	a.createClass()

	// Which zonal launch templates a launch gets depends on time, so two runs with them would differ.
	a.settings.Gates = lo.Must(settings.ParseGates(fmt.Sprint("ZoneIDAtBoot=false,FastPath=", fast)))
	a.operator = a.newOperator()
	chain := a.chainOver(a.kube)
	a.decorated, a.provider, a.belowOverlays = chain.Client, chain.CloudProvider, chain.WithoutOverlays
	return a
}

func (a *account) newOperator() *awsoperator.Operator {
	sdkClient := ec2.NewFromConfig(a.Config(), ec2.WithAPIOptions(a.fleets.intercept))
	api := fewTypes{sdkClient, a.Zones()}
	newCache := func() *cache.Cache { return cache.New(time.Hour, 0) }
	subnets, groups := subnet.NewDefaultProvider(api, newCache(), newCache()), placementgroup.NewProvider(api, newCache(), newCache())
	shifts := arczonalshift.NewNoopProvider()
	a.reservations, a.offerings = capacityreservation.NewProvider(api, clock.RealClock{}, newCache(), newCache()), newCache()
	types := upstreamtest.NewTypeProvider(upstreamtest.TypeSources{
		Region: awssim.Region, Types: newCache(), Offerings: a.offerings, Discovered: newCache(), EC2: api, Subnets: subnets, Prices: listPrices{},
		Reservations: a.reservations, PlacementGroups: groups, Unavailable: a.refusals, Shifts: shifts, Client: a.kube,
	})
	lo.Must0(types.UpdateInstanceTypes(a.ctx))
	lo.Must0(types.UpdateInstanceTypeOfferings(a.ctx))
	templates := launchtemplate.NewDefaultProvider(a.ctx, newCache(), api, nil, upstreamtest.NewAMIResolver(awssim.Region),
		nil, subnets, groups, nil, nil, nil, "https://cluster.invalid")
	templates.ClusterCIDR.Store(new("10.100.0.0/16"))
	return &awsoperator.Operator{
		Config: a.Config(), EC2API: sdkClient, UnavailableOfferingsCache: a.refusals, SubnetProvider: subnets, LaunchTemplateProvider: templates,
		InstanceTypesProvider: types, CapacityReservationProvider: a.reservations, PlacementGroupProvider: groups, ZonalShiftProvider: shifts,
	}
}

func (a *account) chainOver(kube client.Client) operator.Chain {
	parts := *a.operator
	parts.Operator = &coreoperator.Operator{Manager: clientOnly{client: kube}, EventRecorder: silence{}, Clock: a.clock, InstanceTypeStore: a.overlays}
	return operator.NewChain(a.ctx, &parts, a.settings)
}

// clientOnly is as much of a manager as the chain asks for.
type clientOnly struct {
	manager.Manager
	client client.Client
}

func (m clientOnly) GetClient() client.Client { return m.client }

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

// listPrices are AWS's own on demand, where many types cost the same. Spot prices are made up: some are missing, and
// some are above the price on demand.
type listPrices struct{ pricing.Provider }

// fraction is a fixed number from 0 to 1 for its arguments.
func fraction(of ...any) float64 {
	hash := fnv.New32()
	_, _ = fmt.Fprint(hash, of...)
	return float64(hash.Sum32()*2654435761) / (1 << 32)
}

func (listPrices) OnDemandPrice(name ec2types.InstanceType) (float64, bool) {
	price, known := pricing.InitialOnDemandPricesAWS[awssim.Region][name]
	return price, known
}

func (p listPrices) SpotPrice(name ec2types.InstanceType, zone string) (float64, bool) {
	price, known := p.OnDemandPrice(name)
	share := fraction(name, zone)
	return price * (0.2 + share), known && share > 0.05
}
