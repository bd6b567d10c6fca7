package search

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// An Effort bounds a search.
type Effort struct{ work, variations, scenarios int }

var (
	// Thorough is for a plan that will be launched. It takes up to about 0.15 s of one core.
	Thorough = Effort{work: 20e6, variations: 600, scenarios: 16}
	// Rough is for telling whether such a plan is worth making.
	Rough = Effort{work: 1e6, variations: 40, scenarios: 4}
)

// An Answer is the best plan that was found.
type Answer struct {
	Plan Plan
	// Expected is the plan's price with that of the nodes for the pods that kube-scheduler will leave over, on average.
	// Baseline is the same for the plan that the search was given.
	Expected, Baseline float64
}

// Improve looks for a plan that will cost less than the baseline. The same problem has the same answer, unless a third
// of the time to the context's deadline passes first, which ends the search early. The only error is the context's.
func Improve(ctx context.Context, p *Problem, baseline Plan, effort Effort) (Answer, error) {
	s, random, began := newSolver(p), rand.New(rand.NewPCG(1, 1)), time.Now()
	deadline, timed := ctx.Deadline()
	within := func(work int) bool {
		return s.work < work && ctx.Err() == nil && (!timed || time.Since(began) < deadline.Sub(began)/3)
	}
	// A large problem gets fewer scenarios, and needs fewer, since its luck evens out.
	count := max(4, min(effort.scenarios, effort.work/100/(1+p.pods()*(len(baseline)+len(p.Hosts))))/4*4)
	best := contest{solver: s, scenarios: s.scenarios(random, count), tried: map[uint64]bool{}, plan: baseline}
	best.price = s.expected(baseline, best.scenarios, math.Inf(1))
	for i, machines := range s.starts(baseline) {
		if within(effort.work/2) || i < 3 && ctx.Err() == nil {
			best.enter(machines)
		}
	}
	for i := 0; i < effort.variations && within(effort.work) && len(s.useful) > 0; i++ {
		best.enter(s.vary(machinesOf(best.plan), random))
	}
	if ctx.Err() != nil {
		return Answer{}, ctx.Err()
	}
	// The best of many has had luck with its scenarios, so it is priced on new ones.
	fresh := s.scenarios(random, 2*count)
	return Answer{Plan: best.plan, Expected: s.expected(best.plan, fresh, math.Inf(1)), Baseline: s.expected(baseline, fresh, math.Inf(1))}, nil
}

func (p *Problem) pods() (count int) {
	for _, shape := range p.Shapes {
		count += shape.Count + shape.Hosted
	}
	return count
}

// A contest keeps the plan with the lowest expected price so far.
type contest struct {
	solver    *solver
	scenarios []scenario
	tried     map[uint64]bool
	plan      Plan
	price     float64
}

func (c *contest) enter(machines []int) {
	key := digest(machines)
	if c.tried[key] {
		return
	}
	c.tried[key] = true
	if plan, possible := c.solver.complete(machines); possible {
		if price := c.solver.expected(plan, c.scenarios, c.price); price < c.price {
			c.plan, c.price = plan, price
		}
	}
}

// digest does not depend on the order.
func digest(machines []int) (sum uint64) {
	for _, m := range machines {
		sum += rand.NewPCG(uint64(m), 0).Uint64()
	}
	return sum
}

// starts returns no machines at all, which leaves the choice to [solver.cover], and then fleets of one type, the most
// promising first. Those hold up best, as it does not matter which of their nodes a pod lands on.
func (s *solver) starts(baseline Plan) [][]int {
	demand := map[int]*Vector{}
	for _, node := range baseline {
		place := s.Machines[node.Machine].Place
		if demand[place] == nil {
			demand[place] = &Vector{}
		}
		for _, i := range node.Pods {
			demand[place].Add(&s.Shapes[i].Size, 1)
		}
	}
	type fleet struct {
		room     Vector
		machines []int
		places   int
		price    float64
	}
	var fleets []fleet
	for _, m := range s.useful {
		machine := &s.Machines[m]
		wanted := demand[machine.Place]
		if wanted == nil || math.IsInf(wanted.Share(&machine.Room), 1) {
			continue
		}
		at := slices.IndexFunc(fleets, func(f fleet) bool { return f.room == machine.Room })
		if at < 0 {
			at, fleets = len(fleets), append(fleets, fleet{room: machine.Room})
		}
		share, f := wanted.Share(&machine.Room), &fleets[at]
		f.machines, f.places, f.price = append(f.machines, slices.Repeat([]int{m}, int(share))...), f.places+1, f.price+share*machine.Price
	}
	slices.SortStableFunc(fleets, func(a, b fleet) int { return cmp.Or(cmp.Compare(b.places, a.places), cmp.Compare(a.price, b.price)) })
	starts := [][]int{nil}
	for _, f := range fleets[:min(len(fleets), 20)] {
		starts = append(starts, f.machines)
	}
	return starts
}

// vary trades some of the machines for about their price in one other, or for none.
func (s *solver) vary(machines []int, random *rand.Rand) []int {
	random.Shuffle(len(machines), func(a, b int) { machines[a], machines[b] = machines[b], machines[a] })
	traded := min(len(machines), 1+random.IntN(2+len(machines)/4))
	freed := 0.0
	for _, m := range machines[:traded] {
		freed += s.Machines[m].Price
	}
	// A machine of the same place is the likelier to help.
	other := s.useful[random.IntN(len(s.useful))]
	for range 8 {
		if s.Machines[other].Place != s.Machines[machines[0]].Place || s.Machines[other].Price > 1.5*freed {
			other = s.useful[random.IntN(len(s.useful))]
		}
	}
	count := int(freed/s.Machines[other].Price + random.Float64() - 0.3)
	return append(machines[traded:], slices.Repeat([]int{other}, min(count, 4*traded))...)
}
