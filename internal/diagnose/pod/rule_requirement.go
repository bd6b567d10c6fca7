package pod

import (
	"context"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
)

const kindPoolRequirement kind = "requirement"

var requirementRule = rule{
	kind: kindPoolRequirement, side: sideOffered, step: stepPool, cost: costOfChange, choice: true, detail: (*problem).noSuchNode,
	constraints: func(p *problem, ctx context.Context) (cs constraints) {
		for i, written := range p.pool.Spec.Template.Spec.Requirements {
			cs = append(cs, p.requirementConstraint(ctx, i, written))
		}
		return cs
	},
}

func (p *problem) requirementConstraint(ctx context.Context, i int, written karpv1.NodeSelectorRequirementWithMinValues) *constraint {
	written.MinValues = nil
	r := scheduling.NewRequirement(written.Key, written.Operator, slices.Clone(written.Values)...)
	c := &constraint{
		object: p.pool.object(), field: fmt.Sprintf("spec.template.spec.requirements[%d]", i),
		fact: requirementFact{p.pool.Name, i, written, r},
		impose: func(t *trial) {
			t.closed.Insert(r.Key)
			t.require(written)
		},
	}
	setValues := func(values []string) map[string]func(*karpv1.NodePool) {
		return p.editPool(func(np *karpv1.NodePool) { np.Spec.Template.Spec.Requirements[i].Values = values })
	}
	c.remedies = func(s *solution) []remedy {
		var remedies []remedy
		if meant, advice := p.zones.confusion(r); len(meant) > 0 {
			remedies = append(remedies, remedy{text: advice, likely: true, pools: setValues(meant)})
		}
		// A requirement that no type meets is a mistake, and another value beside it would only hide that.
		mistake := c.admitted != nil && !slices.Contains(c.admitted, true)
		if corrected, found := p.correctValues(r); found {
			remedies = append(remedies, remedy{likely: true, pools: setValues(corrected.values),
				text: fmt.Sprintf("Correct or remove %s in the pool's requirements[%d]: %s was probably meant.", text.Quote(corrected.written), i, corrected.meant)})
		}
		if value := p.valueToAdd(c, s); written.Operator == corev1.NodeSelectorOpIn && value != "" && !mistake && p.meantValue(r.Key, value) == "" {
			values := append(slices.Clone(written.Values), value)
			add := remedy{text: fmt.Sprintf("Add %s to the pool's requirements[%d], for %s.", value, i, written.Key), pools: setValues(values)}
			remedies = append(remedies, p.guarded(ctx, add, c, in(r.Key, slices.Clone(values)...), s))
		}
		remove := remedy{text: fmt.Sprintf("%s the pool's requirements[%d], for %s.", lo.Ternary(mistake, "Correct or remove", "Remove"), i, written.Key), pools: p.editPool(func(np *karpv1.NodePool) {
			np.Spec.Template.Spec.Requirements = slices.Delete(np.Spec.Template.Spec.Requirements, i, i+1)
		})}
		return append(remedies, p.guarded(ctx, remove, c, scheduling.NewRequirement(r.Key, corev1.NodeSelectorOpExists), s))
	}
	return c.onLabel(r)
}

// valueToAdd returns a value that would let a type of the solution past a requirement, or "". It takes the cheapest of
// the types most like those that the pool allows: its other pods may have images for one architecture only.
func (p *problem) valueToAdd(c *constraint, s *solution) string {
	allowed, candidates := p.allowed(), s.machines
	for _, key := range []string{corev1.LabelArchStable, awsv1.LabelInstanceCategory, awsv1.LabelInstanceFamily} {
		usual := sets.New(lo.FlatMap(allowed, func(m *machine, _ int) []string { return m.Requirements.Get(key).Values() })...)
		candidates = lo.CoalesceSliceOrEmpty(lo.Filter(candidates, func(m *machine, _ int) bool { return usual.HasAny(m.Requirements.Get(key).Values()...) }), candidates)
	}
	cheapest := &solution{s.labels, []*machine{lo.MinBy(candidates, func(a, b *machine) bool { return a.price() < b.price() })}}
	return lo.FindOrElse(cheapest.values(c.requirement.Key), "", func(value string) bool { return !c.requirement.Has(value) })
}

type requirementFact struct {
	pool        string
	index       int
	written     karpv1.NodeSelectorRequirementWithMinValues
	requirement *scheduling.Requirement
}

func (f requirementFact) statement(z zoneMap) string {
	return fmt.Sprintf("NodePool %s's %s", f.pool, f.predicate(z))
}

func (f requirementFact) predicate(z zoneMap) string {
	return fmt.Sprintf("requirements[%d] allows %s%s", f.index, lo.Ternary(f.written.Operator == corev1.NodeSelectorOpNotIn, "", "only "), z.describe(f.requirement))
}

func (f requirementFact) after(_ fact, z zoneMap) string { return "its " + f.predicate(z) }
