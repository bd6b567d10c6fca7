package floor

import (
	"math"
	"testing"

	. "github.com/onsi/gomega"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
)

// The guard against circles depends on how the solver reads its matrix.
func TestEachStepOfTheSolverIsMetered(t *testing.T) {
	reads := func(costs ...float64) int {
		a := &metered{mat.NewDense(2, 4, []float64{1, 2, 1, 0, 2, 1, 0, 1}), 1000}
		_, _, err := lp.Simplex(costs, a, []float64{1, 1}, 1e-10, []int{2, 3})
		NewWithT(t).Expect(err).NotTo(HaveOccurred())
		return 1000 - a.reads
	}
	NewWithT(t).Expect(reads(-1, -1, 0, 0)).To(BeNumerically(">", reads(1, 1, 0, 0)))
}

func TestAProgrammeThatTheSolverCannotTakeGivesNothing(t *testing.T) {
	g := NewWithT(t)
	g.Expect(maximize([]float64{1}, []constraint{{weights: []float64{1}, limit: -1}})).To(BeNil(), "it panics at this")
	g.Expect(maximize([]float64{1}, []constraint{{weights: []float64{-1}, limit: 1}})).To(BeNil(), "it is unbounded")
	g.Expect(maximize([]float64{1}, []constraint{{weights: []float64{math.NaN()}, limit: 1}})).To(Or(BeNil(), Equal([]float64{0})))
}

func TestAnyChargesProveATrueBound(t *testing.T) {
	machines := []machine{{price: 1, count: math.Inf(1), room: amounts{10, 10, 10}}, {price: 0.5, count: 1, room: amounts{10, 10, 10}}}
	all := where(machines, machine.usable)
	p := newProgramme(part{all, []demand{{all, amounts{30, 20, 10}}}}, machines)
	for _, charges := range [][]float64{{1, 0, 0}, {1.001, 0, 0}, {5, 5, 5}, {0, 1e9, 0}} {
		NewWithT(t).Expect(p.prove(charges, p.audit(charges))).To(And(BeNumerically(">", 1), BeNumerically("<=", 2.5)), "%v", charges)
	}
}
