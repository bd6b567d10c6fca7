package rehearsal

import (
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Where consolidation has work to do anyway, the least difference sends it another way, and two runs end some nodes
// apart. That is lost in the effect of a large change, but it would drown that of a small one, and it is most of the time
// that a comparison takes. So under Change.Narrow, such a pool's nodes are left alone on both sides.

// mayConsolidate is asked before a command is carried out. It sets aside each pool that is not known to be free.
func (w *world) mayConsolidate(nodes []*node) bool {
	if w.free == nil {
		return true
	}
	held := lo.Filter(nodes, func(n *node, _ int) bool { return !n.isNew && !w.free.Has(n.group.name) })
	for _, n := range held {
		n.group.unsettled = true
		w.stir(n.group)
	}
	return len(held) == 0
}

func (w *world) unsettled() sets.Set[string] {
	return sets.KeySet(lo.PickBy(w.groups, func(_ string, g *group) bool { return g.unsettled }))
}

// setFree takes the pools that have been seen to be at rest without the change. It tells whether any had been set aside.
func (w *world) setFree(pools sets.Set[string]) bool {
	if w.free == nil {
		return false
	}
	w.free = w.free.Union(pools)
	freed := sets.List(w.unsettled().Intersection(pools))
	for _, name := range freed {
		w.groups[name].unsettled = false
		w.stir(w.groups[name])
	}
	return len(freed) > 0
}
