package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/packing"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
	"github.com/plumbline/plumbline/internal/upstream"
)

// repacking is what is remembered between the searches for packing's moves.
type repacking struct {
	finder packing.Finder
	// types has all that each catalogue's pool can launch. Packing counts types, so a scene's few would not do.
	types map[*catalogue][]*cloudprovider.InstanceType
}

func (w *world) packs(g *group) bool {
	return w.cluster.Packing && g.provisions() && packing.OptedIn(g.pool)
}

// forPacking is a scene, with every type of the pools that pack.
func (w *world) forPacking(ctx context.Context, s *scene) proof.Sources {
	types := map[string][]*cloudprovider.InstanceType{}
	for _, g := range lo.Filter(w.pools, func(g *group, _ int) bool { return w.packs(g) }) {
		c := w.catalogueOf(ctx, g)
		if w.repacking.types[c] == nil {
			all := c.trimmed(lo.Map(c.allowedTypes(), func(it *allowedType, _ int) *cloudprovider.InstanceType { return it.InstanceType }))
			w.repacking.types = lo.Assign(w.repacking.types, map[*catalogue][]*cloudprovider.InstanceType{c: all})
		}
		types[g.name] = w.repacking.types[c]
	}
	return proof.Sources{Clock: w.clock, Kube: s.kube, Cluster: s.state, Provisioner: s.provisioner, Provider: &provider{types: types}, Recorder: snapshot.NoEvents{}}
}

// packed returns the claims that the controller would make of what the scheduler has found in a scene.
func (w *world) packed(ctx context.Context, s *scene, results scheduler.Results) []*scheduler.NodeClaim {
	if !slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool { return w.packs(w.groups[claim.NodePoolName]) }) {
		return results.NewNodeClaims
	}
	launch, err := packing.Repack(ctx, w.forPacking(ctx, s), results)
	if err != nil {
		return results.NewNodeClaims
	}
	return launch.Claims
}

// repack makes packing's moves, which come when Karpenter's own consolidation has none left. The controller makes one
// and starts over. In a large fleet, the rehearsal makes all that one search has found.
func (w *world) repack(ctx context.Context) bool {
	moved := false
	for more := true; more && !moved && ctx.Err() == nil && w.err == nil; {
		allowed := w.allowances(karpv1.DisruptionReasonUnderutilized)
		var groups []packing.Group
		groups, more = w.findGroups(ctx, allowed, func(n *node) bool { return n.group.version > 0 })
		for _, g := range groups {
			nodes := w.nodesOf(g)
			if moved && w.small() || !lo.EveryBy(nodes, w.disruptable) || allowed.of(nodes[0].group) < len(nodes) {
				continue
			}
			if move := w.moveOf(ctx, w.trialWithout(nodes...)); move != nil && w.execute(ctx, move.Command, Consolidation) {
				moved = true
				delete(allowed.left, nodes[0].group.name)
			} else {
				w.repacking.finder.Dismiss(g, w.clock.Now())
			}
			w.report()
		}
	}
	return moved
}

func (w *world) nodesOf(g packing.Group) []*node {
	return lo.Map(g.Nodes, func(of *packing.Node, _ int) *node { return w.byName[of.Name] })
}

