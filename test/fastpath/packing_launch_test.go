package fastpath

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	packingcontroller "github.com/plumbline/plumbline/internal/controller/packing"
	"github.com/plumbline/plumbline/internal/controller/provisioner"
	"github.com/plumbline/plumbline/internal/scheduling/packing"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
	"github.com/plumbline/plumbline/test/environment"
)

var m5Sizes = []string{"m5.large", "m5.xlarge", "m5.2xlarge", "m5.4xlarge"}

func optedIn(pool *karpv1.NodePool) *karpv1.NodePool {
	pool.Annotations = map[string]string{apis.PackingAnnotation: apis.Cheapest}
	return pool
}

// brokenProvider fails packing, and not the scheduler.
type brokenProvider struct {
	cloudprovider.CloudProvider
	fail func() error
}

func (b brokenProvider) GetInstanceTypes(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return nil, b.fail()
}

func TestPackingTakesOverOnlyWhileAPoolOptsIn(t *testing.T) {
	for name, c := range map[string]struct {
		annotation string
		fail       func() error
		packed     bool
	}{
		"opted in":     {annotation: apis.Cheapest, packed: true},
		"not opted in": {},
		"misspelled":   {annotation: "cheapest"},
		"an error":     {annotation: apis.Cheapest, fail: func() error { return errors.New("no types") }},
		"a deadline":   {annotation: apis.Cheapest, fail: func() error { return context.DeadlineExceeded }},
		"a panic":      {annotation: apis.Cheapest, fail: func() error { panic("a fault") }},
	} {
		t.Run(name, func(t *testing.T) {
			g, f := NewWithT(t), newFleet(t, 1)
			pool := f.poolOf("main", m5Sizes...)
			if c.annotation != "" {
				pool.Annotations = map[string]string{apis.PackingAnnotation: c.annotation}
			}
			lo.Must0(f.kube.Create(f.ctx, pool))
			f.addPods("web", 9)
			f.options().BatchIdleDuration = 0
			from := proof.Sources{Clock: clock.RealClock{}, Kube: f.decorated, Provider: f.provider, Recorder: silence{}}
			from.Cluster = state.NewCluster(from.Clock, f.kube, f.provider)
			from.Provisioner = provisioning.NewProvisioner(f.decorated, silence{}, f.provider, from.Cluster, from.Clock, nil, nil)
			if c.fail != nil {
				from.Provider = brokenProvider{f.provider, c.fail}
			}
			upstream.TriggerProvisioning(from.Provisioner)
			g.Expect(provisioner.Controller{
				Provisioner: from.Provisioner, Cluster: from.Cluster, Launcher: packingcontroller.Launcher{Sources: from, Ledger: packingcontroller.NewLedger(from)},
				StartRound: func(ctx context.Context) context.Context {
					return prune.StartProvisioningRound(ctx, f.decorated, from.Cluster)
				},
			}.Reconcile(f.ctx)).Error().NotTo(HaveOccurred())

			var claims karpv1.NodeClaimList
			lo.Must0(f.kube.List(f.ctx, &claims))
			split := len(claims.Items) > 1
			g.Expect(split).To(Equal(c.packed))
			g.Expect(lo.SumBy(claims.Items, func(claim karpv1.NodeClaim) int64 { return claim.Spec.Resources.Requests.Pods().Value() })).To(BeEquivalentTo(9))
			g.Expect(claims.Items).To(HaveEach(HaveField("Annotations", HaveKeyWithValue(karpv1.NodePoolHashAnnotationKey, pool.Hash()))), "or they would drift")
		})
	}
}

// schedule runs the provisioner's scheduler in a round, as the controller does.
func (r *running) schedule() (context.Context, scheduler.Results) {
	ctx := prune.StartProvisioningRound(injection.WithControllerName(r.ctx, r.Provisioner.Name()), r.Kube, r.Cluster)
	return ctx, lo.Must(r.Provisioner.Schedule(ctx))
}

