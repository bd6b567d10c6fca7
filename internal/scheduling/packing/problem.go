package packing

import (
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/scheduling/packing/search"
	"github.com/plumbline/plumbline/internal/upstream"
)

// This file puts a batch into the search's terms, and the search's plan back into Kubernetes'.

const (
	// A node is planned only at a size that this many types hold, so that a shortage of a few does not fail its launch.
	enoughTypes, enoughSpotTypes = 10, disruption.MinInstanceTypesForSpotToSpotConsolidation
	// mostPlaces bounds the places that are searched beyond those of upstream's own nodes.
	mostPlaces = 16
)

// axes name the dimensions of a vector. A resource for which none is left is checked only when the node is judged.
type axes []corev1.ResourceName

func axesOf(requests ...corev1.ResourceList) axes {
	first, others := axes{search.CPU: corev1.ResourceCPU, search.Memory: corev1.ResourceMemory, search.Pods: corev1.ResourcePods}, sets.New[corev1.ResourceName]()
	for _, list := range requests {
		others.Insert(lo.Keys(list)...)
	}
	return lo.Slice(append(first, sets.List(others.Delete(first...))...), 0, search.Dimensions)
}

func (a axes) of(list corev1.ResourceList) (v search.Vector) {
	for d, name := range a {
		quantity := list[name]
		if v[d] = quantity.Value(); d == search.CPU {
			v[d] = quantity.MilliValue()
		}
	}
	return v
}

// roomOn is for a node of that type, which may be nil.
func (a axes) roomOn(it *cloudprovider.InstanceType, room corev1.ResourceList) search.Vector {
	v := a.of(room)
	if d := slices.Index(a, ebsDriver); d >= 0 {
		if v[d] = math.MaxInt32; it != nil {
			v[d] = int64(lo.ValueOr(upstream.VolumeLimits(it), ebsDriver, math.MaxInt32))
		}
	}
	return v
}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

func (b *batch) axes() axes {
	return axesOf(lo.Map(b.shapes, func(s *shape, _ int) corev1.ResourceList { return s.requests })...)
}

func (b *batch) placeFor(shapes []*shape) *place {
	return b.catalogue.commonTo(lo.Map(shapes, func(s *shape, _ int) *place { return s.need }))
}

// problem returns the batch, and the nodes that it has without packing.
func (b *batch) problem() (*search.Problem, search.Plan) {
	b.sortShapes()
	a, p := b.axes(), &search.Problem{Rules: b.terms.limits(), NodesFirst: b.nodesFirst}
	plainPlaces := lo.Map(b.plain, func(node plainNode, _ int) *place { return b.placeFor(node.shapes) })
	places := lo.Uniq(plainPlaces)
	for _, s := range b.shapes {
		if len(s.pods) > 0 && len(places) < mostPlaces && !slices.Contains(places, s.need) {
			places = append(places, s.need)
		}
	}
	var demand search.Vector
	within, index := map[*place][]bool{}, map[*shape]int{}
	for i, s := range b.shapes {
		if within[s.need] == nil {
			within[s.need] = lo.Map(places, func(each *place, _ int) bool { return b.catalogue.commonTo([]*place{each, s.need}) == each })
		}
		allowed := slices.Concat(within[s.need], lo.Map(b.hosts, func(h host, _ int) bool { return h.takes(s) }))
		p.Shapes = append(p.Shapes, search.Shape{Size: a.of(s.requests), Count: len(s.pods), Hosted: s.hosted, Allowed: allowed, Owns: s.owns, CountedBy: s.countedBy})
		demand.Add(&p.Shapes[i].Size, len(s.pods))
		index[s] = i
	}
	for i, each := range places {
		p.Machines = append(p.Machines, machinesIn(i, each, b.catalogue.offersIn(each), a, demand)...)
	}
	for i, h := range b.hosts {
		p.Hosts = append(p.Hosts, search.Host{Place: len(places) + i, Free: a.roomOn(nil, h.free), Allocatable: a.of(h.allocatable)})
	}
	var baseline search.Plan
	for i, node := range b.plain {
		baseline = append(baseline, search.Node{Machine: len(p.Machines), Pods: lo.Map(node.shapes, func(s *shape, _ int) int { return index[s] })})
		p.Machines = append(p.Machines, search.Machine{Place: slices.Index(places, plainPlaces[i]), Room: a.roomOn(nil, node.room), Price: node.price, Avoided: true})
	}
	return p, baseline
}

// takes does not know the host's running pods, so it admits a pod with rules only where upstream has planned its like.
func (h host) takes(s *shape) bool {
	return slices.Contains(h.shapes, s) || len(s.owns)+len(s.countedBy) == 0 && h.labels.Intersects(s.need.requirements) == nil
}

func machinesIn(at int, p *place, offers []offer, a axes, demand search.Vector) []search.Machine {
	machines := lo.Map(offers, func(o offer, _ int) search.Machine {
		// With a price of zero, as an overlay may set, the search could not tell how much a pod is worth.
		return search.Machine{Place: at, Room: a.roomOn(o.InstanceType, o.room), Price: max(o.price, 1e-6), Avoided: o.exotic}
	})
	// A pool that allows few types cannot be asked for many.
	enough := min(len(offers)/4, lo.Ternary(lo.FirstOrEmpty(offers).spot, enoughSpotTypes, enoughTypes))
	common := map[search.Vector]bool{}
	for i := range machines {
		load := machines[i].Room.AtMost(&demand)
		if !lo.HasKey(common, load) {
			var holders cloudprovider.InstanceTypes
			for j, o := range offers {
				if o.exotic == offers[i].exotic && machines[j].Room.Holds(&load) {
					holders = append(holders, o.InstanceType)
				}
			}
			_, _, tooFew := holders.SatisfiesMinValues(p.requirements)
			common[load] = len(holders) >= enough && tooFew == nil
		}
		machines[i].Avoided = machines[i].Avoided || !common[load]
	}
	return machines
}

// A proposal is a node that has yet to be judged.
type proposal struct {
	pods  []*corev1.Pod
	place *place
	// offers hold the pods, and are the cheapest first.
	offers []offer
}

func (b *batch) nodesOf(p *search.Problem, plan search.Plan) []*proposal {
	a, dealt := b.axes(), make([]int, len(b.shapes))
	return lo.Map(plan, func(node search.Node, _ int) *proposal {
		var load search.Vector
		planned, machine := &proposal{}, p.Machines[node.Machine]
		for _, i := range node.Pods {
			planned.pods = append(planned.pods, b.shapes[i].pods[dealt[i]])
			load.Add(&p.Shapes[i].Size, 1)
			dealt[i]++
		}
		planned.place = b.placeFor(lo.Map(node.Pods, func(i, _ int) *shape { return b.shapes[i] }))
		// The search may have chosen more room than these pods need, for those that kube-scheduler will send in their
		// place. EC2 would undo that if it were offered a type that is both smaller and cheaper.
		planned.offers = lo.Filter(b.catalogue.offersIn(planned.place), func(o offer, _ int) bool {
			room := a.roomOn(o.InstanceType, o.room)
			return room.Holds(&load) && (o.price >= machine.Price || room.Holds(&machine.Room))
		})
		return planned
	})
}