// findGroups looks among the wanted nodes that nothing holds. more is true if another call may find others.
func (w *world) findGroups(ctx context.Context, allowed allowances, wanted func(*node) bool) (groups []packing.Group, more bool) {
	var nodes []*packing.Node
	should, kube := w.filterOf(singleNode), &view{world: w, daemons: w.daemons}
	for _, n := range w.inOrderOfSavings(ctx, func(n *node) bool { return w.packs(n.group) && wanted(n) && allowed.of(n.group) > 0 }) {
		c := w.consolidatable(ctx, n, should)
		if c == nil {
			continue
		}
		requests := resources.Merge(lo.Map(n.movers(), func(p *pod, _ int) corev1.ResourceList { return p.requests() })...)
		nodes = append(nodes, &packing.Node{Name: n.name, Labels: c.Labels(), Price: c.Price, Requests: requests, Pods: func() ([]*corev1.Pod, error) {
			return lo.Map(n.movers(), func(p *pod, _ int) *corev1.Pod { return new(p.now(w.prepare(ctx, p))) }), nil
		}})
	}
	if len(nodes) == 0 {
		return nil, false
	}
	kube.pools = lo.FilterMap(w.pools, func(g *group, _ int) (karpv1.NodePool, bool) { return *g.seen, w.packs(g) })
	from := w.forPacking(ctx, &scene{kube: w.respelling.Client(kube), state: state.NewCluster(w.clock, nil, nil)})
	groups, more, err := w.repacking.finder.Find(ctx, from, allowed.left, nodes)
	if err != nil {
		w.fail(fmt.Errorf("looking for nodes to repack: %w", err))
	}
	return groups, more
}

// moveOf returns nil if packing would leave the trial's nodes as they are.
func (w *world) moveOf(ctx context.Context, t trial) *packing.Move {
	should := w.filterOf(singleNode)
	candidates := lo.Map(t.without, func(n *node, _ int) *disruption.Candidate { return w.consolidatable(ctx, n, should) })
	if slices.Contains(candidates, nil) {
		return nil
	}
	var (
		last    *scene
		results scheduler.Results
	)
	t.consolidating, t.everyType = true, t.without[0].machine.CapacityType == karpv1.CapacityTypeSpot
	w.ask(ctx, t, func(ctx context.Context, s *scene) (_ scheduler.Results, err error) {
		last = s
		results, err = upstream.SimulateConsolidation(ctx, s.kube, s.state, s.provisioner, w.clock, snapshot.NoEvents{}, candidates...)
		return results, err
	})
	if ctx.Err() != nil || w.err != nil {
		return nil
	}
	move, err := packing.MoveFrom(ctx, w.forPacking(ctx, last), results, w.totals(ctx, t.without), candidates...)
	if err != nil && !errors.Is(err, packing.ErrUnsettled) {
		w.fail(fmt.Errorf("repacking nodes: %w", err))
	}
	return move
}

// mostPresentSearches bounds the work of [Present.Repacking], at a few hundred groups of nodes.
const mostPresentSearches = 8

// Repacking is what packing would do with the nodes that Karpenter's own consolidation leaves.
type Repacking struct {
	// Moves is by the name of each node that would go. No node is in two.
	Moves map[string]*packing.Move
	// Partial is set if there are more groups of nodes than were tried.
	Partial bool
}

// Packs tells whether the controller packs a pool.
func (p *Present) Packs(pool string) bool {
	g := p.w.groups[pool]
	return g != nil && p.w.packs(g)
}

// Repacking judges each move by itself, on the cluster as it is.
func (p *Present) Repacking(ctx context.Context) (Repacking, error) {
	ctx, w := withSettings(ctx), p.w
	found := Repacking{Moves: map[string]*packing.Move{}, Partial: true}
	unmoved := func(n *node) bool { return found.Moves[n.name] == nil }
	w.repacking.finder = packing.Finder{}
	for range mostPresentSearches {
		groups, more := w.findGroups(ctx, w.allowances(karpv1.DisruptionReasonUnderutilized), unmoved)
		if found.Partial = more || len(groups) > 0; !found.Partial {
			break
		}
		for _, g := range groups {
			w.repacking.finder.Dismiss(g, w.clock.Now())
			if nodes := w.nodesOf(g); lo.EveryBy(nodes, unmoved) {
				move := w.moveOf(ctx, p.trialWithout(nodes...))
				for _, n := range lo.Ternary(move != nil, nodes, nil) {
					found.Moves[n.name] = move
				}
			}
		}
	}
	return found, w.takeError(ctx)
}
