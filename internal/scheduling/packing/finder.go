package packing

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/packing/search"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

const (
	// mostEstimates bounds the work of one call.
	mostEstimates = 24
	// dismissal is how long a group is left alone if its pods do not change. Prices and other nodes' room may.
	dismissal = time.Hour
	// pause is how long a move that did not pay counts against its pool.
	pause = 24 * time.Hour
)

// A Finder picks the nodes that are worth a simulation, by arithmetic alone. Its zero value is ready for one goroutine.
type Finder struct {
	// dismissed has, by [Group.state], when a group may be looked at again.
	dismissed map[string]time.Time
}

// Dismiss sets a group aside until its pods change, or for an hour.
func (f *Finder) Dismiss(g Group, now time.Time) {
	if f.dismissed == nil {
		f.dismissed = map[string]time.Time{}
	}
	f.dismissed[g.state()] = now.Add(dismissal)
}

// Recall undoes [Finder.Dismiss].
func (f *Finder) Recall(g Group) { delete(f.dismissed, g.state()) }

// Find returns groups for [PlanMove], the best first, each within its pool's budget. more is true if it has left some
// for the next call. It passes over the nodes of pools that have not opted in.
func (f *Finder) Find(ctx context.Context, from proof.Sources, budgets map[string]int, nodes []*Node) (found []Group, more bool, err error) {
	now := from.Clock.Now()
	maps.DeleteFunc(f.dismissed, func(_ string, until time.Time) bool { return now.After(until) })
	s, err := newSurvey(ctx, from)
	if err != nil {
		return nil, false, err
	}
	groups, err := s.groups(ctx, budgets, nodes)
	if err != nil {
		return nil, false, err
	}
	groups = lo.Reject(groups, func(g Group, _ int) bool { return lo.HasKey(f.dismissed, g.state()) })
	for _, g := range lo.Slice(groups, 0, mostEstimates) {
		if err := s.catalogues[poolOf(g.Nodes[0])].estimate(ctx, &g); err != nil {
			return nil, false, err
		}
		if g.promise > 0 {
			found = append(found, g)
		} else {
			f.Dismiss(g, now)
		}
	}
	slices.SortStableFunc(found, byPromise)
	return found, len(groups) > mostEstimates, nil
}

func byPromise(a, b Group) int { return cmp.Compare(b.promise, a.promise) }

func (s *survey) groups(ctx context.Context, budgets map[string]int, nodes []*Node) (groups []Group, err error) {
	pools, err := Pools(ctx, s.Kube)
	if err != nil {
		return nil, err
	}
	inPool := lo.CountValuesBy(nodes, poolOf)
	for _, alike := range lo.PartitionBy(nodes, func(node *Node) [2]string { return [2]string{poolOf(node), node.Labels[karpv1.CapacityTypeLabelKey]} }) {
		pool := pools[poolOf(alike[0])]
		if pool == nil || budgets[pool.Name] == 0 || isPaused(pool, inPool[pool.Name], s.Clock.Now()) {
			continue
		}
		c, err := s.catalogueOf(ctx, pool)
		if err != nil {
			return nil, err
		}
		// A reservation is paid for in any case.
		switch alike[0].Labels[karpv1.CapacityTypeLabelKey] {
		case karpv1.CapacityTypeReserved:
		case karpv1.CapacityTypeSpot:
			if options.FromContext(ctx).FeatureGates.SpotToSpotConsolidation {
				groups = append(groups, c.groupsOf(alike, budgets[pool.Name])...)
			}
		default:
			groups = append(groups, c.groupsOf(alike, budgets[pool.Name])...)
		}
	}
	slices.SortStableFunc(groups, byPromise)
	return groups, nil
}

// isPaused tells whether so many of a pool's moves have not paid lately that kube-scheduler must be at odds with our model of it.
func isPaused(pool *karpv1.NodePool, nodes int, now time.Time) bool {
	lately := lo.CountBy(apis.PackingRecordOf(pool).Unpaid, func(move apis.UnpaidMove) bool { return now.Sub(move.Time) < pause })
	return lately >= min(2+nodes/10, apis.MostUnpaidMoves)
}

// estimate packs the group's pods by themselves, each in the domains that it is in, and sets the group's promise and fingerprint.
func (c *catalogue) estimate(ctx context.Context, g *Group) error {
	podsOf := make([][]*corev1.Pod, len(g.Nodes))
	for i, node := range g.Nodes {
		var err error
		if podsOf[i], err = node.Pods(); err != nil {
			return err
		}
	}
	pods := lo.Flatten(podsOf)
	g.Fingerprint, g.promise = fingerprintOf(g.Nodes, pods), 0
	if len(pods) == 0 || slices.ContainsFunc(apis.PackingRecordOf(c.pool).Unpaid, func(move apis.UnpaidMove) bool { return move.Move == g.Fingerprint }) {
		return nil
	}
	b := newBatch(c, newTerms(ctx, c.Cluster, pods), true)
	for i, node := range g.Nodes {
		if err := b.addNode(ctx, podsOf[i], scheduling.NewLabelRequirements(node.Labels), resources.RequestsForPods(podsOf[i]...), node.Price); err != nil {
			return err
		}
	}
	problem, baseline := b.problem()
	answer, err := search.Improve(ctx, problem, baseline, search.Rough)
	// A thorough search, with the room on other nodes, does somewhat better.
	if err == nil && pays(g.Price(), answer.Expected-leastSaving/2*g.Price(), float64(len(pods))) {
		g.promise = g.Price()*(1-leastSaving/2) - answer.Expected
	}
	return err
}
