package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"hash/fnv"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/upstream"
)

// disruptable tells whether Karpenter looks at the node at all.
func (w *world) disruptable(n *node) bool {
	return n.active() && n.claim != nil && n.group.pool != nil && n.initialized() && !n.group.restless && w.badPDB == nil
}

// candidate runs Karpenter's own checks of a node and its pods.
func (w *world) candidate(ctx context.Context, n *node, class string) (*disruption.Candidate, error) {
	pools, types := w.poolAndTypes(ctx, n)
	return disruption.NewCandidate(ctx, &view{world: w}, snapshot.NoEvents{}, w.clock, w.stateNode(n), w.pdbLimits(ctx, n.pods), pools, types, w.queue, class)
}

// ranking has the figures by which Karpenter puts nodes in order.
type ranking struct{ Price, DisruptionCost, RescheduleDisruptionCost, SavingsRatio float64 }

// rank looks past whatever holds the node. It returns nil if Karpenter would not look at the node at all.
func (w *world) rank(ctx context.Context, n *node) *ranking {
	if n.ranked == nil && n.initialized() {
		pools, types := w.poolAndTypes(ctx, n)
		c, err := upstream.NewHeldCandidate(ctx, &view{world: w, unprepared: true}, snapshot.NoEvents{}, w.clock, w.stateNode(n), pdb.Limits{}, pools, types, w.queue)
		if err == nil {
			n.ranked = &ranking{c.Price, c.DisruptionCost, c.RescheduleDisruptionCost, c.SavingsRatio()}
		}
	}
	return n.ranked
}

func (w *world) poolAndTypes(ctx context.Context, n *node) (map[string]*karpv1.NodePool, map[string]map[string]*cloudprovider.InstanceType) {
	types := map[string]map[string]*cloudprovider.InstanceType{}
	if c := w.catalogueOf(ctx, n.group); len(c.all) > 0 {
		types[n.group.name] = c.byName
	}
	return map[string]*karpv1.NodePool{n.group.name: n.group.seen}, types
}

// stateNode has the conditions that Karpenter would have given the claim by now.
func (w *world) stateNode(n *node) *state.StateNode {
	claim := *n.claim
	claim.Status.Conditions = nil
	for _, c := range n.claim.Status.Conditions {
		if c.Type != karpv1.ConditionTypeDrifted && c.Type != karpv1.ConditionTypeConsolidatable {
			claim.Status.Conditions = append(claim.Status.Conditions, c)
		}
	}
	if n.drifted {
		claim.Status.Conditions = append(claim.Status.Conditions, holding(karpv1.ConditionTypeDrifted))
	}
	if !w.settling(n) {
		claim.Status.Conditions = append(claim.Status.Conditions, holding(karpv1.ConditionTypeConsolidatable))
	}
	of := state.NewNode()
	of.Node, of.NodeClaim = n.object, &claim
	return of
}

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

// launchable tells whether the replacements would be made. The provisioner makes none in a pool that is over a limit.
func (w *world) launchable(ctx context.Context, command disruption.Command) bool {
	return lo.EveryBy(command.Replacements, func(r *disruption.Replacement) bool {
		g := w.groups[r.NodePoolName]
		_, possible := w.choose(ctx, &r.NodeClaimTemplate)
		return possible && g.exceeded() == ""
	})
}

// exceeded returns a resource of which the pool has more than its limit, or "".
func (g *group) exceeded() corev1.ResourceName {
	name, _ := lo.Find(slices.Sorted(maps.Keys(g.pool.Spec.Limits)), func(name corev1.ResourceName) bool {
		return karpv1.Limits{name: g.pool.Spec.Limits[name]}.ExceededBy(g.used.DeepCopy()) != nil
	})
	return name
}

// execute does what upstream's queue would, and tells whether there was anything to do.
func (w *world) execute(ctx context.Context, command disruption.Command, cause Cause) bool {
	if len(command.Candidates) == 0 || !w.launchable(ctx, command) {
		return false
	}
	if cause != Drift {
		w.clock.Step(validation)
	}
	nodes := lo.Map(command.Candidates, func(c *disruption.Candidate, _ int) *node { return w.nodeOfState(c.StateNode) })
	done := w.takes(usualDrain + lo.Ternary(len(command.Replacements) > 0, w.boot, 0))
	for _, n := range nodes {
		w.noteHopes(n)
		w.dismiss(n, cause)
		n.group.busy = append(n.group.busy, done)
	}
	w.carryOut(ctx, command.Results, lo.Map(command.Replacements, func(r *disruption.Replacement, _ int) *scheduler.NodeClaim { return r.NodeClaim }))
	// A node that still has pods is left to the drain.
	for _, n := range nodes {
		if len(n.movers()) == 0 {
			w.removeNode(n)
		}
	}
	if cause != Drift && len(command.Replacements) > 0 {
		w.watchForCircles(nodes)
	}
	return true
}

