package floor

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	mostRounds = 60
	// tolerance is how far off, as a share, a solution may be and count as the best.
	tolerance = 1e-7
	// margin is taken off the bound, as a share. It is far more than adding floats can be wrong by.
	margin = 1e-9
	// mostCharge keeps each round's programme bounded. The charges that matter are near 1.
	mostCharge = 100
)

// A programme is the dual of the search for the cheapest mix. It puts a charge on each resource of each demand, so that
// no machine could earn more than its price if it were full. Any fleet that holds the pods earns all of their charges,
// and so costs at least as much. A machine of which there are only so many may earn more, and that surplus is deducted.
type programme struct {
	charges []charge
	// kinds are the machines, grouped by the demands that they can serve.
	kinds   []kind
	demands int
	// dollars is the size of the largest unit.
	dollars float64
}

// A charge is one variable: what all of one resource of one demand is charged, in units.
type charge struct {
	demand, resource int
	requested        float64
	// unit is in dollars, and keeps the solver's numbers near 1. It is what the resource alone would cost.
	unit float64
}

type kind struct {
	// serves has a bit for each demand.
	serves             uint32
	unlimited, limited []machine
}

func (k kind) canServe(demand int) bool { return k.serves&(1<<demand) != 0 }

func newProgramme(p part, machines []machine) *programme {
	lp := &programme{demands: len(p.demands)}
	places := map[uint32]int{}
	for i := range members(p.hosts) {
		var serves uint32
		for d, demand := range p.demands {
			serves |= uint32(demand.hosts.Bit(i)) << d
		}
		if _, found := places[serves]; !found {
			places[serves], lp.kinds = len(lp.kinds), append(lp.kinds, kind{serves: serves})
		}
		if k := &lp.kinds[places[serves]]; machines[i].unlimited() {
			k.unlimited = append(k.unlimited, machines[i])
		} else {
			k.limited = append(k.limited, machines[i])
		}
	}
	for d, demand := range p.demands {
		for r, requested := range demand.requests {
			if requested == 0 {
				continue
			}
			// What can be had for nothing is not charged for.
			if unit := lp.costAlone(d, r, requested); unit > 0 {
				lp.charges, lp.dollars = append(lp.charges, charge{d, r, requested, unit}), max(lp.dollars, unit)
			}
		}
	}
	return lp
}

// costAlone is what a resource costs from its cheapest source or, if no pool can launch one, what its sources all cost.
func (lp *programme) costAlone(demand, resource int, requested float64) float64 {
	cheapest, allLimited := math.Inf(1), 0.0
	for _, k := range lp.kinds {
		if !k.canServe(demand) {
			continue
		}
		for _, m := range k.unlimited {
			if m.room[resource] > 0 {
				cheapest = min(cheapest, m.price*requested/m.room[resource])
			}
		}
		for _, m := range k.limited {
			allLimited += m.price * m.count
		}
	}
	if math.IsInf(cheapest, 1) {
		return allLimited
	}
	return cheapest
}

// bound solves the programme for a few machines, adds those that would earn too much at the answer, and goes round
// again. It trusts no answer: it returns the best bound that [programme.prove] finds among them.
func (lp *programme) bound() float64 {
	n := len(lp.charges)
	if n == 0 {
		return 0
	}
	// The last variable is the surplus of the limited machines.
	gains, ceiling := make([]float64, n+1), constraint{weights: make([]float64, n+1), limit: float64(n)}
	for v, c := range lp.charges {
		gains[v], ceiling.weights[v] = c.unit/lp.dollars, 1.0/mostCharge
	}
	gains[n] = -1

	var best float64
	var constraints []constraint
	for range mostRounds {
		solution := maximize(gains, append(slices.Clip(constraints), ceiling))
		if solution == nil {
			break
		}
		found := lp.audit(solution[:n])
		best = max(best, lp.prove(solution[:n], found))
		if best >= floats.Dot(gains, solution)*lp.dollars*(1-tolerance) {
			break
		}
		constraints = append(dropLongSlack(constraints, solution), lp.broken(found, solution[n])...)
	}
	return best
}

