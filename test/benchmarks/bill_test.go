package benchmarks_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/scheduling/floor"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// A billCase is a workload, and the pool that it runs in.
type billCase struct {
	name     string
	workload func(seed uint64) []*appsv1.Deployment
	// waves is in how many parts the workload comes, if not at once.
	waves int
	// halved scales each Deployment down once the fleet has settled.
	halved bool
	// requirement is added to the pool's.
	requirement   *karpv1.NodeSelectorRequirementWithMinValues
	mostAllocated bool
}

var billCases = []billCase{
	{name: "small", workload: smallPods},
	{name: "small-waves", workload: smallPods, waves: 10},
	{name: "small-32", workload: smallPods, requirement: new(environment.Requirement(awsv1.LabelInstanceCPU, "Lt", "33"))},
	{name: "alike", workload: alikePods},
	{name: "large", workload: largePods},
	{name: "large-waves", workload: largePods, waves: 10},
	{name: "scale-down", workload: smallPods, halved: true},
	{name: "spread", workload: spreadPods},
	{name: "spot", workload: smallPods, requirement: new(environment.In(karpv1.CapacityTypeLabelKey, karpv1.CapacityTypeSpot))},
	{name: "most-allocated", workload: smallPods, mostAllocated: true},
}

// BenchmarkBill measures what a fleet costs once nothing moves, with a pool that asks for packing. The official
// controller ignores that. Each pair of runs has a workload of its own, from the seed that FIRST_SEED names on.
func BenchmarkBill(b *testing.B) {
	for _, c := range billCases {
		b.Run(c.name, func(b *testing.B) {
			ctx, env, seeds := b.Context(), newEnvironment(b), newSeeds()
			if c.mostAllocated {
				lo.Must0(env.ControlPlane.RestartScheduler(mostAllocated))
			}
			compare(b, func(binary environment.Binary) figures {
				f := c.launch(ctx, b, env, binary, seeds(binary))
				defer f.stop()
				return f.figures(ctx)
			})
		})
	}
	// The official controller makes the fleet, and then Plumbline takes over.
	b.Run("opt-in", func(b *testing.B) {
		ctx, env, seeds := b.Context(), newEnvironment(b), newSeeds()
		var f *billedFleet
		compare(b, func(binary environment.Binary) figures {
			if binary == environment.Stock || f == nil {
				f = billCase{workload: largePods}.launch(ctx, b, env, environment.Stock, seeds(environment.Stock))
				f.controller.Kill()
			}
			if binary == environment.Plumbline {
				f.controller, f.made = start(ctx, b, env, binary), f.podsMade()
				defer f.stop()
				f.settle(ctx)
				defer f.expectRest(ctx, NewWithT(b))
			}
			return f.figures(ctx)
		})
	})
}

func newSeeds() func(environment.Binary) uint64 {
	first, runs := lo.Must(strconv.Atoi(lo.CoalesceOrEmpty(os.Getenv("FIRST_SEED"), "1"))), map[environment.Binary]int{}
	return func(binary environment.Binary) uint64 {
		runs[binary]++
		return uint64(first + runs[binary] - 1)
	}
}

var mostAllocated = []any{map[string]any{"pluginConfig": []any{map[string]any{
	"name": "NodeResourcesFit", "args": map[string]any{"scoringStrategy": map[string]any{"type": "MostAllocated"}},
}}}}

func (c billCase) launch(ctx context.Context, b *testing.B, env *environment.Environment, binary environment.Binary, seed uint64) *billedFleet {
	b.Helper()
	lo.Must0(env.Reset(ctx, seed))
	// Nodes take long enough to boot that the provisioner looks at their pods again meanwhile, as it does on EC2.
	delays := awssim.DefaultDelays()
	delays.Pending = 12 * time.Second
	env.AWS.SetDelays(delays)
	class, pool := environment.NodeClass("main"), billPool(c.requirement)
	lo.Must0(env.Client.Create(ctx, class))
	lo.Must0(env.Client.Patch(ctx, class, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"kubelet": {"maxPods": 110}}}`))))
	lo.Must0(env.Client.Create(ctx, pool))
	for i := range 3 {
		like := environment.Pods(fmt.Sprint("daemon-", i), 0, requesting(100, 128), environment.Selecting(karpv1.NodePoolLabelKey, pool.Name))
		lo.Must0(env.Client.Create(ctx, &appsv1.DaemonSet{ObjectMeta: like.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template}}))
	}
	f, workload := watchFleet(ctx, env), c.workload(seed)
	for _, wave := range lo.Chunk(workload, (len(workload)-1)/max(c.waves, 1)+1) {
		for _, deployment := range wave {
			lo.Must0(env.Client.Create(ctx, deployment))
			f.wanted += int(*deployment.Spec.Replicas)
		}
		// The controller starts once the first pods all wait, or a busy machine would make many batches of them.
		if f.made = f.wanted; f.controller == nil {
			until(ctx, 3*time.Second, func() bool {
				return f.podsMade() == f.wanted && lo.EveryBy(lo.ToSlicePtr(listPods(ctx, env)), podutils.IsProvisionable)
			})
			f.controller = start(ctx, b, env, binary)
		}
		began := time.Now()
		until(ctx, time.Second, f.allRun)
		f.waited += time.Since(began)
	}
	f.settle(ctx)
	if c.halved {
		for _, deployment := range workload {
			kept := (*deployment.Spec.Replicas + 1) / 2
			f.wanted -= int(*deployment.Spec.Replicas - kept)
			lo.Must0(env.Client.Patch(ctx, deployment, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"replicas": %d}}`, kept))))
		}
		f.settle(ctx)
	}
	return f
}