func TestPodsGetNoSecondNodeWhileTheirsIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		change func(f *fleet, planned packing.Plans)
		claims int
	}{
		"the plan stands":        {func(*fleet, packing.Plans) {}, 0},
		"there was no plan":      {func(_ *fleet, planned packing.Plans) { clear(planned) }, 1},
		"the pool has opted out": {func(f *fleet, _ packing.Plans) { ofType[*karpv1.NodePool](f)[0].Annotations = nil }, 1},
		"a node is up, and its pods still wait": {func(f *fleet, _ packing.Plans) {
			ofType[*corev1.Node](f)[1].Labels[karpv1.NodeInitializedLabelKey] = "true"
		}, 1},
		"a node has just come up, and the other has not": {func(f *fleet, _ packing.Plans) {
			ofType[*corev1.Node](f)[1].Labels[karpv1.NodeInitializedLabelKey] = "true"
			f.clock.SetTime(ofType[*karpv1.NodeClaim](f)[1].CreationTimestamp.Add(10 * time.Second))
		}, 1},
		"a new pod is dealt their room": {func(f *fleet, _ packing.Plans) { f.pod(nil, "late", environment.CPU("3900m")) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			f, planned := newFleet(t, 1), packing.Plans{}
			pool := optedIn(f.poolOf("main", m5Sizes...))
			// Largest first, the two large pods share a node, and a small one is left over.
			for range 2 {
				node := f.node(pool, "m5.xlarge", 0)
				delete(node.Labels, karpv1.NodeInitializedLabelKey)
				for _, cpu := range []string{"1700m", "1100m", "1100m"} {
					planned[f.pod(nil, "web", environment.CPU(cpu)).UID] = node.Name
				}
			}
			c.change(f, planned)
			r := f.open()
			ctx, results := r.schedule()
			claims, _ := packing.WithoutRepeats(results, lo.Must(packing.Pools(ctx, r.Kube)), planned)
			NewWithT(t).Expect([]int{len(results.NewNodeClaims), len(claims)}).To(Equal([]int{1, c.claims}))
		})
	}
}

// generateBatch has pending pods of every kind, and pools of which the first opts in.
func generateBatch(t *testing.T, seed uint64) *fleet {
	f := newFleet(t, seed)
	f.options().MinValuesPolicy = oneOf(f.scenario, options.MinValuesPolicyStrict, options.MinValuesPolicyBestEffort)
	f.options().PreferencePolicy = oneOf(f.scenario, options.PreferencePolicyRespect, options.PreferencePolicyIgnore)
	for i := range 1 + f.IntN(2) {
		f.randomPool(fmt.Sprint("pool-", i))
	}
	pool := optedIn(ofType[*karpv1.NodePool](f)[0])
	pool.Spec.Limits = oneOf(f.scenario, nil, nil, karpv1.Limits{corev1.ResourceCPU: resource.MustParse("150")}, karpv1.Limits{resources.Node: resource.MustParse("20")})
	for range f.IntN(3) {
		f.daemons(environment.CPU("300m"), tolerateAll, oneOf(f.scenario, nothing, f.selector()))
	}
	for i := range 3 {
		f.randomWorkload(fmt.Sprint("app-0-", i), 1+f.IntN(5))
	}
	for range 5 + f.IntN(10) {
		f.pod(nil, "plain", tolerateAll, environment.CPU("3"), memory("3Gi"))
	}
	if f.IntN(4) == 0 {
		f.reserve("m5.xlarge", f.zone(), 1)
	}
	return f
}

func claimsByPod(claims []*scheduler.NodeClaim) map[types.UID]*scheduler.NodeClaim {
	byPod := map[types.UID]*scheduler.NodeClaim{}
	for _, claim := range claims {
		for _, pod := range claim.Pods {
			byPod[pod.UID] = claim
		}
	}
	return byPod
}

