package floor_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/stat/combin"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/floor"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

type dice struct{ *rand.Rand }

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

func (d dice) types(n int) []*cloudprovider.InstanceType {
	return lo.Uniq(lo.Times(n, func(int) *cloudprovider.InstanceType { return pick(d, catalogue()...) }))
}

// ruled returns a pod with some rules, all of which the node meets.
func (d dice) ruled(requests corev1.ResourceList, node floor.Node) *corev1.Pod {
	p := pod(requests)
	key := pick(d, corev1.LabelTopologyZone, corev1.LabelArchStable, capacityType, awsv1.LabelInstanceCategory, awsv1.LabelInstanceGPUName, "team")
	value, has := node.Labels[key]
	switch roll := d.IntN(5); {
	case roll == 0 && has:
		p.Spec.NodeSelector[key] = value
	case roll == 1 && has:
		affine(p, expression(corev1.LabelArchStable, corev1.NodeSelectorOpIn, "arm64"), expression(key, corev1.NodeSelectorOpExists))
	case roll == 1:
		affine(p, expression(key, corev1.NodeSelectorOpDoesNotExist))
	case roll == 2 && value != "m":
		affine(p, expression(key, corev1.NodeSelectorOpNotIn, "m"))
	case roll == 3:
		affine(p, expression(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpLt, node.Labels[awsv1.LabelInstanceCPU]+"0"))
	}
	if len(node.Spec.Taints) > 0 || d.IntN(4) == 0 {
		tolerating(p, node.Pool)
	}
	return p
}

// fleet makes nodes first, and then pods that fill them to the brim. So no packing is tighter, and the floor is near.
func (d dice) fleet(pools, nodes, podsEach int, types func() []*cloudprovider.InstanceType) floor.Problem {
	var p floor.Problem
	for i := range pools {
		p.Pools = append(p.Pools, pool(fmt.Sprint("pool-", i), types()...))
		require(p.Pools[i], capacityType, pick(d, []string{onDemand}, []string{onDemand, spot})...)
		if d.IntN(2) == 0 {
			dedicate(p.Pools[i])
		}
	}
	for i, selector := range [][]string{nil, {corev1.LabelArchStable, "arm64"}, {corev1.LabelTopologyZone, zones[1]}, {capacityType, spot}} {
		p.DaemonSets = append(p.DaemonSets, daemonSet(fmt.Sprint(i), tolerating(pod(size(0.1, 0.1), selector...), pick(d, p.Pools...).Name)))
	}
	for range nodes {
		from := pick(d, p.Pools...)
		it := pick(d, from.Types...)
		o := pick(d, it.Offerings.Available()...)
		for !slices.Contains(from.Spec.Template.Spec.Requirements[0].Values, o.CapacityType()) {
			o = pick(d, it.Offerings.Available()...)
		}
		node := launch(from, it, o)
		for _, set := range p.DaemonSets {
			if daemon := podOf(set); podspec.Selects(daemon, node.Node) && podspec.Tolerates(daemon, node.Spec.Taints) {
				node.Pods = append(node.Pods, daemon)
			}
		}
		free := resources.Subtract(node.Status.Allocatable, resources.RequestsForPods(node.Pods...))
		n := min(podsEach, int(free.Pods().Value()))
		if n <= 0 || !resources.Fits(nil, free) {
			continue
		}
		share := size(free.Cpu().AsApproximateFloat64()/float64(n), free.Memory().AsApproximateFloat64()/float64(n<<30))
		node.Pods = append(node.Pods, times(n-1, d.ruled(share, node))...)
		node.Pods = append(node.Pods, d.ruled(with(share, gpu, free.Name(gpu, "").Value()), node))
		p.Nodes = append(p.Nodes, node)
	}
	return p
}

func billOf(p floor.Problem) float64 {
	return lo.SumBy(p.Nodes, func(node floor.Node) float64 { return lo.Ternary(node.Pool == "", 0, node.Hourly) })
}

// unlaunched hides the packing from the floor.
func unlaunched(p floor.Problem) floor.Problem {
	p.Pods, p.Nodes = lo.FlatMap(p.Nodes, func(node floor.Node, _ int) []*corev1.Pod { return node.Pods }), nil
	return p
}

