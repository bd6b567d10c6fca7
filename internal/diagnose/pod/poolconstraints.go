package pod

import (
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/text"
)

const labelsField = "spec.template.metadata.labels"

func (p *problem) poolConstraints() constraints {
	var cs constraints
	template := p.pool.Spec.Template
	for _, key := range sortedKeys(template.Labels) {
		cs = append(cs, p.labelConstraint(key, template.Labels[key]))
	}
	for _, key := range p.neededCustomLabels() {
		if !p.pool.offers.Has(key) {
			cs = append(cs, p.missingLabelConstraint(key))
		}
	}
	for i, written := range template.Spec.Requirements {
		cs = append(cs, p.requirementConstraint(i, written))
		if written.MinValues != nil {
			cs = append(cs, p.minValuesConstraint(i, written))
		}
	}
	for _, taint := range p.untolerated() {
		cs = append(cs, p.taintConstraint(taint))
	}
	for _, name := range sortedKeys(p.pool.Spec.Limits) {
		cs = append(cs, p.limitConstraint(name))
	}
	return cs
}

func (p *problem) editPool(edit func(*karpv1.NodePool)) map[*pool]func(*karpv1.NodePool) {
	return map[*pool]func(*karpv1.NodePool){p.pool: edit}
}

// labelConstraint has no remedy: other pods rely on the label.
func (p *problem) labelConstraint(key, value string) *constraint {
	r := in(key, value)
	return (&constraint{
		kind:   kindPoolLabel,
		object: p.pool.object(), field: labelsField + "[" + key + "]",
		fact: poolLabelFact{p.pool.Name, key, value},
		impose: func(t *trial) {
			t.closed.Insert(r.Key)
			t.require(r.NodeSelectorRequirement())
		},
	}).onLabel(r)
}

func (p *problem) missingLabelConstraint(key string) *constraint {
	c := &constraint{kind: kindPoolLabel, impose: func(t *trial) { t.closed.Insert(key) }}
	c.object, c.field, c.fact = p.pool.object(), labelsField, missingLabelFact{pool: p.pool.Name, key: key, owner: ownerOfLabel(key)}
	label := func(value string) map[*pool]func(*karpv1.NodePool) {
		return p.editPool(func(np *karpv1.NodePool) {
			np.Spec.Template.Labels = lo.Assign(np.Spec.Template.Labels, map[string]string{key: value})
		})
	}
	if value, misplaced := p.pool.Labels[key]; misplaced && p.wants.Get(key).Has(value) {
		c.field, c.fact = "metadata.labels["+key+"]", missingLabelFact{pool: p.pool.Name, key: key, onMetadata: true}
		c.remedies = func(*solution) []remedy {
			return []remedy{{text: "Move the label to " + labelsField + ".", likely: true, pools: label(value)}}
		}
		return c
	}
	// A label that only a volume needs is its driver's.
	if !p.wants.Has(key) || ownerOfLabel(key).name != "" {
		return c
	}
	c.remedies = func(s *solution) []remedy {
		value := lo.FirstOr(s.values(key), "true")
		if p.meantKey(key) != "" || p.meantValue(key, value) != "" {
			return nil
		}
		return []remedy{{text: fmt.Sprintf("Add %s: %s to NodePool %s's %s.", key, value, p.pool.Name, labelsField), pools: label(value)}}
	}
	return c
}

func (p *problem) requirementConstraint(i int, written karpv1.NodeSelectorRequirementWithMinValues) *constraint {
	written.MinValues = nil
	r := scheduling.NewRequirement(written.Key, written.Operator, slices.Clone(written.Values)...)
	c := &constraint{
		kind:   kindPoolRequirement,
		object: p.pool.object(), field: fmt.Sprintf("spec.template.spec.requirements[%d]", i),
		fact: requirementFact{p.pool.Name, i, written.Operator, r},
		impose: func(t *trial) {
			t.closed.Insert(r.Key)
			t.require(written)
		},
	}
	setValues := func(values []string) map[*pool]func(*karpv1.NodePool) {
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
			remedies = append(remedies, remedy{text: fmt.Sprintf("Add %s to the pool's requirements[%d].", value, i),
				pools: setValues(append(slices.Clone(written.Values), value))})
		}
		return append(remedies, remedy{text: fmt.Sprintf("%s or remove the pool's requirements[%d].", lo.Ternary(mistake, "Correct", "Widen"), i), pools: p.editPool(func(np *karpv1.NodePool) {
			np.Spec.Template.Spec.Requirements = slices.Delete(np.Spec.Template.Spec.Requirements, i, i+1)
		})})
	}
	return c.onLabel(r)
}

// valueToAdd returns a value that would let a type of the solution past a requirement, or "". It takes the cheapest of
// the types most like those that the pool allows: its other pods may have images for one architecture only.
func (p *problem) valueToAdd(c *constraint, s *solution) string {
	requirements := p.constraints.only(kindPoolLabel, kindPoolRequirement)
	allowed := lo.Filter(p.catalog.machines, func(m *machine, _ int) bool {
		return lo.EveryBy(requirements, func(c *constraint) bool { return c.admitted == nil || c.admitted[m.index] })
	})
	candidates := s.machines
	for _, key := range []string{corev1.LabelArchStable, awsv1.LabelInstanceCategory, awsv1.LabelInstanceFamily} {
		usual := sets.New(lo.FlatMap(allowed, func(m *machine, _ int) []string { return m.Requirements.Get(key).Values() })...)
		candidates = lo.CoalesceSliceOrEmpty(lo.Filter(candidates, func(m *machine, _ int) bool { return usual.HasAny(m.Requirements.Get(key).Values()...) }), candidates)
	}
	cheapest := &solution{s.labels, []*machine{lo.MinBy(candidates, func(a, b *machine) bool { return a.price() < b.price() })}}
	return lo.FindOrElse(cheapest.values(c.requirement.Key), "", func(value string) bool { return !c.requirement.Has(value) })
}

