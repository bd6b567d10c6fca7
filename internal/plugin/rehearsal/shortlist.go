package rehearsal

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// room is the part of a node's free resources, or of a pod's requests, that is quick to compare.
type room struct{ milliCPU, memory, pods int64 }

func roomOf(list corev1.ResourceList) room {
	return room{list.Cpu().MilliValue(), list.Memory().Value(), list.Pods().Value()}
}

func (r room) holds(wanted room) bool {
	return wanted.milliCPU <= max(r.milliCPU, 0) && wanted.memory <= max(r.memory, 0) && wanted.pods <= r.pods
}

func (r room) plus(more room) room {
	return room{r.milliCPU + more.milliCPU, r.memory + more.memory, r.pods + more.pods}
}

func (r room) atLeast(least room) room {
	return room{max(r.milliCPU, least.milliCPU), max(r.memory, least.memory), max(r.pods, least.pods)}
}

func (r room) less(taken room) room {
	return room{r.milliCPU - taken.milliCPU, r.memory - taken.memory, r.pods - taken.pods}
}

// shortlist is the existing nodes that are worth showing to the scheduler. It tries nodes in a fixed order and takes the
// first that fits, so a pod that lands on one of its first few candidates would do so among all of them.
type shortlist struct {
	nodes []*node
	// cut has, for each pod that has more candidates than these, its own.
	cut map[types.UID][]*node
}

// shortlist fills nodes roughly as the scheduler will, and gives each pod the nodes up to the one that it would take, and
// some to spare. A pod that counts others by zone gets that in each zone.
func (w *world) shortlist(ctx context.Context, t trial) shortlist {
	list, left := shortlist{cut: map[types.UID][]*node{}}, map[*node]room{}
	wants := lo.SliceToMap(t.pods(), func(p *pod) (*pod, room) { return p, roomOf(p.requests()) })
	for _, p := range slices.SortedStableFunc(slices.Values(t.pods()), func(a, b *pod) int { return cmp.Compare(wants[b].milliCPU, wants[a].milliCPU) }) {
		byZone := slices.ContainsFunc(podspec.TopologyKeys(w.prepare(ctx, p)), func(key string) bool { return key != corev1.LabelHostname })
		var own []*node
		open, cut := map[string]int{}, false
		for _, n := range w.look(p.aim).hosts {
			zone := lo.Ternary(byZone, n.machine.Zone, "")
			if cut && open[zone] > t.spare || !w.mayTake(ctx, t, n, p, wants[p]) {
				continue
			}
			if open[zone] > t.spare {
				cut = true
				continue
			}
			if own = append(own, n); !lo.HasKey(left, n) {
				left[n], list.nodes = n.room, append(list.nodes, n)
			}
			if left[n].holds(wants[p]) {
				if len(open) == 0 {
					left[n] = left[n].less(wants[p])
				}
				open[zone]++
			}
		}
		if cut {
			list.cut[p.uid] = own
		}
	}
	return list
}

// mayTake never refuses a node that the scheduler would use.
func (w *world) mayTake(ctx context.Context, t trial, n *node, p *pod, wanted room) bool {
	if !n.active() || n.unrequested() == nil || !n.room.holds(wanted) || slices.Contains(t.without, n) {
		return false
	}
	if t.binding && !n.initialized() || t.waits(p) && w.guarded(n) || t.offDrifted && n.aboutToGo() {
		return false
	}
	if p.fit().Lacks(n.free) != "" || !w.zoneSuitsVolumes(ctx, p, n.machine.Zone) {
		return false
	}
	return !slices.ContainsFunc(n.pods, p.avoidance().surelyAvoids)
}

