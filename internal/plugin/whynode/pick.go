package whynode

import (
	"github.com/samber/lo"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// pick narrows the nodes to those that the question's Pick chooses.
func (c *cluster) pick(q Question, asked []*fleetNode) []*fleetNode {
	if q.Pick == nil {
		return asked
	}
	picked := lo.KeyBy(q.Pick(lo.Map(asked, func(m *fleetNode, _ int) Answer {
		a := describe(m)
		if a.State == nodecause.Running || a.State == nodecause.Drifted {
			a.Reasons = c.blockers(m)
		}
		return a
	})), Answer.Title)
	return lo.Filter(asked, func(m *fleetNode, _ int) bool { return lo.HasKey(picked, m.name()) })
}
