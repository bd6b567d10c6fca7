package pod

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

const kindLimit kind = "limit"

var limitRule = rule{
	kind: kindLimit, side: sideRefused, step: stepLimits, cost: costOfWaiting, prevails: true,
	constraints: func(p *problem, _ context.Context) constraints {
		return lo.Map(sortedKeys(p.pool.Spec.Limits), p.limitConstraint)
	},
	cause: func(p *problem, f *finding, blamed bool) (Cause, Waiting) {
		if !blamed {
			return "", ""
		}
		if _, size := f.unblocked.smallest(f.culprit.resource); size.Cmp(p.pool.Spec.Limits[f.culprit.resource]) > 0 {
			return CauseLimit, WaitingWillNotHelp
		}
		return CauseLimit, WaitingHelpsIfFreed
	},
	detail: func(_ *problem, _ context.Context, _ Cause, f *finding) string {
		if f.culprit.resource == resources.Node {
			return ""
		}
		m, size := f.unblocked.smallest(f.culprit.resource)
		return fmt.Sprintf("The smallest type that fits, %s, has %s.", m.Name, amount(f.culprit.resource, size))
	},
}

func (p *problem) limitConstraint(name corev1.ResourceName, _ int) *constraint {
	limit, used, left := p.pool.Spec.Limits[name], p.pool.used[name], p.pool.remaining()[name]
	return &constraint{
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

type limitFact struct {
	pool        string
	resource    corev1.ResourceName
	limit, used resource.Quantity
}

func (f limitFact) statement(zoneMap) string {
	return fmt.Sprintf("%s with %s in use", f.gist(), amount(f.resource, f.used))
}

func (f limitFact) gist() string {
	return fmt.Sprintf("NodePool %s has a %s limit of %s", f.pool, f.resource, amount(f.resource, f.limit))
}
