package search

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
)

// Karpenter launches nodes, and kube-scheduler decides which pods run on them. This file is a small model of that.

// A scenario is one way in which it may go.
type scenario struct {
	// queue has the shape of each pod, in kube-scheduler's order.
	queue []int
	// waves is in how many groups the nodes join. With one node in each, scores play no part, and that is also how a
	// scheduler that prefers full nodes behaves.
	waves int
	// seed orders the nodes.
	seed uint64
}

const (
	oneByOne = math.MaxInt
	// leftoverPremium is for the pods' second wait, and for those that the second launch leaves over in its turn.
	leftoverPremium = 1.15
)

func (s *solver) scenarios(random *rand.Rand, count int) []scenario {
	waves := []int{oneByOne, 3, oneByOne, 1}
	if s.NodesFirst {
		waves = []int{1, 1, oneByOne, 1}
	}
	all := make([]scenario, count)
	for i := range all {
		all[i] = scenario{queue: s.queue(random), waves: waves[i%len(waves)], seed: random.Uint64()}
	}
	return all
}

// queue keeps a workload's pods near each other, as they were made, or evicted, at about the same time.
func (s *solver) queue(random *rand.Rand) []int {
	type arrival struct {
		shape int
		time  float64
	}
	var arrivals []arrival
	blur := random.Float64()
	for i, shape := range s.Shapes {
		start := random.Float64()
		for range shape.Count + shape.Hosted {
			arrivals = append(arrivals, arrival{i, start + blur*random.Float64()})
		}
	}
	slices.SortFunc(arrivals, func(a, b arrival) int { return cmp.Compare(a.time, b.time) })
	queue := make([]int, len(arrivals))
	for at, a := range arrivals {
		queue[at] = a.shape
	}
	return queue
}

// leftOver returns, by shape, how many pods find no room on the hosts and the machines.
func (s *solver) leftOver(machines []int, in scenario) []int {
	bins, random := s.emptyBins(s.Hosts, machines), rand.New(rand.NewPCG(in.seed, 0))
	joining := bins[len(s.Hosts):]
	random.Shuffle(len(joining), func(a, b int) { joining[a], joining[b] = joining[b], joining[a] })
	queue, waves := slices.Clone(in.queue), min(in.waves, len(bins))
	for wave := range waves {
		// A pod that is still in the queue does not fit on the nodes of earlier waves.
		queue = s.bind(queue, bins[wave*len(bins)/waves:(wave+1)*len(bins)/waves])
	}
	left := make([]int, len(s.Shapes))
	for _, i := range queue {
		left[i]++
	}
	return left
}

// bind goes through the queue once, and returns the pods that are left in it.
func (s *solver) bind(queue []int, bins []bin) []int {
	s.work += len(queue) * len(bins)
	if len(bins) == 1 {
		return slices.DeleteFunc(queue, func(i int) bool {
			fits := bins[0].takes(&s.Shapes[i], s.Rules)
			if fits {
				bins[0].add(&s.Shapes[i])
			}
			return fits
		})
	}
	s.siblings = zeroed(s.siblings, len(s.Shapes)*(len(bins)+1))
	return slices.DeleteFunc(queue, func(i int) bool {
		siblings := s.siblings[i*(len(bins)+1):][:len(bins)+1]
		chosen := s.bestScored(bins, &s.Shapes[i], siblings)
		if chosen >= 0 {
			bins[chosen].add(&s.Shapes[i])
			siblings[chosen]++
			siblings[len(bins)]++
		}
		return chosen >= 0
	})
}

// bestScored returns the bin that kube-scheduler's default scores prefer, or -1. siblings counts the workload's pods in
// each bin, and lastly in all.
func (s *solver) bestScored(bins []bin, shape *Shape, siblings []int32) int {
	// The default spread has twice the weight of the others, and one sibling counts for less the more there are.
	all := float64(siblings[len(bins)])
	perSibling := 2 * 2.3 / (8.3 + all*(1.1+2.3/float64(len(bins))))
	chosen, best := -1, math.Inf(-1)
	for i := range bins {
		b := &bins[i]
		if !b.takes(shape, s.Rules) {
			continue
		}
		cpu, memory := float64(b.free[CPU]-shape.Size[CPU])*b.perCPU, float64(b.free[Memory]-shape.Size[Memory])*b.perMemory
		leastAllocated, imbalance := (cpu+memory)/2, math.Abs(cpu-memory)/2
		if score := leastAllocated - imbalance - perSibling*float64(siblings[i]); score > best {
			chosen, best = i, score
		}
	}
	return chosen
}

// expected is the price of a plan, and of the nodes that its leftover pods will need, on average. It stops counting at the bound.
func (s *solver) expected(plan Plan, scenarios []scenario, bound float64) float64 {
	machines, price := machinesOf(plan), s.Price(plan)
	slices.Sort(machines)
	for _, in := range scenarios {
		if price >= bound {
			break
		}
		_, more := s.cover(s.leftOver(machines, in))
		price += leftoverPremium * more / float64(len(scenarios))
	}
	return price
}
