package search

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	. "github.com/onsi/gomega"
)

func vector(cpus, gib float64, pods int64) Vector {
	return Vector{CPU: int64(cpus * 1000), Memory: int64(gib * (1 << 30)), Pods: pods}
}

// machines are like EC2's c, m and r, and lastly one that is large and dear.
func machines() (all []Machine) {
	for _, family := range [][2]float64{{2, 0.038}, {4, 0.043}, {8, 0.056}} {
		for _, cpus := range []float64{2, 4, 8, 16, 32, 64} {
			all = append(all, Machine{Room: vector(cpus-0.4, cpus*family[0]*0.92-1, 107), Price: cpus * family[1]})
		}
	}
	return append(all, Machine{Room: vector(384, 3000, 107), Price: 30, Avoided: true})
}

// onePerNode is a baseline that any problem has.
func onePerNode(p *Problem) (plan Plan) {
	for i, shape := range p.Shapes {
		plan = append(plan, slices.Repeat(Plan{{Machine: len(p.Machines) - 1, Pods: []int{i}}}, shape.Count)...)
	}
	return plan
}

func TestTheCheapestNodesAreFound(t *testing.T) {
	anywhere := []bool{true}
	for name, c := range map[string]struct {
		shape Shape
		price float64
	}{
		"one pod":                      {Shape{Size: vector(1, 1, 1), Count: 1, Allowed: anywhere}, 2 * 0.038},
		"just too many for one size":   {Shape{Size: vector(1, 1, 1), Count: 16, Allowed: anywhere}, 18 * 0.038},
		"more than a node's pods":      {Shape{Size: vector(0.001, 0.001, 1), Count: 200, Allowed: anywhere}, 2 * 2 * 0.038},
		"one to a node":                {Shape{Size: vector(0.1, 0.1, 1), Count: 3, Allowed: anywhere, Owns: []int{0}, CountedBy: []int{0}}, 3 * 2 * 0.038},
		"only an avoided type will do": {Shape{Size: vector(100, 1, 1), Count: 3, Allowed: anywhere}, 30},
	} {
		t.Run(name, func(t *testing.T) {
			p := &Problem{Shapes: []Shape{c.shape}, Machines: machines(), Rules: []int{1}}
			answer, err := Improve(t.Context(), p, onePerNode(p), Thorough)
			NewWithT(t).Expect(err).NotTo(HaveOccurred())
			NewWithT(t).Expect([]float64{p.Price(answer.Plan), answer.Expected}).To(HaveEach(BeNumerically("~", c.price, 1e-9)))
		})
	}
}

func TestAPlanThatNeedsEachPodInItsPlaceIsChargedForLeftovers(t *testing.T) {
	p := &Problem{Machines: []Machine{{Room: vector(4, 8, 107), Price: 1}}, Shapes: []Shape{
		{Size: vector(3, 1, 1), Count: 4, Allowed: []bool{true}}, {Size: vector(1, 1, 1), Count: 4, Allowed: []bool{true}},
	}}
	answer, err := Improve(t.Context(), p, slices.Repeat(Plan{{Pods: []int{0, 1}}}, 4), Thorough)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	NewWithT(t).Expect(answer.Baseline).To(BeNumerically(">", 4.2))
}

func TestEveryPlanHoldsItsPodsAndIsTheSameEachTime(t *testing.T) {
	for seed := range uint64(20) {
		g, random := NewWithT(t), rand.New(rand.NewPCG(seed, 0))
		p := &Problem{Rules: []int{2}, NodesFirst: seed%2 == 0}
		for place := range 2 {
			for _, machine := range machines() {
				machine.Place = place
				p.Machines = append(p.Machines, machine)
			}
		}
		var all Vector
		for i := range 1 + random.IntN(12) {
			cpus := 0.1 + 6*random.Float64()
			shape := Shape{Size: vector(cpus, cpus*(1+7*random.Float64()), 1), Count: 1 + random.IntN(9), Allowed: []bool{i%3 != 1, true}}
			if i == 0 {
				shape.Owns, shape.CountedBy = []int{0}, []int{0}
			}
			all.Add(&shape.Size, shape.Count)
			p.Shapes = append(p.Shapes, shape)
		}
		answer, err := Improve(t.Context(), p, onePerNode(p), Rough)
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(Improve(t.Context(), p, onePerNode(p), Rough)).To(Equal(answer))
		g.Expect(p.Price(answer.Plan)).To(BeNumerically(">=", RatesOf(p.Machines).Least(all)))
		placed := make([]int, len(p.Shapes))
		for _, node := range answer.Plan {
			machine, load, limited := p.Machines[node.Machine], Vector{}, placed[0]
			for _, i := range node.Pods {
				g.Expect(p.Shapes[i].Allowed[machine.Place]).To(BeTrue())
				load.Add(&p.Shapes[i].Size, 1)
				placed[i]++
			}
			g.Expect(machine.Room.Holds(&load) && !machine.Avoided && placed[0]-limited <= 2).To(BeTrue(), "seed %d", seed)
		}
		for i, shape := range p.Shapes {
			g.Expect(placed[i]).To(Equal(shape.Count))
		}
	}
}

func TestASearchThatIsCutOffHasNoAnswer(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	p := &Problem{Shapes: []Shape{{Size: vector(1, 1, 1), Count: 1, Allowed: []bool{true}}}, Machines: machines()}
	NewWithT(t).Expect(Improve(ctx, p, onePerNode(p), Thorough)).Error().To(MatchError(context.Canceled))
}
