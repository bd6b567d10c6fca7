package rehearsal

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/upstream"
)

// atOnce stands for Karpenter's second look at a command, 15 seconds later. Nothing changes meanwhile.
type atOnce struct{}

func (atOnce) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

// A method makes one of upstream's for a scene.
type method func(*world, *scene) disruption.Method

func emptiness(w *world, s *scene) disruption.Method {
	return disruption.NewEmptiness(disruption.MakeConsolidation(w.clock, s.state, s.kube, s.provisioner, s.provider, snapshot.NoEvents{}, w.queue), disruption.WithValidator(atOnce{}))
}

func multiNode(w *world, s *scene) disruption.Method {
	return disruption.NewMultiNodeConsolidation(disruption.MakeConsolidation(w.clock, s.state, s.kube, s.provisioner, s.provider, snapshot.NoEvents{}, w.queue), disruption.WithValidator(atOnce{}))
}

func singleNode(w *world, s *scene) disruption.Method {
	return disruption.NewSingleNodeConsolidation(disruption.MakeConsolidation(w.clock, s.state, s.kube, s.provisioner, s.provider, snapshot.NoEvents{}, w.queue), disruption.WithValidator(atOnce{}))
}

func drift(w *world, s *scene) disruption.Method {
	return disruption.NewDrift(s.kube, s.state, s.provisioner, snapshot.NoEvents{}, w.clock)
}

func staticDrift(_ *world, s *scene) disruption.Method {
	return upstream.NewStaticDrift(s.state, s.provisioner, s.provider, snapshot.NoEvents{})
}

// filterOf returns a method's test of a candidate, which reads no scene.
func (w *world) filterOf(m method) disruption.CandidateFilter {
	return m(w, &scene{state: state.NewCluster(w.clock, nil, nil)}).ShouldDisrupt
}

// mostCompetitors bounds the waiting pods that a disruption's simulation is shown.
const mostCompetitors = 100

// trialWithout asks where the pods of some nodes would go. Pods that wait at a pool's limit take part, as they may take
// the share that those nodes give back.
func (w *world) trialWithout(nodes ...*node) trial {
	t := trial{without: nodes, moving: moversOf(nodes)}
	if limited := lo.Filter(nodes, func(n *node, _ int) bool { return len(n.group.pool.Spec.Limits) > 0 }); len(limited) > 0 {
		t.pending = lo.Slice(lo.Filter(w.stillWaiting(), func(p *pod, _ int) bool {
			return slices.ContainsFunc(limited, func(n *node) bool { return slices.Contains(p.aim.pools, n.group) })
		}), 0, mostCompetitors)
	}
	return t
}

// command asks one of upstream's methods what it would do with the candidates. It has no candidates if that is nothing.
func (w *world) command(ctx context.Context, m method, t trial, allowed map[string]int, candidates ...*disruption.Candidate) (found disruption.Command) {
	w.ask(ctx, t, func(ctx context.Context, s *scene) (scheduler.Results, error) {
		asked := m(w, s)
		if balanced, weighs := asked.(disruption.NodePoolTotalsSetter); weighs {
			balanced.SetNodePoolTotals(w.totals(ctx, t.without))
		}
		for _, c := range candidates {
			if g := w.groups[c.NodePool.Name]; g.static() {
				c.NodePool = new(w.poolIn(trial{everyType: true}, g, t.without))
			}
		}
		commands, err := asked.ComputeCommands(ctx, maps.Clone(allowed), slices.Clone(candidates)...)
		found = lo.FirstOrEmpty(commands)
		return found.Results, err
	})
	if ctx.Err() != nil {
		return disruption.Command{}
	}
	return found
}

// totals are what the moves of Balanced pools are weighed against.
func (w *world) totals(ctx context.Context, nodes []*node) map[string]disruption.NodePoolTotals {
	totals := map[string]disruption.NodePoolTotals{}
	for _, g := range lo.Uniq(lo.Map(nodes, func(n *node, _ int) *group { return n.group })) {
		if !g.pool.Spec.Disruption.ConsolidationPolicy.IsBalanced() {
			continue
		}
		var sum disruption.NodePoolTotals
		for _, n := range g.nodes {
			if c := w.rank(ctx, n); c != nil {
				sum.TotalCost, sum.TotalDisruptionCost = sum.TotalCost+c.Price, sum.TotalDisruptionCost+c.RescheduleDisruptionCost
			}
		}
		totals[g.name] = sum
	}
	return totals
}
