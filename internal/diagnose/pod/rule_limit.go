package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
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
			enough := p.roomForAll(s, name)
			enough.Add(used)
			enough = roundedUp(name, enough)
			return []remedy{
				{text: fmt.Sprintf("Raise spec.limits.%s to at least %s.", name, amount(name, enough)), raisesLimit: true,
					pools: p.editPool(func(np *karpv1.NodePool) { np.Spec.Limits[name] = enough })},
				// With minValues, one type that fits is not enough.
				{text: fmt.Sprintf("Raise or remove spec.limits.%s.", name), raisesLimit: true, pools: p.editPool(func(np *karpv1.NodePool) { delete(np.Spec.Limits, name) })},
			}
		},
	}
}

// roundedUp makes a limit in bytes a whole number of GiB.
func roundedUp(name corev1.ResourceName, q resource.Quantity) resource.Quantity {
	if !inBytes(name) {
		return q
	}
	return *resource.NewQuantity((q.Value()+gibibyte-1)/gibibyte*gibibyte, resource.BinarySI)
}

// roomForAll estimates what the nodes for the pod and those like it would count against a limit, at the least.
func (p *problem) roomForAll(s *solution, name corev1.ResourceName) resource.Quantity {
	pods, requests := int64(max(p.observed.Alike, 1)), resources.RequestsForPods(p.pod)
	alone := len(scheduling.GetHostPorts(p.pod)) > 0 || slices.ContainsFunc(podspec.AntiAffinityTerms(p.pod), func(term corev1.PodAffinityTerm) bool {
		return podspec.Matches(p.pod, term, p.pod) != podspec.No
	})
	totals := lo.Map(s.machines, func(m *machine, _ int) resource.Quantity {
		perNode := lo.Ternary(alone, 1, pods)
		for requested, request := range requests {
			if room := p.room(m, requested); !request.IsZero() {
				perNode = min(perNode, max(int64(room.AsApproximateFloat64()/request.AsApproximateFloat64()), 1))
			}
		}
		total := m.counted(name)
		total.Mul((pods + perNode - 1) / perNode)
		return total
	})
	return lo.MinBy(totals, func(a, b resource.Quantity) bool { return a.Cmp(b) < 0 })
}

// counted is what one node counts against a limit.
func (m *machine) counted(name corev1.ResourceName) resource.Quantity {
	if name == resources.Node {
		return resource.MustParse("1")
	}
	return m.Capacity[name].DeepCopy()
}

// smallest returns the type of a solution that counts least against a limit, and how much it counts.
func (s *solution) smallest(name corev1.ResourceName) (*machine, resource.Quantity) {
	m := lo.MinBy(s.machines, func(a, b *machine) bool {
		order := resources.Cmp(a.Capacity[name], b.Capacity[name])
		return order < 0 || (order == 0 && a.price() < b.price())
	})
	return m, m.counted(name)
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
