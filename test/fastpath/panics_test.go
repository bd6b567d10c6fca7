package fastpath

import (
	"context"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awsinstance "github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	"github.com/plumbline/plumbline/internal/zones"
	ourcloudprovider "github.com/plumbline/plumbline/pkg/cloudprovider"
	"github.com/plumbline/plumbline/pkg/providers/instance"
	"github.com/plumbline/plumbline/pkg/providers/instancetype"
	"github.com/plumbline/plumbline/test/environment"
)

// brokenInRounds panics where a smaller catalogue is built. It knows a round by the gate that a round turns off.
type brokenInRounds struct{ cloudprovider.CloudProvider }

func (b brokenInRounds) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	if !options.FromContext(ctx).FeatureGates.ReservedCapacity {
		panic("broken")
	}
	return b.CloudProvider.GetInstanceTypes(ctx, pool)
}

func TestAPanicWithinASimulationLeavesUpstreamsDecision(t *testing.T) {
	g, f := NewWithT(t), newFleet(t, 1)
	pool := f.poolOf("main", "m5.large")
	pool.Spec.Disruption.Budgets[0].Nodes = "3"
	for i := range 3 {
		node := f.node(pool, "m5.large", 0)
		for range i + 1 {
			f.pod(node, "small", environment.CPU("100m"))
		}
	}
	f.provider = brokenInRounds{f.provider}
	r := f.open()
	multi, single := r.ours()
	var decisions []string
	g.Expect(func() { decisions = []string{r.pass(multi), r.pass(single)} }).NotTo(Panic())
	g.Expect(decisions).To(And(HaveEach(HavePrefix("delete")), Equal([]string{r.pass(r.stockMulti()), r.pass(r.stockSingle())})))
}

// spoiledOnce spoils its first list, so that whatever goes through it panics halfway.
type spoiledOnce struct {
	cloudprovider.CloudProvider
	spoiled bool
}

func (s *spoiledOnce) GetInstanceTypes(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	types, err := s.CloudProvider.GetInstanceTypes(ctx, pool)
	if !s.spoiled {
		s.spoiled, types[len(types)/2] = true, nil
	}
	return types, err
}

// launcher keeps the types of its one launch, and has one instance.
type launcher struct {
	awsinstance.Provider
	types []*cloudprovider.InstanceType
}

func (l *launcher) Create(_ context.Context, _ *awsv1.EC2NodeClass, _ *karpv1.NodeClaim, _ map[string]string, types []*cloudprovider.InstanceType) (*awsinstance.Instance, error) {
	l.types = types
	return &awsinstance.Instance{}, nil
}

func (*launcher) List(context.Context) ([]*awsinstance.Instance, error) {
	return []*awsinstance.Instance{{}}, nil
}

func TestAPanicInADecoratorLeavesUpstreamsAnswer(t *testing.T) {
	f := newFleet(t, 1)
	pool := f.poolOf("main", "m5.large")
	f.reserve("m5.large", f.Zones()[0], 1)
	pod := f.pod(nil, "a", environment.Selecting(environment.ZoneIDLabel, f.Zones()[0].ID))
	r := f.open()
	offerings := func(types []*cloudprovider.InstanceType, err error) map[string]int {
		return lo.SliceToMap(lo.Must(types, err), func(it *cloudprovider.InstanceType) (string, int) { return it.Name, len(it.Offerings) })
	}
	whole := offerings(f.belowOverlays.GetInstanceTypes(f.ctx, pool))
	claim := pool.Spec.Template.ToNodeClaim()
	claim.Labels = map[string]string{karpv1.NodePoolLabelKey: pool.Name}

	for name, check := range map[string]func(Gomega){
		"usable offerings": func(g Gomega) {
			round := ourcloudprovider.StartSchedulingRound(f.ctx)
			g.Expect(offerings(ourcloudprovider.WithUsableOfferings(&spoiledOnce{CloudProvider: f.belowOverlays}).GetInstanceTypes(round, pool))).To(Equal(whole))
			g.Expect(options.FromContext(round).FeatureGates.ReservedCapacity).To(BeTrue())
		},
		"trimmed labels": func(g Gomega) {
			round := prune.StartProvisioningRound(f.ctx, r.Kube, r.Cluster)
			// In the controller, the decorator of usable offerings lists types with the user's own gates.
			options.FromContext(round).FeatureGates.ReservedCapacity = true
			g.Expect(r.Kube.List(round, &corev1.PodList{})).To(Succeed())
			g.Expect(offerings(prune.Provider{CloudProvider: &spoiledOnce{CloudProvider: f.belowOverlays}}.GetInstanceTypes(round, pool))).To(Equal(whole))
		},
		"the cache of types": func(g Gomega) {
			broken := instancetype.WithCache(f.operator.InstanceTypesProvider, nil, nil, f.clock)
			for range 2 {
				g.Expect(offerings(broken.List(f.ctx, f.class))).To(Equal(whole))
			}
		},
		"the types of a launch": func(g Gomega) {
			upstream, types := &launcher{}, append(lo.Must(f.belowOverlays.GetInstanceTypes(f.ctx, pool)), &cloudprovider.InstanceType{Name: "m5.large", Offerings: cloudprovider.Offerings{nil}})
			lo.Must(instance.WithClaimedTypesOnly(upstream).Create(f.ctx, f.class, claim, nil, types))
			g.Expect(offerings(upstream.types[:len(whole)], nil)).To(Equal(whole))
		},
		"the zones of instances": func(g Gomega) {
			g.Expect(instance.WithZoneObserver(&launcher{}, func(_, _ string) { panic("broken") }).List(f.ctx)).To(HaveLen(1))
		},
		"the AZ ID of a new instance": func(g Gomega) {
			g.Expect(ourcloudprovider.WithTrueZoneIDs(f.belowOverlays, func(string) string { panic("broken") }).Create(f.ctx, claim)).NotTo(BeNil())
		},
		"the AZ IDs in a pod": func(g Gomega) {
			var pods corev1.PodList
			g.Expect(zoneids.NewClient(r.stored, func() zones.Map { panic("broken") }).List(f.ctx, &pods)).To(Succeed())
			g.Expect(pods.Items).To(ConsistOf(HaveField("Spec", pod.Spec)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			g.Expect(func() { check(g) }).NotTo(Panic())
		})
	}
}
