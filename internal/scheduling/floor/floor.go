// Package floor works out a lower bound on what it costs to run some pods in some pools.
//
// The bound is the cheapest mix of machines, in fractions, whose room adds up to what the pods request, where a pod
// counts only against the machines that it may run on. Whatever is in doubt is settled in favour of a lower bound.
// designs/cost.md has the proof.
package floor

import (
	"math/big"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

// Problem is the pods, and all that they could run on. Nothing in it is changed.
type Problem struct {
	Pools      []Pool
	DaemonSets []*appsv1.DaemonSet
	// Nodes run now, and may be kept even if no pool would launch their like. So the floor is never above their bill.
	Nodes []Node
	// Pods are to be placed besides those on Nodes. One that no pool can launch a node for is left out.
	Pods []*corev1.Pod
}

// Pool is a NodePool with the instance types of its class, which its requirements need not have narrowed.
type Pool struct {
	*karpv1.NodePool
	Types []*cloudprovider.InstanceType
}

// Node is a running node with its pods.
type Node struct {
	*corev1.Node
	Pods []*corev1.Pod
	// Pool is "" for a node that is not on the bill, as it is not Karpenter's or has no known price. Its pods stay where
	// they are, and the room that they leave is free for others.
	Pool   string
	Hourly float64
}

func (n Node) billed() bool { return n.Pool != "" }

// InPool returns the problem of one pool alone: the pods that are on its nodes, and nowhere else to put them.
func (p Problem) InPool(name string) Problem {
	return Problem{
		Pools:      lo.Filter(p.Pools, func(pool Pool, _ int) bool { return pool.Name == name }),
		Nodes:      lo.Filter(p.Nodes, func(node Node, _ int) bool { return node.Pool == name }),
		DaemonSets: p.DaemonSets,
	}
}

// Hourly returns the floor, in dollars an hour. It cannot fail: trouble in the solver only makes the bound lower.
func Hourly(p Problem) float64 {
	resources := countedResources(p.Pools)
	w := readWorkload(p, resources)
	if len(w.groups) == 0 {
		return 0
	}
	keys := w.labelKeys()
	machines := append(runningMachines(p, w), launchableMachines(p, resources, keys)...)
	index := newIndex(p, machines)
	for _, d := range w.daemons {
		for i := range members(index.surelyRun(d.pod)) {
			machines[i].setAside(d.requests)
		}
	}

	var total float64
	for _, part := range partition(demandsOf(w, machines, index)) {
		total += newProgramme(part, machines).bound()
	}
	return total
}

// demandsOf finds the machines that each group of pods may run on.
func demandsOf(w workload, machines []machine, index *index) []demand {
	launchable := where(machines, func(m machine) bool { return m.unlimited() && m.usable() })
	usable := where(machines, machine.usable)
	suppliers := map[int]*big.Int{}

	var demands []demand
	for _, g := range w.groups {
		hosts := index.mayRun(g.pod)
		hosts.And(hosts, usable)
		for r := firstExtended; r < len(g.requests); r++ {
			if g.requests[r] == 0 {
				continue
			}
			if suppliers[r] == nil {
				suppliers[r] = where(machines, func(m machine) bool { return m.room[r] > 0 })
			}
			hosts.And(hosts, suppliers[r])
		}
		// A pod stays on its node when the node's labels and taints change.
		for _, node := range g.nodes {
			hosts.SetBit(hosts, node, 1)
		}
		if len(g.nodes) > 0 || overlap(hosts, launchable) {
			demands = append(demands, demand{hosts, g.requests})
		}
	}
	return demands
}