// price is the highest that is known, which is the on-demand price if there is one.
func (m *machine) price() float64 {
	const unpriced = 1e9
	price := 0.0
	for _, o := range m.Offerings {
		price = max(price, o.Price)
	}
	return lo.Ternary(price > 0, price, unpriced)
}

func (p *problem) minValuesConstraint(i int, written karpv1.NodeSelectorRequirementWithMinValues) *constraint {
	return &constraint{
		kind:   kindMinValues,
		object: p.pool.object(), field: fmt.Sprintf("spec.template.spec.requirements[%d].minValues", i),
		fact: minValuesFact{p.pool.Name, written.Key, *written.MinValues},
		impose: func(t *trial) {
			t.everyMachine = true
			t.require(written)
		},
		remedies: func(s *solution) []remedy {
			left := len(s.values(written.Key))
			return []remedy{{text: fmt.Sprintf("Lower minValues in the pool's requirements[%d] to %d, which is how many are left.", i, left),
				pools: p.editPool(func(np *karpv1.NodePool) { np.Spec.Template.Spec.Requirements[i].MinValues = lo.EmptyableToPtr(left) })}}
		},
	}
}

// tolerationFor also returns the toleration as a user would write it.
func tolerationFor(taint corev1.Taint) (corev1.Toleration, string) {
	if taint.Value == "" {
		return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect},
			fmt.Sprintf("{key: %s, operator: Exists, effect: %s}", taint.Key, taint.Effect)
	}
	return corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpEqual, Value: taint.Value, Effect: taint.Effect},
		fmt.Sprintf("{key: %s, value: %q, effect: %s}", taint.Key, taint.Value, taint.Effect)
}

// mistakenToleration returns the index of a toleration that was meant for a taint and is of use on no pool, or -1.
func (p *problem) mistakenToleration(taint corev1.Taint) int {
	taints := lo.FlatMap(p.pools, func(other *pool, _ int) []corev1.Taint { return other.Spec.Template.Spec.Taints })
	return slices.IndexFunc(p.pod.Spec.Tolerations, func(t corev1.Toleration) bool {
		return (t.Key == taint.Key || resembles(t.Key, taint.Key)) &&
			!slices.ContainsFunc(taints, func(other corev1.Taint) bool {
				return scheduling.Taints{other}.Tolerates([]corev1.Toleration{t}) == nil
			})
	})
}

func (p *problem) taintConstraint(taint corev1.Taint) *constraint {
	i := slices.IndexFunc(p.pool.Spec.Template.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) })
	toleration, written := tolerationFor(taint)
	return &constraint{
		kind:   kindTaint,
		object: p.pool.object(), field: fmt.Sprintf("spec.template.spec.taints[%d]", i),
		fact:   taintFact{p.pool.Name, taint},
		impose: func(t *trial) { t.pool.Spec.Template.Spec.Taints = append(t.pool.Spec.Template.Spec.Taints, taint) },
		remedies: func(*solution) []remedy {
			if j := p.mistakenToleration(taint); j >= 0 {
				return []remedy{{text: fmt.Sprintf("Correct the pod's tolerations[%d] to %s.", j, written), likely: true,
					pod: func(pod *corev1.Pod) { pod.Spec.Tolerations[j] = toleration }}}
			}
			return []remedy{{text: "Add the toleration " + written + " to the pod.",
				pod: func(pod *corev1.Pod) { pod.Spec.Tolerations = append(pod.Spec.Tolerations, toleration) }}}
		},
	}
}

func (p *problem) limitConstraint(name corev1.ResourceName) *constraint {
	limit, used, left := p.pool.Spec.Limits[name], p.pool.used[name], p.pool.remaining()[name]
	return &constraint{
		kind:     kindLimit,
		resource: name,
		object:   p.pool.object(), field: "spec.limits." + string(name),
		fact:   limitFact{p.pool.Name, name, limit, used},
		impose: func(t *trial) { t.pool.Spec.Limits[name] = left },
		admits: func(m *machine) bool { return resources.Cmp(m.Capacity[name], left) <= 0 },
		remedies: func(s *solution) []remedy {
			_, enough := s.smallest(name)
			enough.Add(used)
			if inBytes(name) {
				enough = *resource.NewQuantity((enough.Value()+gibibyte-1)/gibibyte*gibibyte, resource.BinarySI)
			}
			return []remedy{
				{text: fmt.Sprintf("Raise spec.limits.%s to at least %s.", name, amount(name, enough)),
					pools: p.editPool(func(np *karpv1.NodePool) { np.Spec.Limits[name] = enough })},
				// With minValues, one type that fits is not enough.
				{text: fmt.Sprintf("Raise or remove spec.limits.%s.", name), pools: p.editPool(func(np *karpv1.NodePool) { delete(np.Spec.Limits, name) })},
			}
		},
	}
}

// smallest returns the type of a solution that counts least against a limit, and how much it counts.
func (s *solution) smallest(name corev1.ResourceName) (*machine, resource.Quantity) {
	m := lo.MinBy(s.machines, func(a, b *machine) bool {
		order := resources.Cmp(a.Capacity[name], b.Capacity[name])
		return order < 0 || (order == 0 && a.price() < b.price())
	})
	if name == resources.Node {
		return m, resource.MustParse("1")
	}
	return m, m.Capacity[name].DeepCopy()
}
