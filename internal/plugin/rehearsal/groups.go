package rehearsal

import (
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
)

// group is a pool and its nodes. The nodes that are not Karpenter's are in the one with no name.
type group struct {
	name string
	// pool is nil if there is no such NodePool. seen is the pool as the controller's scheduler gets it.
	pool, seen *karpv1.NodePool
	// template is what every node of the pool has in its labels.
	template scheduling.Requirements
	ready    bool
	// catalogue is nil until it is needed.
	catalogue *catalogue

	// nodes has none that is gone, and used is the capacity of those that are not leaving.
	nodes []*node
	used  corev1.ResourceList
	// busy has, for each node that a command has taken, when its share of the budget is free again.
	busy []time.Time
	roll carefulRoll

	// version is the tick of its last change. It is 0 for as long as the rehearsal has not reached the pool.
	version int
	// restless is set once its nodes are seen to go round in a circle, and they are then left alone.
	restless bool
	// unsettled keeps consolidation from today's nodes: see unsettled.go.
	unsettled bool
}

func (w *world) group(name string) *group {
	if w.groups[name] == nil {
		w.groups[name] = &group{name: name}
	}
	return w.groups[name]
}

func (w *world) addPool(pool *karpv1.NodePool) {
	if pool.Spec.Template.Spec.NodeClassRef == nil {
		return
	}
	// Upstream writes to a pool's conditions as it reads them.
	pool = pool.DeepCopy()
	if apis.OtherProvider(pool) != "" {
		w.othersPools = append(w.othersPools, &group{name: pool.Name, pool: pool, template: scheduler.NewNodeClaimTemplate(pool).Requirements})
		return
	}
	g := w.group(pool.Name)
	g.pool, g.seen, g.template = pool, w.respelling.Actual(pool), scheduler.NewNodeClaimTemplate(pool).Requirements
	g.ready = pool.StatusConditions().IsTrue(status.ConditionReady) && pool.DeletionTimestamp.IsZero() && w.classes[apis.ClassName(pool)] != nil
	w.pools = append(w.pools, g)
}

func (g *group) static() bool { return g.pool != nil && g.pool.Spec.Replicas != nil }

// provisions tells whether the pool launches nodes for pods.
func (g *group) provisions() bool { return g.ready && !g.static() }

// stir notes a change in a pool, after which the pods that can use it may have other places.
func (w *world) stir(g *group) {
	w.tick++
	g.version = w.tick
}

func (w *world) played() sets.Set[string] {
	return sets.KeySet(lo.PickBy(w.groups, func(_ string, g *group) bool { return g.version > 0 }))
}

// allowance is how many more of the pool's nodes may be disrupted now. If it is none, the rehearsal will wait for more.
func (w *world) allowance(g *group, reason karpv1.DisruptionReason) int {
	now := w.clock.Now()
	g.busy = lo.Filter(g.busy, func(until time.Time, _ int) bool { return until.After(now) })
	counted, disrupting := g.budgetUsage()
	allowed := g.pool.MustGetAllowedDisruptions(w.clock, counted, reason) - disrupting
	switch {
	case allowed > len(g.busy):
		return allowed - len(g.busy)
	case allowed > 0:
		w.budgetsOpen = append(w.budgetsOpen, lo.Latest(g.busy...))
	default:
		w.budgetsOpen = append(w.budgetsOpen, budgets.Allowed(g.pool, counted, reason, now).Opens)
	}
	return 0
}

// budgetUsage returns the nodes that a budget's percentage is of, and how many of them use it up.
func (g *group) budgetUsage() (counted, disrupting int) {
	for _, n := range g.nodes {
		if n.initialized() {
			if counted++; n.leaving != "" || !n.healthy {
				disrupting++
			}
		}
	}
	return counted, disrupting
}

// allowances remembers each pool's allowance, for one pass over the nodes.
type allowances struct {
	*world
	reason karpv1.DisruptionReason
	left   map[string]int
}

func (w *world) allowances(reason karpv1.DisruptionReason) allowances {
	return allowances{w, reason, map[string]int{}}
}

func (a allowances) of(g *group) int {
	if !lo.HasKey(a.left, g.name) {
		a.left[g.name] = a.allowance(g, a.reason)
	}
	return a.left[g.name]
}
