package fastpath

import (
	"context"
	"sync"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/upstream"
	ourcloudprovider "github.com/plumbline/plumbline/pkg/cloudprovider"
	ourinstancetype "github.com/plumbline/plumbline/pkg/providers/instancetype"
	"github.com/plumbline/plumbline/test/environment"
)

// cached is an account whose types come through a cache alone, which counts the lists that it passes on to upstream.
type cached struct {
	*account
	upstream *counting
	types    instancetype.Provider
}

func newCached(t *testing.T) cached {
	a := newAccount(t, 1, true)
	upstream := &counting{Provider: a.operator.InstanceTypesProvider}
	return cached{a, upstream, ourinstancetype.WithCache(upstream, a.refusals, a.reservations, a.clock)}
}

type counting struct {
	instancetype.Provider
	lists int
}

func (c *counting) List(ctx context.Context, class instancetype.NodeClass) ([]*cloudprovider.InstanceType, error) {
	c.lists++
	return c.Provider.List(ctx, class)
}

// warm lists until the memo answers by itself.
func (a cached) warm(t *testing.T) {
	t.Helper()
	a.find("m5.large")
	a.find("m5.large")
	before := a.upstream.lists
	a.find("m5.large")
	NewWithT(t).Expect(a.upstream.lists).To(Equal(before), "calls of upstream's List")
}

func (a cached) find(name string) *cloudprovider.InstanceType {
	found, _ := lo.Find(lo.Must(a.types.List(a.ctx, a.class)), func(it *cloudprovider.InstanceType) bool { return it.Name == name })
	return found
}

// launchable returns "zone capacity-type" for each offering that is.
func (a cached) launchable(name string) []string {
	return lo.Map(upstream.Launchable(a.find(name).Offerings), func(o *cloudprovider.Offering, _ int) string { return o.Zone() + " " + o.CapacityType() })
}

func TestTheMemoFollowsEveryChangeAtOnce(t *testing.T) {
	g, a := NewWithT(t), newCached(t)
	reservation := a.reserve("m5.large", a.Zones()[0], 1)
	for _, step := range []struct {
		gone   string
		change func()
	}{
		{"us-east-1a on-demand", func() { a.refusals.MarkUnavailable(a.ctx, "m5.large", "us-east-1a", "on-demand", nil) }},
		{"us-east-1a reserved", func() { a.reservations.MarkLaunched(reservation) }},
		{"us-east-1b on-demand", func() { a.refusals.MarkSubnetUnavailable("subnet-0b") }},
		{"us-east-1c on-demand", func() {
			a.editClass(func(class *awsv1.EC2NodeClass) { class.Status.Subnets = class.Status.Subnets[:2] })
		}},
		{"us-east-1a spot", func() { a.refusals.MarkCapacityTypeUnavailable("spot") }},
	} {
		a.warm(t)
		g.Expect(a.launchable("m5.large")).To(ContainElement(step.gone))
		step.change()
		g.Expect(a.launchable("m5.large")).NotTo(ContainElement(step.gone))
	}
	a.warm(t)
	a.refusals.Delete("m5.large", "us-east-1a", "on-demand")
	g.Expect(a.launchable("m5.large")).To(ContainElement("us-east-1a on-demand"), "a refusal that has lapsed")

	// Upstream's cache running out is how new prices arrive.
	for _, expire := range []func(){a.offerings.Flush, func() { a.clock.Step(30 * time.Second) }} {
		a.warm(t)
		before := a.upstream.lists
		expire()
		a.find("m5.large")
		g.Expect(a.upstream.lists).To(Equal(before + 1))
	}
}

// This one is for the race detector, too.
func TestLaunchesAndRoundsDoNotChangeWhatOthersSee(t *testing.T) {
	g, a := NewWithT(t), newCached(t)
	a.reserve("m5.large", a.Zones()[0], 3)
	offerings := len(a.find("m5.large").Offerings)
	pool := environment.NodePool("default", a.class.Name, environment.In(environment.ZoneLabel, "us-east-1a"))
	for range 2 {
		lo.Must(a.provider.GetInstanceTypes(a.ctx, pool)) // This warms the chain's own cache.
	}
	var all sync.WaitGroup
	for i := range 12 {
		all.Go(func() {
			claim := pool.Spec.Template.ToNodeClaim()
			claim.Labels = map[string]string{karpv1.NodePoolLabelKey: pool.Name}
			claim.Spec.Requirements = []karpv1.NodeSelectorRequirementWithMinValues{
				environment.In(corev1.LabelInstanceTypeStable, "m5.large", "m5.xlarge"),
				environment.In(capacityTypeKey, [][]string{{"on-demand"}, {"spot"}, {"spot", "on-demand"}, {"reserved"}}[i%4]...),
			}
			g.Expect(a.provider.Create(a.ctx, claim)).Error().NotTo(HaveOccurred())
		})
		all.Go(func() {
			a.refusals.MarkUnavailable(a.ctx, "c5.large", "us-east-1a", "spot", nil)
			g.Expect(a.provider.GetInstanceTypes(ourcloudprovider.StartSchedulingRound(a.ctx), pool)).NotTo(BeEmpty())
		})
	}
	all.Wait()
	found, _ := lo.Find(lo.Must(a.provider.GetInstanceTypes(a.ctx, pool)), func(it *cloudprovider.InstanceType) bool { return it.Name == "m5.large" })
	g.Expect(found.Offerings).To(HaveLen(offerings), "drift must see every offering")
	g.Expect(a.options().FeatureGates.ReservedCapacity).To(BeTrue())
}
