package check

import (
	"iter"
	"slices"
)

// searchBudget bounds the subsets tried. It covers every pair of 40 constraints, and every triple of 18.
const searchBudget = 1000

// smallestConflict returns the fewest constraints that cannot be satisfied together, or nil if all of them can.
// Past the budget, it returns a conflict from which no constraint can be dropped.
func smallestConflict(constraints []constraint, satisfiable func([]constraint) bool) []constraint {
	if satisfiable(constraints) {
		return nil
	}
	irreducible := constraints
	for i := len(constraints) - 1; i >= 0; i-- {
		if without := slices.Concat(irreducible[:i], irreducible[i+1:]); !satisfiable(without) {
			irreducible = without
		}
	}
	tried := 0
	for size := 1; size < len(irreducible); size++ {
		for subset := range subsets(constraints, size) {
			if !satisfiable(subset) {
				return subset
			}
			if tried++; tried == searchBudget {
				return irreducible
			}
		}
	}
	return irreducible
}

func subsets(constraints []constraint, size int) iter.Seq[[]constraint] {
	return func(yield func([]constraint) bool) {
		if size == 0 {
			yield(nil)
			return
		}
		for i, first := range constraints {
			for rest := range subsets(constraints[i+1:], size-1) {
				if !yield(append([]constraint{first}, rest...)) {
					return
				}
			}
		}
	}
}
