package floor

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// The places of the resources in amounts.
const (
	cpu = iota
	memory
	podSlots
	firstExtended
)

// resourceNames are the resources that count, in the order of amounts.
type resourceNames []corev1.ResourceName

// countedResources adds to CPU, memory and pods each extended resource that some instance type declares. Any other
// comes from a device plugin, on machines that cannot be told beforehand. Disks are left out, as a class sets their size.
func countedResources(pools []Pool) resourceNames {
	extended := sets.New[corev1.ResourceName]()
	for _, pool := range pools {
		for _, it := range pool.Types {
			for name, quantity := range it.Capacity {
				if strings.Contains(string(name), "/") && !quantity.IsZero() {
					extended.Insert(name)
				}
			}
		}
	}
	return slices.Concat(resourceNames{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}, sets.List(extended))
}

func (names resourceNames) none() amounts { return make(amounts, len(names)) }

func (names resourceNames) of(list corev1.ResourceList) amounts {
	a := names.none()
	for r, name := range names {
		quantity := list[name]
		a[r] = max(quantity.AsApproximateFloat64(), 0)
	}
	return a
}

// amounts has a number for each resource that counts.
type amounts []float64

func (a amounts) raiseTo(least amounts) {
	for r := range least {
		a[r] = max(a[r], least[r])
	}
}

func (a amounts) lowerTo(most amounts) {
	for r := range most {
		a[r] = min(a[r], most[r])
	}
}
