package pod

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

const kindMinValues kind = "minValues"

var minValuesRule = rule{
	kind: kindMinValues, side: sideOffered, step: stepMinValues, cost: costOfChange, cause: ifBlamed(CauseNodePoolRequirements),
	constraints: func(p *problem, _ context.Context) (cs constraints) {
		for i, written := range p.pool.Spec.Template.Spec.Requirements {
			if written.MinValues != nil {
				cs = append(cs, p.minValuesConstraint(i, written))
			}
		}
		return cs
	},
}

func (p *problem) minValuesConstraint(i int, written karpv1.NodeSelectorRequirementWithMinValues) *constraint {
	return &constraint{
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

type minValuesFact struct {
	pool, key string
	least     int
}

func (f minValuesFact) statement(zoneMap) string {
	return fmt.Sprintf("NodePool %s needs a choice of %d values of %s (minValues)", f.pool, f.least, noun(f.key))
}
