package launchtemplate

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awscache "github.com/aws/karpenter-provider-aws/pkg/cache"
	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/aws/karpenter-provider-aws/pkg/providers/arczonalshift"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	stock "github.com/aws/karpenter-provider-aws/pkg/providers/launchtemplate"
	"github.com/aws/karpenter-provider-aws/pkg/providers/placementgroup"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/aws/karpenter-provider-aws/pkg/utils"
	"github.com/go-logr/logr"
	. "github.com/onsi/gomega"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/record"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/upstream/upstreamtest"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// account is upstream's real instance provider over the simulator, with our templates or with stock's.
type account struct {
	*WithT
	*awssim.Simulator
	ctx       context.Context
	clock     *clocktesting.FakeClock
	events    *record.FakeRecorder
	class     *awsv1.EC2NodeClass
	ours      *ZonalProvider
	instances instance.Provider
	// types are the catalogue's, unless they are set.
	types []*cloudprovider.InstanceType
}

// noZonalTemplates, as a budget, runs upstream's provider alone.
const noZonalTemplates = -1

const retention = time.Hour

// newAccount has EC2's request limits, and knows of each template at once.
func newAccount(t testing.TB, zones, budget int) *account {
	a := &account{WithT: NewWithT(t), Simulator: awssim.Start(awssim.Options{Seed: 1}), class: environment.NodeClass("default")}
	a.SetDelays(awssim.Delays{})
	t.Cleanup(a.Close)
	a.ctx = log.IntoContext(instancetypes.WithDefaults(t.Context()), logr.Discard())
	options := *awsoptions.FromContext(a.ctx)
	options.ClusterName = awssim.ClusterName
	a.ctx = awsoptions.ToContext(a.ctx, &options)

	a.class.Status = awsv1.EC2NodeClassStatus{
		SecurityGroups: []awsv1.SecurityGroup{{ID: "sg-01"}},
		Subnets: lo.Map(a.Zones()[:zones], func(zone awssim.Zone, _ int) awsv1.Subnet {
			return awsv1.Subnet{ID: zone.SubnetID, Zone: zone.Name, ZoneID: zone.ID}
		}),
		AMIs: lo.MapToSlice(map[string]string{"amd64": awssim.ImageAMD64, "arm64": awssim.ImageARM64}, func(architecture, id string) awsv1.AMI {
			return awsv1.AMI{ID: id, Requirements: []corev1.NodeSelectorRequirement{{Key: corev1.LabelArchStable, Operator: "In", Values: []string{architecture}}}}
		}),
	}
	a.restart(budget)
	return a
}

func (a *account) restart(budget int) {
	client := ec2.NewFromConfig(a.Config())
	newCache := func() *cache.Cache { return cache.New(time.Hour, 0) }
	subnets, groups := subnet.NewDefaultProvider(client, newCache(), newCache()), placementgroup.NewProvider(client, newCache(), newCache())
	newStock := func(resolver amifamily.Resolver) *stock.DefaultProvider {
		provider := stock.NewDefaultProvider(a.ctx, newCache(), client, nil, resolver, nil, subnets, groups, nil, nil, nil, "https://cluster.invalid")
		provider.ClusterCIDR.Store(new("10.100.0.0/16"))
		return provider
	}
	a.clock, a.events = clocktesting.NewFakeClock(time.Now()), record.NewFakeRecorder(1000)
	resolver, recorder := upstreamtest.NewAMIResolver(awssim.Region), events.NewRecorder(a.events)
	newInstances := func(templates stock.Provider) instance.Provider {
		return instance.NewDefaultProvider(a.ctx, awssim.Region, recorder, client, awscache.NewUnavailableOfferings(), subnets, templates,
			nil, groups, arczonalshift.NewNoopProvider(), newCache())
	}
	if budget == noZonalTemplates {
		a.instances = newInstances(newStock(resolver))
		return
	}
	a.ours = NewZonalProvider(a.ctx, ZonalOptions{EC2: client, Resolver: resolver, Recorder: recorder, Clock: a.clock, Budget: budget, Retention: retention, NewStock: newStock})
	a.instances = zonalLaunches{newInstances(WithStandIns(a.ours, recorder)), a.ours}
}

// zonalLaunches does what instance.WithZonalTemplates does, which cannot be imported from here.
type zonalLaunches struct {
	instance.Provider
	templates *ZonalProvider
}

func (z zonalLaunches) Create(ctx context.Context, class *awsv1.EC2NodeClass, claim *karpv1.NodeClaim, tags map[string]string, types []*cloudprovider.InstanceType) (*instance.Instance, error) {
	return z.templates.Launch(ctx, claim, func(ctx context.Context) (*instance.Instance, error) {
		return z.Provider.Create(ctx, class, claim, tags, types)
	})
}

