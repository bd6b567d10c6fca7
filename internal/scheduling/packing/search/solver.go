package search

import (
	"cmp"
	"math"
	"slices"
)

// A solver is what is worked out once for a problem, and memory to work in.
type solver struct {
	*Problem
	// useful has the machines that are worth choosing, the cheapest first.
	useful []int
	// worth is, by shape, the price of the least share of a machine that holds one pod.
	worth []float64
	// dearestFirst has the shapes in the order of their worth.
	dearestFirst []int
	// work counts the tests of a pod against a node. It bounds the search, so that the answer does not depend on the clock.
	work int

	bins     []bin
	scratch  bin
	siblings []int32
}

func newSolver(p *Problem) *solver {
	s := &solver{Problem: p, worth: make([]float64, len(p.Shapes))}
	s.findUseful()
	for i := range p.Shapes {
		s.worth[i] = math.Inf(1)
		for _, m := range s.useful {
			if machine := &p.Machines[m]; machine.suits(&p.Shapes[i]) {
				s.worth[i] = min(s.worth[i], machine.Price*p.Shapes[i].Size.Share(&machine.Room))
			}
		}
		s.dearestFirst = append(s.dearestFirst, i)
	}
	slices.SortStableFunc(s.dearestFirst, func(a, b int) int { return cmp.Compare(s.worth[b], s.worth[a]) })
	return s
}

func (m *Machine) suits(shape *Shape) bool {
	return shape.Allowed[m.Place] && m.Room.Holds(&shape.Size)
}

// findUseful leaves out each machine for which a cheaper one in its place has as much room, or room for all the pods.
func (s *solver) findUseful() {
	var all Vector
	var homeless []*Shape
	for i := range s.Shapes {
		shape := &s.Shapes[i]
		all.Add(&shape.Size, shape.Count+shape.Hosted)
		if !slices.ContainsFunc(s.Machines, func(m Machine) bool { return !m.Avoided && m.suits(shape) }) {
			homeless = append(homeless, shape)
		}
	}
	var byPrice []int
	for m := range s.Machines {
		if !s.Machines[m].Avoided || slices.ContainsFunc(homeless, s.Machines[m].suits) {
			byPrice = append(byPrice, m)
		}
	}
	slices.SortStableFunc(byPrice, func(a, b int) int { return cmp.Compare(s.Machines[a].Price, s.Machines[b].Price) })
	for _, m := range byPrice {
		wanted := s.Machines[m].Room.AtMost(&all)
		if !slices.ContainsFunc(s.useful, func(cheaper int) bool {
			return s.Machines[cheaper].Place == s.Machines[m].Place && s.Machines[cheaper].Room.Holds(&wanted)
		}) {
			s.useful = append(s.useful, m)
		}
	}
}

// emptyBins returns a bin for each host and then each machine. They last until the next call.
func (s *solver) emptyBins(hosts []Host, machines []int) []bin {
	for len(s.bins) < len(hosts)+len(machines) {
		s.bins = append(s.bins, bin{})
	}
	for i := range hosts {
		s.bins[i].reset(hosts[i].Place, &hosts[i].Free, &hosts[i].Allocatable, len(s.Rules))
	}
	for i, m := range machines {
		s.bins[len(hosts)+i].reset(s.Machines[m].Place, &s.Machines[m].Room, &s.Machines[m].Room, len(s.Rules))
	}
	return s.bins[:len(hosts)+len(machines)]
}

func machinesOf(plan Plan) []int {
	machines := make([]int, len(plan))
	for i, node := range plan {
		machines[i] = node.Machine
	}
	return machines
}