// earnings are what the machines would earn at some charges.
type earnings struct {
	// worst has, for each demand, the unlimited machine that can serve it and earns most for its price.
	worst []earner
	// surplus is what the limited machines earn above their prices, in dollars. profitable adds up those that do, by kind.
	surplus    float64
	profitable []machine
}

type earner struct {
	kind    int
	machine *machine
	ratio   float64
}

func (lp *programme) audit(charges []float64) earnings {
	e := earnings{worst: make([]earner, lp.demands), profitable: make([]machine, len(lp.kinds))}
	for i, k := range lp.kinds {
		rates := lp.rates(k, charges)
		worst := earner{kind: i}
		for j := range k.unlimited {
			m := &k.unlimited[j]
			if earned := floats.Dot(rates, m.room[:len(rates)]); earned > worst.ratio*m.price {
				worst.machine, worst.ratio = m, earned/m.price
			}
		}
		for d := range e.worst {
			if k.canServe(d) && worst.ratio > e.worst[d].ratio {
				e.worst[d] = worst
			}
		}
		sum := machine{room: make(amounts, len(rates))}
		for _, m := range k.limited {
			if earned := floats.Dot(rates, m.room[:len(rates)]); earned > m.price {
				e.surplus += m.count * (earned - m.price)
				sum.price += m.count * m.price
				floats.AddScaled(sum.room, m.count, m.room[:len(rates)])
			}
		}
		e.profitable[i] = sum
	}
	return e
}

// rates returns what a machine of the kind earns for one of each resource, up to the last that is charged for.
func (lp *programme) rates(k kind, charges []float64) amounts {
	var rates amounts
	for v, c := range lp.charges {
		for len(rates) <= c.resource {
			rates = append(rates, 0)
		}
		if k.canServe(c.demand) {
			rates[c.resource] += charges[v] * c.unit / c.requested
		}
	}
	return rates
}

// prove returns a true bound from any charges that are not negative. It first lowers each demand's by as much as the
// worst of its machines earns too much, after which none does.
func (lp *programme) prove(charges []float64, found earnings) float64 {
	fair, total := make([]float64, len(charges)), 0.0
	for v, c := range lp.charges {
		fair[v] = charges[v] / max(found.worst[c.demand].ratio, 1)
		total += fair[v] * c.unit
	}
	if bound := total*(1-margin) - lp.audit(fair).surplus; bound > 0 {
		return bound
	}
	return 0
}

// broken returns constraints that the audited solution does not meet. deducted is the surplus that it allowed for.
func (lp *programme) broken(found earnings, deducted float64) []constraint {
	var constraints []constraint
	for d, worst := range found.worst {
		if worst.ratio > 1+tolerance/2 && !slices.Contains(found.worst[:d], worst) {
			c := constraint{weights: make([]float64, len(lp.charges)+1), limit: 1}
			lp.addEarnings(c.weights, lp.kinds[worst.kind], worst.machine.room, worst.machine.price)
			constraints = append(constraints, c)
		}
	}
	if found.surplus > deducted*lp.dollars {
		c := constraint{weights: make([]float64, len(lp.charges)+1)}
		for i, sum := range found.profitable {
			lp.addEarnings(c.weights, lp.kinds[i], sum.room, lp.dollars)
			c.limit += sum.price / lp.dollars
		}
		c.weights[len(lp.charges)] = -1
		constraints = append(constraints, c)
	}
	return constraints
}

// addEarnings adds what some room earns from one unit of each charge, as a share of so many dollars.
func (lp *programme) addEarnings(weights []float64, k kind, room amounts, dollars float64) {
	for v, c := range lp.charges {
		if k.canServe(c.demand) {
			weights[v] += room[c.resource] / c.requested * c.unit / dollars
		}
	}
}
