package search

import (
	"math"
	"slices"
)

// complete makes a plan of any machines. It deals the pods out, the dearest first, adds nodes for those that find no
// room, and drops the nodes that get none. It fails only if no machine holds some pod.
func (s *solver) complete(machines []int) (Plan, bool) {
	bins, plan, left := s.emptyBins(nil, machines), make(Plan, len(machines)), make([]int, len(s.Shapes))
	for _, i := range s.dearestFirst {
		shape := &s.Shapes[i]
		for left[i] = shape.Count; left[i] > 0; left[i]-- {
			chosen := s.bestAligned(bins, shape)
			if chosen < 0 {
				break
			}
			bins[chosen].add(shape)
			plan[chosen] = Node{machines[chosen], append(plan[chosen].Pods, i)}
		}
	}
	more, price := s.cover(left)
	return append(slices.DeleteFunc(plan, func(node Node) bool { return len(node.Pods) == 0 }), more...), !math.IsInf(price, 1)
}

// bestAligned returns the bin with the largest share free of what the pod mostly needs, or -1. That fills nodes evenly,
// and uses up their CPU and their memory together.
func (s *solver) bestAligned(bins []bin, shape *Shape) int {
	chosen, best := -1, math.Inf(-1)
	s.work += len(bins)
	for i := range bins {
		b := &bins[i]
		if !b.takes(shape, s.Rules) {
			continue
		}
		cpu, memory := float64(shape.Size[CPU])*b.perCPU, float64(shape.Size[Memory])*b.perMemory
		score := (cpu*float64(b.free[CPU])*b.perCPU + memory*float64(b.free[Memory])*b.perMemory) / (cpu + memory + 1e-9)
		if score > best {
			chosen, best = i, score
		}
	}
	return chosen
}

// cover plans nodes for a count of pods by shape, which it uses up. It takes the machine that is the best value for its
// price, again and again, and ends with one node for all the rest wherever that comes out cheapest.
func (s *solver) cover(left []int) (best Plan, lowest float64) {
	var plan Plan
	spent, lowest := 0.0, math.Inf(1)
	for spent < lowest {
		waiting := slices.DeleteFunc(slices.Clone(s.dearestFirst), func(i int) bool { return left[i] == 0 })
		if len(waiting) == 0 {
			return plan, spent
		}
		partial, whole := s.nextMachines(waiting, left)
		if whole >= 0 && spent+s.Machines[whole].Price < lowest {
			best, lowest = append(slices.Clip(plan), s.filled(whole, waiting, left)), spent+s.Machines[whole].Price
		}
		if partial < 0 {
			break
		}
		// The last few repeats are chosen one by one, as another ending may be cheaper.
		node := s.filled(partial, waiting, left)
		for range max(1, repeats(node, left)-2) {
			plan, spent = append(plan, node), spent+s.Machines[partial].Price
			for _, i := range node.Pods {
				left[i]--
			}
		}
	}
	return best, lowest
}

// nextMachines returns the best value among the machines that hold some of the pods, and the cheapest that holds them
// all. Either may be -1.
func (s *solver) nextMachines(waiting, left []int) (partial, whole int) {
	pods, bestValue := 0, 0.0
	for _, i := range waiting {
		pods += left[i]
	}
	partial = -1
	for _, m := range s.useful {
		taken, worth := 0, 0.0
		s.fill(m, waiting, left, func(i int) { taken, worth = taken+1, worth+s.worth[i] })
		if taken == pods {
			return partial, m
		}
		// Of two that are as good, the larger leaves fewer nodes to run.
		if value := worth / s.Machines[m].Price; taken > 0 && value >= bestValue {
			partial, bestValue = m, value
		}
	}
	return partial, -1
}

// fill puts pods on an empty machine, in the order given.
func (s *solver) fill(m int, waiting, left []int, took func(shape int)) {
	b := &s.scratch
	b.reset(s.Machines[m].Place, &s.Machines[m].Room, &s.Machines[m].Room, len(s.Rules))
	for _, i := range waiting {
		count := 0
		for ; count < left[i] && b.takes(&s.Shapes[i], s.Rules); count++ {
			b.add(&s.Shapes[i])
			took(i)
		}
		s.work += 1 + count
	}
}

func (s *solver) filled(m int, waiting, left []int) Node {
	node := Node{Machine: m}
	s.fill(m, waiting, left, func(i int) { node.Pods = append(node.Pods, i) })
	return node
}

// repeats is how many such nodes there are pods for. The node has its pods of one shape together.
func repeats(node Node, left []int) int {
	most, run := math.MaxInt, 0
	for at, i := range node.Pods {
		if run++; at+1 == len(node.Pods) || node.Pods[at+1] != i {
			most, run = min(most, left[i]/run), 0
		}
	}
	return most
}
