package packing

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/scheduling/packing/search"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// A Node is one that consolidation may take.
type Node struct {
	Name   string
	Labels map[string]string
	Price  float64
	// Requests are those of the pods that would have to move, and Pods lists these. It is called for few nodes.
	Requests corev1.ResourceList
	Pods     func() ([]*corev1.Pod, error)
}

// A Group is nodes of one pool and one capacity type, to be replaced together.
type Group struct {
	Nodes []*Node
	// Fingerprint is equal for moves of the same workloads off the same types. It is stored, so it must not change.
	Fingerprint string
	// promise is how much more the group may save than it must.
	promise float64
}

// Price is what the nodes cost.
func (g Group) Price() float64 {
	return lo.SumBy(g.Nodes, func(node *Node) float64 { return node.Price })
}

// state changes when a node's pods do.
func (g Group) state() string {
	states := lo.Map(g.Nodes, func(node *Node, _ int) string { return fmt.Sprint(node.Name, axesOf().of(node.Requests)) })
	slices.Sort(states)
	return strings.Join(states, " ")
}

func fingerprintOf(nodes []*Node, pods []*corev1.Pod) string {
	words := lo.Uniq(lo.Map(pods, func(pod *corev1.Pod, _ int) string {
		workload := podspec.Workload(pod)
		return workload.Kind + "/" + workload.Namespace + "/" + workload.Name
	}))
	for _, node := range nodes {
		words = append(words, node.Labels[corev1.LabelInstanceTypeStable])
	}
	slices.Sort(words)
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(words, " "))))
}

const (
	// mostMovedPods bounds the pods of a group of several nodes.
	mostMovedPods = 400
	// fewNodes is up to how many of the most wasteful nodes every pair is tried.
	fewNodes = 8
)

var groupSizes = []int{1, 2, 3, 4, 6, 8}

// groupsOf returns the groups that may be worth a move. The nodes are of one capacity type.
func (c *catalogue) groupsOf(nodes []*Node, budget int) []Group {
	a := axesOf(lo.Map(nodes, func(node *Node, _ int) corev1.ResourceList { return node.Requests })...)
	rates := search.RatesOf(lo.Map(c.offersIn(c.placeOf()), func(o offer, _ int) search.Machine { return search.Machine{Room: a.of(o.room), Price: o.price} }))
	waste := lo.SliceToMap(nodes, func(node *Node) (*Node, float64) { return node, node.Price - rates.Least(a.of(node.Requests)) })
	nodes = lo.Filter(nodes, func(node *Node, _ int) bool { return node.Price > 0 && waste[node] > leastSaving/2*node.Price })
	slices.SortFunc(nodes, func(one, other *Node) int {
		return cmp.Or(cmp.Compare(waste[other]/other.Price, waste[one]/one.Price), cmp.Compare(one.Name, other.Name))
	})
	var all [][]*Node
	for _, size := range groupSizes {
		all = append(all, lo.Chunk(nodes, size)...)
	}
	for i, first := range lo.Slice(nodes, 0, fewNodes) {
		for _, second := range lo.Slice(nodes, i+1, fewNodes) {
			all = append(all, []*Node{first, second})
		}
	}
	var groups []Group
	for _, members := range all {
		g := Group{Nodes: members}
		g.promise = lo.SumBy(members, func(node *Node) float64 { return waste[node] }) - leastSaving*g.Price()
		pods := lo.SumBy(members, func(node *Node) float64 { return podspec.Amount(node.Requests, corev1.ResourcePods) })
		if g.promise > 0 && len(members) <= budget && (len(members) == 1 || pods <= mostMovedPods) {
			groups = append(groups, g)
		}
	}
	return lo.UniqBy(groups, Group.state)
}

func poolOf(node *Node) string { return node.Labels[karpv1.NodePoolLabelKey] }
