package whynode_test

import (
	"testing"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

func TestTheSearchFindsWhatStallsARoll(t *testing.T) {
	solve(t, map[string]riddle{
		"a roll at a limit": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1")
			p.pool.Spec.Template.Spec.Requirements[1].Values, p.pool.Spec.Limits = []string{"c6a.xlarge"}, karpv1.Limits(templatetest.Resources("cpu=2"))
			m[0].Drift(drift.Requirements)
		}, solution{nodecause.PoolLimit, "limit of 2 for cpu", []string{"raise cpu to 6", "Allow c6a.large for"}, 0}},

		"a roll to spot, under a pod that needs on-demand": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, selecting(karpv1.CapacityTypeLabelKey, "on-demand"), "cpu=1")
			p.pool.Spec.Template.Spec.Requirements[0].Values = []string{"spot"}
			m[0].Drift(drift.Requirements)
		}, solution{nodecause.PoolRequirement, "no longer allows", []string{"Allow on-demand for karpenter.sh/capacity-type in NodePool main again"}, 0}},

		"a roll to a taint": {[]string{"c6a.large"}, func(p *puzzle) {
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1")
			p.pool.Spec.Template.Spec.Taints = templatetest.Taints("new:NoSchedule")
			templatetest.Rehash(p.pool)
			m[0].Drift(drift.PoolHash)
		}, solution{nodecause.PoolTemplate, "now has the taint new", []string{"Take back the taint"}, 0}},

		"a roll under a closed budget, with an expiry to come": {[]string{"c6a.large"}, func(p *puzzle) {
			p.pool.Spec.Template.Spec.ExpireAfter, p.pool.Spec.Disruption.Budgets = karpv1.MustParseNillableDuration("25h"), []karpv1.Budget{{Nodes: "0"}}
			m := p.nodes(1, "c6a.large")
			p.Deployment("web", m, nil, "cpu=1")
			p.pool.Spec.Template.Spec.ExpireAfter = karpv1.MustParseNillableDuration("Never")
			templatetest.Rehash(p.pool)
			m[0].Drift(drift.PoolHash)
		}, solution{nodecause.BudgetClosed, "", []string{"for the reason Drifted"}, 0}},
	})
}
