package cost

import (
	"cmp"
	"maps"
	"math"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/floor"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// The kinds of resource among which a node's price is shared.
const (
	cpu = iota
	memory
	accelerators
	kinds
)

// weights are what a vCPU, a GiB and an accelerator cost relative to one another, as in AWS's split cost
// allocation data.
var weights = [kinds]float64{cpu: 9, memory: 1, accelerators: 90}

// devices are the resources that count whole accelerators.
var devices = []corev1.ResourceName{awsv1.ResourceNVIDIAGPU, awsv1.ResourceAMDGPU, awsv1.ResourceAWSNeuron, awsv1.ResourceHabanaGaudi}

// sizeOf measures some resources of a node that has allocatable.
func sizeOf(list, allocatable corev1.ResourceList) (size [kinds]float64) {
	amount := func(of corev1.ResourceList, name corev1.ResourceName) float64 {
		return max(podspec.Amount(of, name), 0)
	}
	size[cpu], size[memory] = amount(list, corev1.ResourceCPU), amount(list, corev1.ResourceMemory)/(1<<30)
	for _, name := range devices {
		size[accelerators] += amount(list, name)
	}
	// A Neuron device is also offered core by core.
	if cores := amount(allocatable, awsv1.ResourceAWSNeuronCore); cores > 0 && amount(list, awsv1.ResourceAWSNeuron) == 0 {
		size[accelerators] += amount(list, awsv1.ResourceAWSNeuronCore) / cores * amount(allocatable, awsv1.ResourceAWSNeuron)
	}
	return size
}

// splitNode shares a node's price among the namespaces of its pods. A pod pays for its share of the allocatable. What no
// pod requests is idle, and goes to the pods that keep the node up, in proportion; or to None if there are none.
func splitNode(price Money, allocatable corev1.ResourceList, pods []*corev1.Pod) map[string]Split {
	type use struct {
		requested, overhead float64
		pods                int
	}
	uses, free := map[string]use{}, sizeOf(allocatable, allocatable)
	for _, pod := range pods {
		if podutils.IsTerminal(pod) {
			continue
		}
		var weight float64
		for kind, amount := range sizeOf(resources.RequestsForPods(pod), allocatable) {
			weight += amount * weights[kind]
			free[kind] -= amount
		}
		u := uses[pod.Namespace]
		if floor.Overhead(pod) {
			u.overhead += weight
		} else {
			u.requested, u.pods = u.requested+weight, u.pods+1
		}
		uses[pod.Namespace] = u
	}
	var idle float64
	for kind, amount := range free {
		idle += max(amount, 0) * weights[kind]
	}

	names := slices.Sorted(maps.Keys(uses))
	var shares, byRequests, byPods []float64
	for _, name := range names {
		u := uses[name]
		shares, byRequests, byPods = append(shares, u.requested, u.overhead), append(byRequests, u.requested), append(byPods, float64(u.pods))
	}
	paid := Apportion(price, append(shares, idle))
	// Pods that request nothing keep a node up all the same.
	if lo.Sum(byRequests) == 0 {
		byRequests = byPods
	}
	idleOf := Apportion(paid[len(shares)], append(byRequests, 0))

	splits := map[string]Split{}
	for i, name := range names {
		splits[name] = Split{Hourly: paid[2*i] + paid[2*i+1] + idleOf[i], Requested: paid[2*i], DaemonSets: paid[2*i+1], Idle: idleOf[i]}
	}
	if unowned := idleOf[len(names)]; unowned > 0 {
		splits[None] = Split{Hourly: unowned, Idle: unowned}
	}
	return splits
}

// Apportion shares a whole number by weights, so that the shares add up to it and each is within one of its due.
// If no weight is above zero, the last gets it all.
func Apportion[N ~int64](total N, weights []float64) []N {
	shares, sum := make([]N, len(weights)), lo.Sum(weights)
	if len(weights) == 0 {
		return nil
	}
	if !(sum > 0) || math.IsInf(sum, 1) {
		shares[len(shares)-1] = total
		return shares
	}
	remainders, left := make([]float64, len(weights)), total
	for i, weight := range weights {
		whole, remainder := math.Modf(float64(total) * (weight / sum))
		shares[i], remainders[i] = N(whole), remainder
		left -= shares[i]
	}
	order := lo.Range(len(weights))
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(remainders[b], remainders[a]) })
	for _, i := range lo.Slice(order, 0, int(left)) {
		shares[i]++
	}
	return shares
}

func moneyOf(dollars float64) Money { return Money(math.Round(dollars * float64(dollar))) }