// sufficed tells whether each pod whose candidates were cut short has gone where it would with all of them.
func (w *world) sufficed(list shortlist, results scheduler.Results) bool {
	if len(list.cut) == 0 {
		return true
	}
	landed, placed := map[types.UID]*node{}, map[*node][]*pod{}
	for _, existing := range results.ExistingNodes {
		n := w.nodeOfState(existing.StateNode)
		for _, object := range existing.Pods {
			landed[object.UID], placed[n] = n, append(placed[n], w.pods.byUID[object.UID])
		}
	}
	for uid, own := range list.cut {
		if p := w.pods.byUID[uid]; !slices.Contains(own, landed[uid]) && !w.refusedByZone(p, own, placed) {
			return false
		}
	}
	return true
}

// refusedByZone tells whether a pod can have been kept from its candidates only by their zones, in which case further
// nodes in those zones would not take it either.
func (w *world) refusedByZone(p *pod, own []*node, placed map[*node][]*pod) bool {
	object := p.prepared
	if !slices.Equal(podspec.TopologyKeys(object), []string{corev1.LabelTopologyZone}) || len(podspec.Preferred(object)) > 0 ||
		podspec.HasClaims(p.Pod) || len(scheduling.GetHostPorts(object)) > 0 {
		return false
	}
	byZone := lo.GroupBy(own, func(n *node) string { return n.machine.Zone })
	return lo.EveryBy(lo.Values(byZone), func(nodes []*node) bool {
		return slices.ContainsFunc(nodes, func(n *node) bool { return w.welcomes(n, p, placed[n]) })
	})
}

// welcomes tells whether a node that has just got some pods still has room for another, and no pod that objects to it.
func (w *world) welcomes(n *node, p *pod, placed []*pod) bool {
	needed := resources.Merge(p.requests())
	for _, other := range placed {
		needed = resources.MergeInto(needed, other.requests())
	}
	// The scheduler keeps room for the DaemonSets that have no pod there yet.
	for _, d := range w.daemons {
		if !slices.ContainsFunc(n.pods, d.owns) && podspec.Selects(d.pod, n.asHost()) {
			needed = resources.MergeInto(needed, d.requests)
		}
	}
	objects := func(other *pod) bool { return other.avoidance().objectsTo([]*pod{p}) }
	return resources.Fits(needed, n.unrequested()) && !slices.ContainsFunc(n.pods, objects) && !slices.ContainsFunc(placed, objects)
}

// domainHolders has a node in each domain that a pod spreads over, since an empty domain counts too. A spread may count
// all nodes, those that the pod selects, or those that it also tolerates.
func (w *world) domainHolders(t trial) (holders []*node) {
	type search struct {
		aim       *aim
		key       string
		everyNode bool
	}
	done := map[search]bool{}
	for _, p := range t.pods() {
		for _, spread := range p.prepared.Spec.TopologySpreadConstraints {
			s := search{p.aim, spread.TopologyKey, lo.FromPtr(spread.NodeAffinityPolicy) == corev1.NodeInclusionPolicyIgnore}
			if s.key == corev1.LabelHostname || done[s] {
				continue
			}
			done[s] = true
			// A node that the pod cannot use costs the scheduler an error, so one that it can is taken where there is any.
			held := map[string]bool{}
			for _, n := range slices.Concat(oneInEachDomain(p.aim.hosts, s.key, t), oneInEachDomain(lo.Ternary(s.everyNode, w.nodes, p.aim.selected), s.key, t)) {
				if domain := n.domain(s.key); !held[domain] {
					held[domain], holders = true, append(holders, n)
				}
			}
		}
	}
	return holders
}

func oneInEachDomain(nodes []*node, key string, t trial) (found []*node) {
	var domains []string
	for _, n := range nodes {
		if n.active() && n.object != nil && !slices.Contains(domains, n.domain(key)) && !slices.Contains(t.without, n) {
			found, domains = append(found, n), append(domains, n.domain(key))
		}
	}
	return found
}

func (n *node) domain(key string) string {
	if key == corev1.LabelTopologyZone {
		return n.machine.Zone
	}
	return n.labels()[key]
}