// expectSound holds a packed claim against the rules by other means than packing's own.
func expectSound(g Gomega, claim *scheduler.NodeClaim, before map[types.UID]*scheduler.NodeClaim) {
	g.Expect(claim.InstanceTypeOptions.SatisfiesMinValues(claim.Requirements)).Error().NotTo(HaveOccurred())
	g.Expect(claim.Requirements.HasMinValues()).To(Equal(before[claim.Pods[0].UID].Requirements.HasMinValues()))
	for _, it := range claim.InstanceTypeOptions {
		g.Expect(resources.Fits(claim.Spec.Resources.Requests, it.Allocatable())).To(BeTrue(), it.Name)
		g.Expect(it.Offerings.Compatible(claim.Requirements)).NotTo(ContainElement(WithTransform((*cloudprovider.Offering).CapacityType, Equal(karpv1.CapacityTypeReserved))))
	}
	for _, pod := range claim.Pods {
		g.Expect(claim.Requirements.Compatible(scheduling.NewStrictPodRequirements(pod), scheduling.AllowUndefinedWellKnownLabels)).To(Succeed())
		keys := podspec.TopologyKeys(pod)
		if len(pod.Spec.Volumes) > 0 {
			keys = append(keys, environment.ZoneLabel)
		}
		for _, key := range keys {
			if had := before[pod.UID].Requirements[key]; had != nil && had.Operator() == corev1.NodeSelectorOpIn {
				g.Expect(claim.Requirements.Get(key).Values()).To(And(Not(BeEmpty()), HaveEach(BeElementOf(had.Values()))), "%s keeps its %s", pod.Name, key)
			}
		}
		if slices.Contains(keys, corev1.LabelHostname) && len(podspec.AffinityTerms(pod)) == 0 {
			g.Expect(lo.CountBy(claim.Pods, func(other *corev1.Pod) bool { return other.Labels["app"] == pod.Labels["app"] })).To(Equal(1), pod.Name)
		}
	}
	g.Expect(lo.CountBy(claim.Pods, func(pod *corev1.Pod) bool { return len(scheduling.GetHostPorts(pod)) > 0 })).To(BeNumerically("<=", 1))
}

func TestAPackedLaunchKeepsAllThatUpstreamDecidedButTheNodes(t *testing.T) {
	const batches = 40
	var seen []string
	for seed := range uint64(batches) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			g, f := NewWithT(t), generateBatch(t, seed)
			r, pool := f.open(), ofType[*karpv1.NodePool](f)[0]
			ctx, plain := r.schedule()
			launch := lo.Must(packing.Repack(ctx, r.Sources, plain))
			before, after, result := claimsByPod(plain.NewNodeClaims), claimsByPod(launch.Claims), launch.Pools[pool.Name]
			g.Expect(lo.Keys(after)).To(ConsistOf(lo.Keys(before)))
			g.Expect(lo.SumBy(launch.Claims, func(claim *scheduler.NodeClaim) int { return len(claim.Pods) })).To(Equal(len(before)))
			for uid, claim := range after {
				g.Expect(claim.NodePoolName).To(Equal(before[uid].NodePoolName))
				if claim.NodePoolName != pool.Name || result.Outcome != packing.Packed {
					g.Expect(claim).To(BeIdenticalTo(before[uid]), "%s keeps upstream's claim", uid)
				}
			}
			seen = append(seen, string(result.Outcome))
			if result.Outcome != packing.Packed {
				return
			}
			g.Expect(result.Price).To(BeNumerically("<", result.PlainPrice))
			atWorst := corev1.ResourceList{}
			for _, claim := range lo.Filter(launch.Claims, func(claim *scheduler.NodeClaim, _ int) bool { return claim.NodePoolName == pool.Name }) {
				largest := resources.MaxResources(lo.Map(claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) corev1.ResourceList { return it.Capacity })...)
				atWorst = resources.Merge(atWorst, largest, corev1.ResourceList{resources.Node: resource.MustParse("1")})
				if !slices.Contains(plain.NewNodeClaims, claim) {
					expectSound(g, claim, before)
					seen = append(seen, fmt.Sprint("limited=", len(pool.Spec.Limits) > 0, " minValues=", claim.Requirements.HasMinValues(), podspec.TopologyKeys(claim.Pods...)))
				}
			}
			g.Expect(pool.Spec.Limits.ExceededBy(atWorst)).To(Succeed())
		})
	}
	t.Log(lo.PickByKeys(lo.CountValues(seen), []string{string(packing.Packed), string(packing.NoCheaper), string(packing.NearLimit), string(packing.Refused)}))
	for _, covered := range []string{"limited=true", "minValues=true", corev1.LabelHostname, environment.ZoneLabel} {
		if len(seen) >= batches && !strings.Contains(strings.Join(seen, "\n"), covered) {
			t.Errorf("no packed claim has %s", covered)
		}
	}
	NewWithT(t).Expect(seen).NotTo(ContainElement(string(packing.Refused)), "the search knows each rule that these pods have")
}