func TestNoPackingCostsLessThanTheFloor(t *testing.T) {
	g, tight := NewWithT(t), 0
	const seeds = 300
	for seed := range uint64(seeds) {
		d := dice{rand.New(rand.NewPCG(seed, 1))}
		p := d.fleet(1+d.IntN(3), 1+d.IntN(12), 4, func() []*cloudprovider.InstanceType { return d.types(1 + d.IntN(4)) })
		bound := floor.Hourly(unlaunched(p))
		g.Expect(bound).To(BeNumerically("<=", billOf(p)), "seed %d", seed)
		g.Expect(bound > 0).To(Equal(len(p.Nodes) > 0), "seed %d", seed)
		if bound > 0.95*billOf(p) {
			tight++
		}

		// Life goes on: pools change under their nodes, and nodes under their pods.
		for i := range p.Nodes {
			switch node := &p.Nodes[i]; d.IntN(8) {
			case 0:
				node.Labels = nil
			case 1:
				node.Spec.Taints = []corev1.Taint{{Key: "later", Effect: corev1.TaintEffectNoSchedule}}
			case 2:
				node.Status.Allocatable = nil
			case 3:
				node.Pool = pick(d, "", "deleted")
			case 4:
				node.Hourly *= pick(d, 1e-7, 0.5)
			}
		}
		p.Pools[0].Types = d.types(d.IntN(3))
		p.DaemonSets = append(p.DaemonSets, daemonSet("new", pod(size(1, 1))))
		g.Expect(floor.Hourly(p)).To(BeNumerically("<=", billOf(p)), "seed %d", seed)
		for _, one := range p.Pools {
			g.Expect(floor.Hourly(p.InPool(one.Name))).To(BeNumerically("<=", billOf(p.InPool(one.Name))), "seed %d", seed)
		}
	}
	g.Expect(tight).To(BeNumerically(">", seeds/10), "the packings are too loose to show a floor that is too high")
}

// cheapestMix tries every three of the types and the unit vectors, one of which is the best mix.
func cheapestMix(rooms [][]float64, prices, requests []float64) float64 {
	rooms, prices = append(rooms, []float64{-1, 0, 0}, []float64{0, -1, 0}, []float64{0, 0, -1}), append(prices, 0, 0, 0)
	cheapest := math.Inf(1)
	for _, three := range combin.Combinations(len(rooms), 3) {
		var counts mat.VecDense
		basis := mat.NewDense(3, 3, slices.Concat(rooms[three[0]], rooms[three[1]], rooms[three[2]]))
		if counts.SolveVec(basis.T(), mat.NewVecDense(3, requests)) == nil && mat.Min(&counts) >= 0 {
			cheapest = min(cheapest, floats.Dot(counts.RawVector().Data, []float64{prices[three[0]], prices[three[1]], prices[three[2]]}))
		}
	}
	return cheapest
}

func TestWithNoRulesTheFloorIsTheCheapestMix(t *testing.T) {
	vector := func(list corev1.ResourceList) []float64 {
		return []float64{list.Cpu().AsApproximateFloat64(), list.Memory().AsApproximateFloat64() / (1 << 30), list.Pods().AsApproximateFloat64()}
	}
	for seed := range uint64(100) {
		d := dice{rand.New(rand.NewPCG(seed, 2))}
		// Neighbours in the catalogue are sizes of one family, which tie.
		first := d.IntN(len(catalogue()) - 8)
		p := floor.Problem{Pools: []floor.Pool{pool("main", slices.Concat(d.types(10), catalogue()[first:first+8])...)}}
		require(p.Pools[0], capacityType, onDemand)
		agent := pod(size(0.3, 0.375))
		p.DaemonSets = append(p.DaemonSets, daemonSet("agent", agent))
		for range 1 + d.IntN(5) {
			cpus := pick(d, 0.01, 0.1, 1, 4, 32)
			p.Pods = append(p.Pods, times(1+d.IntN(50), pod(size(cpus, cpus*pick(d, 1.0, 2, 4, 8))))...)
		}

		var rooms [][]float64
		var prices []float64
		for _, it := range p.Pools[0].Types {
			room := vector(resources.Subtract(it.Allocatable(), resources.RequestsForPods(agent)))
			if o, sold := lo.Find(it.Offerings.Available(), func(o *cloudprovider.Offering) bool { return o.CapacityType() == onDemand }); sold && slices.Min(room) > 0 {
				rooms, prices = append(rooms, room), append(prices, o.Price)
			}
		}
		want := cheapestMix(rooms, prices, vector(resources.RequestsForPods(p.Pods...)))
		NewWithT(t).Expect(floor.Hourly(p)).To(And(BeNumerically("<=", want), BeNumerically("~", want, want*1e-6)), "seed %d", seed)
	}
}

// BenchmarkFloor has about 30,000 pods of 2,000 shapes on 1,000 nodes, in pools that allow every type.
func BenchmarkFloor(b *testing.B) {
	for _, pools := range []int{1, 10} {
		p := dice{rand.New(rand.NewPCG(1, 3))}.fleet(pools, 1000, 30, catalogue)
		b.Run(fmt.Sprint("pools=", pools), func(b *testing.B) {
			for b.Loop() {
				b.ReportMetric(floor.Hourly(p)/billOf(p), "floor/bill")
			}
		})
	}
}