// billPool has c, m and r of every size, from the third generation on, and may disrupt all its nodes at once.
func billPool(requirement *karpv1.NodeSelectorRequirementWithMinValues) *karpv1.NodePool {
	requirements := []karpv1.NodeSelectorRequirementWithMinValues{
		environment.Requirement(awsv1.LabelInstanceGeneration, "Gt", "2"), environment.In(corev1.LabelArchStable, "amd64"),
		environment.Requirement(awsv1.LabelInstanceCPU, "Exists"),
	}
	if requirement != nil {
		requirements = append(requirements, *requirement)
	}
	pool := environment.NodePool("default", "main", requirements...)
	pool.Annotations = map[string]string{apis.PackingAnnotation: apis.Cheapest}
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("0s")
	return pool
}

// decisions matches the lines of the log that are printed, with the types of the nodes, if FLEETS is set.
var decisions = regexp.MustCompile(`weighed a launch|computed new nodeclaim|disrupting node|without packing`)

func (f *billedFleet) figures(ctx context.Context) figures {
	instances := f.env.AWS.Instances()
	bill := lo.SumBy(instances, func(i awssim.Instance) float64 { return f.env.AWS.Price(i.Offering) })
	if os.Getenv("FLEETS") != "" {
		fmt.Println("   ", slices.Sorted(slices.Values(lo.Map(instances, func(i awssim.Instance, _ int) string { return i.InstanceType }))))
		for line := range strings.Lines(f.controller.Log()) {
			if decisions.MatchString(line) {
				fmt.Print("      ", line)
			}
		}
	}
	return figures{
		"dollars-a-day": 24 * bill, "%-of-floor": 100 * bill / f.floor(ctx), "nodes": float64(len(instances)),
		"evictions": float64(f.podsMade() - f.made), "s-to-run": f.waited.Seconds(),
	}
}

// floor is that of the running pods, at the simulator's prices.
func (f *billedFleet) floor(ctx context.Context) float64 {
	var (
		class   awsv1.EC2NodeClass
		pool    karpv1.NodePool
		daemons appsv1.DaemonSetList
	)
	lo.Must0(f.env.Client.Get(ctx, client.ObjectKey{Name: "main"}, &class))
	lo.Must0(f.env.Client.Get(ctx, client.ObjectKey{Name: "default"}, &pool))
	lo.Must0(f.env.Client.List(ctx, &daemons, client.InNamespace(environment.Namespace)))
	sold := lo.Must(instancetypes.Embedded().InstanceTypes(instancetypes.WithDefaults(ctx), &class))
	for _, it := range sold {
		for _, o := range it.Offerings {
			zone, _ := lo.Find(f.env.AWS.Zones(), func(zone awssim.Zone) bool { return zone.Name == o.Zone() })
			o.Price = f.env.AWS.Price(awssim.Offering{InstanceType: it.Name, Zone: zone, CapacityType: o.CapacityType()})
			o.Available = o.Available && o.Price > 0
		}
	}
	return floor.Hourly(floor.Problem{
		Pools: []floor.Pool{{NodePool: &pool, Types: sold}}, DaemonSets: lo.ToSlicePtr(daemons.Items),
		Pods: lo.Filter(lo.ToSlicePtr(listPods(ctx, f.env)), func(pod *corev1.Pod, _ int) bool { return !podutils.IsOwnedByDaemonSet(pod) }),
	})
}
