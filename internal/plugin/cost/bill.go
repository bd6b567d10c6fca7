package cost

import (
	"cmp"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

// A ledger adds up the bill by one kind of name.
type ledger map[string]Split

func (l ledger) add(name string, more Split) {
	name = cmp.Or(name, None)
	sum := l[name]
	sum.Add(more)
	l[name] = sum
}

func (l ledger) parts() []Part {
	parts := lo.MapToSlice(l, func(name string, sum Split) Part { return Part{name, sum} })
	slices.SortFunc(parts, func(a, b Part) int { return cmp.Or(cmp.Compare(b.Hourly, a.Hourly), cmp.Compare(a.Name, b.Name)) })
	return parts
}

// bill fills in all of a report that is mere adding up.
func (f fleet) bill() Report {
	r := Report{Nodes: len(f.instances), OtherNodes: len(f.others), LeftOut: f.leftOut()}
	pools, namespaces, capacityTypes, zoneIDs, zones := ledger{}, ledger{}, ledger{}, ledger{}, f.Zones()
	for _, pool := range f.Pools {
		if apis.OtherProvider(pool) == "" {
			pools.add(pool.Name, Split{})
		}
	}
	nodes, unpriced := map[string]int{}, map[string]int{}
	for _, i := range f.instances {
		nodes[i.pool()]++
		if !i.priced() {
			pools.add(i.pool(), Split{})
			unpriced[i.pool()]++
			r.UnpricedNodes++
			continue
		}
		var allocatable corev1.ResourceList
		if i.node != nil {
			allocatable = i.node.Status.Allocatable
		}
		var whole Split
		for namespace, share := range splitNode(i.price, allocatable, i.pods) {
			namespaces.add(namespace, share)
			whole.Add(share)
		}
		r.Add(whole)
		r.PriceSource = i.source
		pools.add(i.pool(), whole)
		capacityTypes.add(i.CapacityType, whole)
		zoneIDs.add(cmp.Or(zones.ID(i.Zone), i.claim.Labels[awsv1.LabelTopologyZoneID]), whole)
	}
	r.NodePools = lo.Map(pools.parts(), func(part Part, _ int) Pool {
		return Pool{Part: part, Nodes: nodes[part.Name], UnpricedNodes: unpriced[part.Name]}
	})
	r.Namespaces, r.CapacityTypes, r.ZoneIDs = namespaces.parts(), capacityTypes.parts(), zoneIDs.parts()
	return r
}

func (f fleet) leftOut() []string {
	sentences := []string{}
	var reserved int
	var unknown []string
	for _, i := range f.instances {
		switch {
		case i.priced():
		case i.CapacityType == karpv1.CapacityTypeReserved:
			reserved++
		default:
			unknown = append(unknown, i.CapacityType+" "+i.Type)
		}
	}
	if len(unknown) > 0 {
		sentences = append(sentences, fmt.Sprintf("%s with no known price (%s).", text.Count(len(unknown), "node"), text.List(lo.Uniq(unknown), 3)))
	}
	if reserved > 0 {
		sentences = append(sentences, text.Count(reserved, "node")+" in capacity reservations, which you pay for whether they are used or not.")
	}
	if len(f.others) > 0 {
		sentences = append(sentences, text.Count(len(f.others), "node")+" that Karpenter did not launch, and the pods there.")
	}
	if f.waiting > 0 {
		sentences = append(sentences, text.Count(f.waiting, "pod")+" with no node yet.")
	}
	return sentences
}