// mostReturns is how often consolidation may come back to the same fleet before it is taken to go on for ever.
const mostReturns = 3

func (w *world) watchForCircles(replaced []*node) {
	var fleet uint64
	for _, n := range w.nodes {
		if !n.gone {
			hash := fnv.New64a()
			_, _ = hash.Write([]byte(n.group.name + n.machine.Type + n.machine.CapacityType + lo.Ternary(n.isNew, "", n.name)))
			fleet += hash.Sum64() * uint64(1+len(n.pods))
		}
	}
	if w.fleetsSeen[fleet]++; w.fleetsSeen[fleet] > mostReturns {
		for _, n := range replaced {
			n.group.restless = true
		}
	}
}

// removeEmpty takes all the empty nodes that the budgets allow, in one command.
func (w *world) removeEmpty(ctx context.Context) bool {
	should, allowed := w.filterOf(emptiness), w.allowances(karpv1.DisruptionReasonEmpty)
	var candidates []*disruption.Candidate
	for _, n := range w.nodes {
		if n.group.version == 0 || !w.disruptable(n) || slices.ContainsFunc(n.pods, func(p *pod) bool { return p.aim != nil }) {
			continue
		}
		if c, err := w.candidate(ctx, n, disruption.GracefulDisruptionClass); err == nil && should(ctx, c) && allowed.of(n.group) > 0 {
			candidates = append(candidates, c)
		}
	}
	return len(candidates) > 0 && w.execute(ctx, w.command(ctx, emptiness, trial{}, allowed.left, candidates...), Emptiness)
}

// replaceDrifted goes once through the drifted nodes: those of static pools first, and then those that drifted first.
func (w *world) replaceDrifted(ctx context.Context) (replaced bool) {
	drifted := lo.Filter(w.nodes, func(n *node, _ int) bool { return n.drifted && n.group.version > 0 && w.disruptable(n) })
	slices.SortStableFunc(drifted, func(a, b *node) int {
		return cmp.Or(cmp.Compare(lo.Ternary(a.group.static(), 0, 1), lo.Ternary(b.group.static(), 0, 1)), a.driftedAt.Compare(b.driftedAt))
	})
	allowed := w.allowances(karpv1.DisruptionReasonDrifted)
	for _, n := range drifted {
		if ctx.Err() != nil || n.driftJudged >= w.version(n) || allowed.of(n.group) == 0 {
			continue
		}
		if n.driftJudged = w.tick; w.execute(ctx, w.driftCommand(ctx, n, w.trialWithout(n)), Drift) {
			replaced = true
			delete(allowed.left, n.group.name)
			if w.report(); !n.gone {
				break // Its pods have the first claim to the room that there is.
			}
		}
	}
	return replaced
}

func (w *world) driftCommand(ctx context.Context, n *node, t trial) disruption.Command {
	c, err := w.candidate(ctx, n, disruption.EventualDisruptionClass)
	one := map[string]int{n.group.name: 1}
	switch {
	case err != nil:
		return disruption.Command{}
	case n.group.static():
		return w.command(ctx, staticDrift, trial{without: t.without}, one, c)
	case n.claim.Spec.TerminationGracePeriod == nil && slices.ContainsFunc(t.moving, func(p *pod) bool { return w.hopeless(ctx, t, p) }):
		return disruption.Command{}
	}
	if found := w.command(ctx, drift, t, one, c); len(found.Candidates) > 0 {
		return found
	}
	// A method that finds nothing does not show whether more nodes would have helped, and a stall must be sure.
	if t.spare = 2; len(w.shortlist(ctx, t).cut) == 0 {
		return disruption.Command{}
	}
	t.spare = len(w.nodes)
	return w.command(ctx, drift, t, one, c)
}

// hopeless tells, without a scene, that neither a pool nor a node would take the pod.
func (w *world) hopeless(ctx context.Context, t trial, p *pod) bool {
	if slices.ContainsFunc(p.aim.pools, (*group).provisions) {
		return false
	}
	wanted := roomOf(p.requests())
	return !slices.ContainsFunc(w.look(p.aim).hosts, func(n *node) bool { return w.mayTake(ctx, t, n, p, wanted) })
}

func (w *world) report() {
	if w.progress != nil {
		w.progress(fmt.Sprintf("Rehearsing: %d nodes gone, %d launched", len(w.departed), w.launched))
	}
}