var catalogue = instancetypes.Embedded()

// Each of these types needs a template of its own: they differ in architecture or in their number of pods.
var (
	twoGroups    = []string{"m5.large", "m5.xlarge"}
	twelveGroups = []string{
		"t3.nano", "t3.small", "t3.medium", "m5.large", "m5.xlarge", "m5.4xlarge",
		"t4g.nano", "t4g.small", "t4g.medium", "m6g.large", "m6g.xlarge", "m6g.4xlarge",
	}
)

func (a *account) tryLaunch(pool string, types []string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) (*instance.Instance, error) {
	if len(requirements) == 0 || requirements[0].Key != karpv1.CapacityTypeLabelKey {
		requirements = append(requirements, environment.In(karpv1.CapacityTypeLabelKey, "on-demand"))
	}
	claim := &karpv1.NodeClaim{
		ObjectMeta: metav1.ObjectMeta{UID: uuid.NewUUID(), Labels: map[string]string{karpv1.NodePoolLabelKey: pool}},
		Spec:       karpv1.NodeClaimSpec{Requirements: append(requirements, environment.In(corev1.LabelInstanceTypeStable, types...))},
	}
	class, offered := a.class.DeepCopy(), a.types
	if offered == nil {
		offered = lo.Must(catalogue.InstanceTypes(a.ctx, class))
	}
	created, err := a.instances.Create(a.ctx, class, claim, lo.Must(utils.GetTags(class, claim, awssim.ClusterName)), offered)
	a.Expect(claim.Labels).To(HaveLen(1), "the claim's labels are stored, and must not change")
	a.Expect(class.Spec.UserData).To(Equal(a.class.Spec.UserData), "the class's user data is hashed, and must not change")
	return created, err
}

// launch returns the new instance, and the reason recorded for it.
func (a *account) launch(pool string, types []string, requirements ...karpv1.NodeSelectorRequirementWithMinValues) (awssim.Instance, apis.LaunchReason) {
	created, err := a.tryLaunch(pool, types, requirements...)
	a.ExpectWithOffset(1, err).NotTo(HaveOccurred())
	launched, _ := lo.Find(a.Instances(), func(i awssim.Instance) bool { return i.ID == created.ID })
	if a.ours == nil {
		return launched, ""
	}
	reason := apis.LaunchReason(a.ours.Outcome(created.ID))
	a.ExpectWithOffset(1, strings.Contains(launched.Template.UserData, launched.Zone.ID)).To(Equal(reason == apis.LaunchZonal), "reason %s", reason)
	return launched, reason
}

func (a *account) reasonFor(pool string) apis.LaunchReason {
	_, reason := a.launch(pool, twoGroups)
	return reason
}

func (a *account) fleets() []*ec2.CreateFleetInput {
	return awssim.Inputs[ec2.CreateFleetInput](a.Simulator)
}

func (a *account) zonalTemplates() []awssim.Template {
	return lo.Filter(a.Templates(), func(t awssim.Template, _ int) bool { return isZonal(t.Name) })
}

func overrides(fleet *ec2.CreateFleetInput) []string {
	var all []string
	for _, config := range fleet.LaunchTemplateConfigs {
		for _, o := range config.Overrides {
			all = append(all, fmt.Sprint(o.InstanceType, " ", *o.SubnetId, " ", *o.AvailabilityZone, " ", *o.ImageId, " ", *o.Priority))
		}
	}
	slices.Sort(all)
	return all
}

func failing(action string, zonalOnly bool, err *awssim.Error) awssim.Fault {
	return func(call awssim.Call) *awssim.Error {
		zonal := false
		switch input := call.Input.(type) {
		case *ec2.CreateLaunchTemplateInput:
			zonal = isZonal(*input.LaunchTemplateName)
		case *ec2.CreateFleetInput:
			zonal = isZonal(*input.LaunchTemplateConfigs[0].LaunchTemplateSpecification.LaunchTemplateName)
		}
		return lo.Ternary(call.Action == action && (zonal || !zonalOnly), err, nil)
	}
}

// created returns the names of the templates that EC2 was asked to create.
func (a *account) created() []string {
	return lo.Map(awssim.Inputs[ec2.CreateLaunchTemplateInput](a.Simulator), func(in *ec2.CreateLaunchTemplateInput, _ int) string { return *in.LaunchTemplateName })
}

// only leaves capacity for one instance type.
func (a *account) only(instanceType string) {
	a.SetFleetErrors(func(o awssim.Offering) string {
		return lo.Ternary(o.InstanceType == instanceType, "", "InsufficientInstanceCapacity")
	})
}

var spot = environment.In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot)
