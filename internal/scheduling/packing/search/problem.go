// Package search chooses the machines for some pods, by arithmetic alone. It knows nothing of Kubernetes' objects, and
// what it finds is only a proposal. designs/packing.md says how it works.
package search

import "slices"

// The first dimensions of a [Vector]. The rest are the caller's to assign.
const (
	CPU = iota
	Memory
	Pods
	Dimensions = 6
)

// A Vector is an amount of each resource.
type Vector [Dimensions]int64

// Holds tells whether v has at least as much of each resource as the other.
func (v *Vector) Holds(other *Vector) bool {
	for d := range v {
		if v[d] < other[d] {
			return false
		}
	}
	return true
}

// Add adds the other vector that many times.
func (v *Vector) Add(other *Vector, times int) {
	for d := range v {
		v[d] += other[d] * int64(times)
	}
}

// AtMost returns the lesser of each resource.
func (v *Vector) AtMost(other *Vector) (least Vector) {
	for d := range v {
		least[d] = min(v[d], other[d])
	}
	return least
}

// Share is how many of room it takes to hold v, going by the resource that runs out first.
func (v *Vector) Share(room *Vector) (share float64) {
	for d := range v {
		if v[d] > 0 {
			share = max(share, float64(v[d])/float64(max(room[d], 0)))
		}
	}
	return share
}

// A Shape stands for the pods of one workload that are alike.
type Shape struct {
	Size Vector
	// Count pods need a new node. Hosted more are meant for the hosts, but kube-scheduler does not know that.
	Count, Hosted int
	// Allowed tells, by place, where the pods may run.
	Allowed []bool
	// Owns has the rules that the pods lay on their node, and CountedBy those that count them.
	Owns, CountedBy []int
}

// A Machine is an instance type in a place. A place stands for a set of node labels.
type Machine struct {
	Place int
	// Room is what is left for pods, after the DaemonSets.
	Room  Vector
	Price float64
	// Avoided machines are chosen only for pods that no other holds.
	Avoided bool
}

// A Host is a node that exists, or is on its way.
type Host struct {
	Place             int
	Free, Allocatable Vector
}

// A Problem is pods that need nodes.
type Problem struct {
	Shapes   []Shape
	Machines []Machine
	Hosts    []Host
	// Rules has, for each rule, the most pods that it may count on a node where one of its owners runs.
	Rules []int
	// NodesFirst is true if all nodes are up before the first pod comes, as in a consolidation.
	NodesFirst bool
}

// A Node is a machine, and the shape of each pod that is planned on it.
type Node struct {
	Machine int
	Pods    []int
}

// A Plan has a place for every pod that needs a new node.
type Plan []Node

// Price is what the plan's nodes cost.
func (p *Problem) Price(plan Plan) (price float64) {
	for _, node := range plan {
		price += p.Machines[node.Machine].Price
	}
	return price
}

// A bin is a node that is being filled.
type bin struct {
	place int
	free  Vector
	// perCPU and perMemory turn an amount into a share of the node.
	perCPU, perMemory float64
	// owners and counted are by rule.
	owners, counted []int32
}

// reset empties the bin, and keeps its memory.
func (b *bin) reset(place int, free, whole *Vector, rules int) {
	b.place, b.free = place, *free
	b.perCPU, b.perMemory = 1/float64(max(whole[CPU], 1)), 1/float64(max(whole[Memory], 1))
	if rules > 0 {
		b.owners, b.counted = zeroed(b.owners, rules), zeroed(b.counted, rules)
	}
}

func zeroed[T any](reused []T, length int) []T {
	reused = slices.Grow(reused[:0], length)[:length]
	clear(reused)
	return reused
}

func (b *bin) takes(shape *Shape, rules []int) bool {
	if !b.free.Holds(&shape.Size) || !shape.Allowed[b.place] {
		return false
	}
	for _, rule := range shape.Owns {
		if int(b.counted[rule]) > rules[rule] {
			return false
		}
	}
	for _, rule := range shape.CountedBy {
		if int(b.counted[rule]) >= rules[rule] && (b.owners[rule] > 0 || slices.Contains(shape.Owns, rule)) {
			return false
		}
	}
	return true
}

func (b *bin) add(shape *Shape) {
	b.free.Add(&shape.Size, -1)
	for _, rule := range shape.Owns {
		b.owners[rule]++
	}
	for _, rule := range shape.CountedBy {
		b.counted[rule]++
	}
}
