package rehearsal

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
)

// Contested tells whether pods that are pending, or on nodes that are leaving, take part in each run.
func (p *Present) Contested() bool { return len(p.competing.pods()) > 0 }

// Alone returns a Present in which they do not, so that an answer is about one node's own pods.
func (p *Present) Alone() *Present {
	alone := *p
	alone.competing = trial{leaving: p.competing.leaving}
	return &alone
}

// PoolsFor returns the pools whose labels and taints suit some pod of a node, Ready or not.
func (p *Present) PoolsFor(node string) []string {
	return lo.Uniq(lo.FlatMap(p.w.byName[node].movers(), func(mover *pod, _ int) []string {
		return lo.Map(mover.aim.pools, func(g *group, _ int) string { return g.name })
	}))
}

// Supposition is a way in which the cluster might differ. Unlike a Change, it sets nothing in motion: no node drifts,
// and no pod is made again.
type Supposition struct {
	// Pools, Pods and Nodes take the place of the cluster's own. A pod keeps its labels and its requests.
	Pools []*karpv1.NodePool
	Pods  []*corev1.Pod
	Nodes []*corev1.Node
	// NoDaemons has new nodes keep no room for DaemonSets.
	NoDaemons bool
	// InStock gives the pools the Supposer's other instance types.
	InStock bool
}

// Supposer asks a Present what would be if things were otherwise. It edits the one world and puts it back, since to read
// another takes a hundred times as long as the question.
type Supposer struct {
	present *Present
	inStock Types
	// catalogues is by all that a pool's catalogue turns on. To make one takes longer than the question too.
	catalogues map[string]*catalogue
	undo       []func()
}

// mostCatalogues bounds a Supposer's memory.
const mostCatalogues = 100

// Supposer takes the instance types as they would be if EC2 refused none.
func (p *Present) Supposer(inStock Types) *Supposer {
	return &Supposer{present: p, inStock: inStock, catalogues: map[string]*catalogue{}}
}

// Without is [Present.Without] under a supposition. The controller's settings are those of ctx.
func (s *Supposer) Without(ctx context.Context, what Supposition, r Removal) (scheduler.Results, error) {
	defer s.restore()
	w := s.present.w
	s.supposePools(withSettings(ctx), what)
	for _, object := range what.Nodes {
		n := keep(s, w.byName[object.Name])
		n.object, n.slim, n.free = object, nil, nil
	}
	for _, object := range what.Pods {
		if p := w.pods.byUID[uidOf(object)]; p != nil {
			keep(s, p).Pod = object
			p.prepared, p.needs, p.shape, p.avoids, p.volumes, p.volumesKnown = nil, nil, "", nil, nil, false
		}
	}
	if len(what.Pools)+len(what.Nodes) > 0 {
		// An aim remembers the pools and the nodes that suit it.
		*keep(s, &w.aims) = map[string]*aim{}
	}
	for _, p := range w.byName[r.Node].movers() {
		keep(s, p).aim = w.aimOf(p.Pod)
	}
	if what.NoDaemons {
		*keep(s, &w.daemons) = nil
	}
	return s.present.Without(ctx, r)
}

// Together is [Present.Without] for a node that goes along with another, as in a merge.
func (s *Supposer) Together(ctx context.Context, other string, r Removal) (scheduler.Results, error) {
	ctx, w := withSettings(ctx), s.present.w
	t := s.present.trialWithout(w.byName[r.Node], w.byName[other])
	t.consolidating, t.everyType = r.Consolidating, r.EveryType
	results := w.solve(ctx, t)
	return results, w.takeError(ctx)
}

// keep notes a value, for restore to put back.
func keep[T any](s *Supposer, value *T) *T {
	was := *value
	s.undo = append(s.undo, func() { *value = was })
	return value
}

func (s *Supposer) restore() {
	for _, undo := range slices.Backward(s.undo) {
		undo()
	}
	if s.undo = nil; len(s.catalogues) > mostCatalogues {
		clear(s.catalogues)
	}
}

func (s *Supposer) supposePools(ctx context.Context, what Supposition) {
	w, edited := s.present.w, lo.KeyBy(what.Pools, (*karpv1.NodePool).GetName)
	for _, g := range w.pools {
		pool := edited[g.name]
		if pool == nil && !what.InStock {
			continue
		}
		var today *catalogue
		if !what.InStock {
			today = w.catalogueOf(ctx, g)
			s.catalogues[typesKey(g.pool, false)] = today
		}
		if keep(s, g); pool != nil {
			g.pool, g.seen, g.template = pool, w.respelling.Actual(pool), scheduler.NewNodeClaimTemplate(pool).Requirements
			g.ready = pool.StatusConditions().IsTrue(status.ConditionReady) && pool.DeletionTimestamp.IsZero()
		}
		key := typesKey(g.pool, what.InStock)
		if g.catalogue = s.catalogues[key]; g.catalogue == nil && today != nil {
			// The class's types are the same. Which of them the pool allows is worked out anew.
			g.catalogue = &catalogue{group: g, read: today.read, all: today.all, byName: today.byName, rated: map[string]ratedTypes{}, byDomains: map[string]domainTypes{}}
		}
		s.undo = append(s.undo, func() { s.catalogues[key] = g.catalogue })
	}
	if what.InStock {
		*keep(s, &w.cluster.Types) = s.inStock
	}
}

// typesKey is equal for pools that launch the same types.
func typesKey(pool *karpv1.NodePool, inStock bool) string {
	return string(lo.Must(json.Marshal([]any{pool.Name, pool.Spec.Template.Labels, pool.Spec.Template.Spec.Requirements, slices.Sorted(maps.Keys(pool.Spec.Limits)), inStock})))
}
