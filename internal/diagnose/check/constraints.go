package check

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

func requirementField(index int) string {
	return fmt.Sprintf("spec.template.spec.requirements[%d]", index)
}

// constraint is a requirement or a template label, with where it was written.
type constraint struct {
	karpv1.NodeSelectorRequirementWithMinValues
	field   string
	isLabel bool
	// parsed has the key that Karpenter uses, which differs for an alias.
	parsed *scheduling.Requirement
}

func (c constraint) String() string {
	if c.isLabel {
		return fmt.Sprintf("label %s=%s", c.Key, c.Values[0])
	}
	words := strings.TrimPrefix(c.field, "spec.template.spec.") + " " + c.Key + " " + string(c.Operator)
	if len(c.Values) > 0 {
		words += " [" + list(c.Values) + "]"
	}
	if c.MinValues != nil {
		words += fmt.Sprintf(" with minValues %d", *c.MinValues)
	}
	return words
}

func describeConstraints(constraints []constraint) string {
	return strings.Join(lo.Map(constraints, func(c constraint, _ int) string { return c.String() }), "; ")
}

func merge(constraints []constraint) scheduling.Requirements {
	return scheduling.NewRequirements(lo.Map(constraints, func(c constraint, _ int) *scheduling.Requirement { return c.parsed })...)
}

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
