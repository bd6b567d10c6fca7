package proof

import (
	"maps"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// A skew is the state of one group at the start of one candidate's simulation.
//
// The scheduler lets a pod into a domain whose count, with the pod, is at most maxSkew above the least count of any
// domain. Counts only rise, and the least can rise no further than the pods that are being placed can lift it. That
// bounds where a pod can go, whatever the order of the pods.
type skew struct {
	spread
	// running has the count of each domain that the scheduler is sure to weigh. It may weigh more, which have no pods.
	running map[string]int
	// moving is how many pods of the simulation the group selects.
	moving int
	// possible has every domain that the scheduler could come to weigh. It is nil if there is no telling.
	possible sets.Set[string]
}

// unbounded is above any count, and safe to add to.
const unbounded = math.MaxInt32

// least is the highest that the least count can be, once that many pods have been added to these counts.
func (k *skew) least(counts []int, added int) int {
	if k.possible != nil && len(k.possible) < k.minDomains {
		return 0
	}
	slices.Sort(counts)
	level, sum := unbounded, added
	for i, count := range counts {
		if count >= level {
			break
		}
		sum += count
		level = sum / (i + 1)
	}
	return level
}

// closed returns the domains that one pod can at no time enter. counted tells whether the group selects that pod.
func (k *skew) closed(counted bool) []string {
	self := 0
	if counted {
		self = 1
	}
	most := k.least(slices.Collect(maps.Values(k.running)), k.moving-self) + k.maxSkew
	var closed []string
	for name, count := range k.running {
		if count+self > most {
			closed = append(closed, name)
		}
	}
	return closed
}

// quota returns how many, of that many pods that the group binds and counts, must go to the area. Any one of them
// might be the last and free to leave, while the others are not. possible must be known.
func (k *skew) quota(area *scheduling.Requirement, pods int) int {
	var inside []int
	for name, count := range k.running {
		if area.Has(name) {
			inside = append(inside, count)
		}
	}
	for outside := pods; outside > 0; outside-- {
		most, places := k.least(inside, k.moving-outside)+k.maxSkew, 0
		for name := range k.possible {
			if !area.Has(name) {
				places += max(0, most-k.running[name])
			}
		}
		if places >= outside {
			return pods - outside
		}
	}
	return pods
}
