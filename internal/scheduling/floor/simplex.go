package floor

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
)

// A constraint says that weights·x is at most limit, which is not negative.
type constraint struct {
	weights []float64
	limit   float64
	// slackFor counts the rounds since it last mattered.
	slackFor int
}

// dropLongSlack keeps the programme small, as the solver's time grows with the fourth power of the constraints.
func dropLongSlack(constraints []constraint, solution []float64) []constraint {
	const patience = 3
	var kept []constraint
	for _, c := range constraints {
		if c.slackFor++; floats.Dot(c.weights, solution) > c.limit-1e-6 {
			c.slackFor = 0
		}
		if c.slackFor < patience {
			kept = append(kept, c)
		}
	}
	return kept
}

// maximize looks for the x, with no negative item, that makes gains·x largest. It returns nil if it gets nowhere.
// What it returns is finite and not negative, but may be neither the best nor within the constraints.
func maximize(gains []float64, constraints []constraint) (x []float64) {
	// The solver panics at a basis that it finds singular, and when its matrix has been read too often.
	defer func() {
		if recover() != nil {
			x = nil
		}
	}()
	m, n := len(constraints), len(gains)
	a, limits, costs, slacks := mat.NewDense(m, n+m, nil), make([]float64, m), make([]float64, n+m), make([]int, m)
	floats.ScaleTo(costs[:n], -1, gains)
	for i, c := range constraints {
		copy(a.RawRowView(i), c.weights)
		// x = 0 meets every constraint, which spares the solver its fragile search for a start.
		slacks[i] = n + i
		a.Set(i, n+i, 1)
		// Sizes of one family are in exact proportion. A nudge breaks the ties, on which the solver may go in circles.
		limits[i] = c.limit + 1e-10*float64(i+1)
	}
	// It refuses a column of zeros. A weight that is too large only narrows the search.
	for v := range n {
		if a.At(m-1, v) == 0 {
			a.Set(m-1, v, 1e-12)
		}
	}
	// With an error it may still return the point that it had reached.
	_, x, _ = lp.Simplex(costs, &metered{a, 50 * m * (n + m)}, limits, 1e-10, slacks)
	if x == nil {
		return nil
	}
	for v, value := range x {
		if !(value > 0) || math.IsInf(value, 1) {
			x[v] = 0
		}
	}
	return x[:n]
}

// metered stops a solver that goes in circles. It has no limit on its steps, but reads a column at each.
type metered struct {
	mat.Matrix
	reads int
}

func (m *metered) At(i, j int) float64 {
	if m.reads--; m.reads < 0 {
		panic("the simplex method does not end")
	}
	return m.Matrix.At(i, j)
}
