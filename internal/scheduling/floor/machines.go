package floor

import (
	"math"
	"slices"
	"strings"

	"github.com/samber/lo"
	"gonum.org/v1/gonum/floats"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
)

// A machine is a running node, or a kind of node that a pool can launch.
type machine struct {
	price float64
	// count is how many there can be: one of a running node, a few of a reservation, and otherwise infinity.
	count float64
	// room is what is left for pods that are not DaemonSets'.
	room   amounts
	taints []corev1.Taint
	// node is set if it runs. If not, labels has what its offering, its type and its pool say, the narrowest first.
	node   *corev1.Node
	labels [3]scheduling.Requirements
}

func (m machine) unlimited() bool { return math.IsInf(m.count, 1) }

// usable is false for a kind that its DaemonSets fill, which Karpenter never launches.
func (m machine) usable() bool { return m.node != nil || slices.Min(m.room[:firstExtended]) > 0 }

func (m machine) setAside(requests amounts) {
	for r := range requests {
		m.room[r] = max(m.room[r]-requests[r], 0)
	}
}

// runningMachines has one for each of the problem's nodes, in their order.
func runningMachines(p Problem, w workload) []machine {
	pools := lo.KeyBy(p.Pools, func(pool Pool) string { return pool.Name })
	machines := make([]machine, len(p.Nodes))
	for i, node := range p.Nodes {
		m := machine{count: 1, room: w.resources.of(node.Status.Allocatable), taints: node.Spec.Taints, node: node.Node}
		m.setAside(w.fixed[i])
		// A node may hold more than it has: its device plugin is restarting, say.
		m.room.raiseTo(w.movable[i])
		if node.billed() {
			m.price = node.Hourly
		}
		if pool, found := pools[node.Pool]; found {
			// Any taint but the pool's may pass, as a cordon does.
			m.taints = lo.Filter(m.taints, func(taint corev1.Taint, _ int) bool {
				return slices.ContainsFunc(pool.Spec.Template.Spec.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&taint) })
			})
		}
		machines[i] = m
	}
	return machines
}

// launchableMachines returns what the pools allow. Of the offerings of a type that no label among keys tells apart, it
// keeps only the cheapest.
func launchableMachines(p Problem, names resourceNames, keys []string) []machine {
	var machines []machine
	for _, pool := range p.Pools {
		allowed := apis.Requirements(pool.NodePool)
		allowed.Add(scheduling.NewRequirement(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, pool.Name))
		seen := observe(pool, p.Nodes, names)
		for _, it := range pool.Types {
			if !intersect(it.Requirements, allowed) {
				continue
			}
			for _, sized := range it.AllocatableOfferingsList() {
				room := seen.correct(it.Name, names.of(sized.Allocatable))
				for _, o := range cheapestOfEachKind(sized.Offerings, allowed, keys) {
					m := machine{price: o.Price, count: math.Inf(1), room: slices.Clone(room), taints: pool.Spec.Template.Spec.Taints,
						labels: [3]scheduling.Requirements{o.Requirements, it.Requirements, allowed}}
					if o.CapacityType() == karpv1.CapacityTypeReserved {
						m.count = float64(o.ReservationCapacity)
					}
					machines = append(machines, m)
				}
			}
		}
	}
	return machines
}

func intersect(a, b scheduling.Requirements) bool { return a.Intersects(b) == nil }

func cheapestOfEachKind(offerings cloudprovider.Offerings, allowed scheduling.Requirements, keys []string) cloudprovider.Offerings {
	var kept cloudprovider.Offerings
	places := map[string]int{}
	for _, o := range offerings {
		if !intersect(o.Requirements, allowed) {
			continue
		}
		// A reservation runs out, so it cannot stand for a dearer offering.
		if o.CapacityType() == karpv1.CapacityTypeReserved {
			kept = append(kept, o)
			continue
		}
		var kind strings.Builder
		for _, key := range keys {
			if requirement := o.Requirements[key]; requirement != nil {
				kind.WriteString(key + string(valuesOf(requirement)) + "\n")
			}
		}
		if i, found := places[kind.String()]; !found {
			places[kind.String()], kept = len(kept), append(kept, o)
		} else if o.Price < kept[i].Price {
			kept[i] = o
		}
	}
	return kept
}

// observed is what a pool's running nodes show that Karpenter's estimates do not.
type observed struct {
	// allocatable is the most that a node of each type has.
	allocatable map[string]amounts
	// podSlots is set if user data gives nodes more than the estimate, which it then does for every type.
	podSlots float64
	// shares is how many of each extended resource a node has for one that its type declares, as when GPUs are sliced.
	shares amounts
}

func observe(pool Pool, nodes []Node, names resourceNames) observed {
	seen := observed{allocatable: map[string]amounts{}, shares: names.none()}
	floats.AddConst(1, seen.shares)
	for _, node := range nodes {
		if node.Pool == pool.Name {
			instanceType, has := node.Labels[corev1.LabelInstanceTypeStable], names.of(node.Status.Allocatable)
			has.raiseTo(seen.allocatable[instanceType])
			seen.allocatable[instanceType] = has
		}
	}
	for _, it := range pool.Types {
		has := seen.allocatable[it.Name]
		if has == nil {
			continue
		}
		estimate := names.of(it.Allocatable())
		if has[podSlots] > estimate[podSlots] {
			seen.podSlots = max(seen.podSlots, has[podSlots])
		}
		for r := firstExtended; r < len(has); r++ {
			if estimate[r] > 0 {
				seen.shares[r] = max(seen.shares[r], has[r]/estimate[r])
			}
		}
	}
	return seen
}

// correct raises an estimate, in place, and returns it.
func (seen observed) correct(instanceType string, estimate amounts) amounts {
	floats.Mul(estimate, seen.shares)
	estimate[podSlots] = max(estimate[podSlots], seen.podSlots)
	estimate.raiseTo(seen.allocatable[instanceType])
	return estimate
}
