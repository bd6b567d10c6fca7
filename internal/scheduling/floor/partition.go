package floor

import (
	"cmp"
	"math/big"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// mostDemands bounds the size of one linear programme, whose time grows with the fourth power of it.
const mostDemands = 16

// A demand says that some machines must have so much room between them.
type demand struct {
	hosts    *big.Int
	requests amounts
}

// A part is a share of the machines, with the demands on them. No machine is in two parts, so their floors add up.
type part struct {
	hosts   *big.Int
	demands []demand
}

// partition splits the problem where pods share no machine. In each part, a demand comes to include the pods that are
// confined to some of its machines, and the first is that of the whole part.
//
// A part that would grow too large keeps its weightiest demands. The other pods count only towards wider ones or, if
// they would join two large parts, not at all. Both can only lower the floor.
func partition(demands []demand) []part {
	demands = weightiestFirst(mergeEqual(demands))
	var parts []part
	for _, d := range demands {
		var apart []part
		joined := part{hosts: new(big.Int).Set(d.hosts)}
		for _, p := range parts {
			if !overlap(p.hosts, d.hosts) {
				apart = append(apart, p)
				continue
			}
			joined.hosts.Or(joined.hosts, p.hosts)
			joined.demands = append(joined.demands, p.demands...)
		}
		if len(joined.demands) < mostDemands {
			joined.demands = append(joined.demands, d)
		}
		if len(joined.demands) <= mostDemands {
			parts = append(apart, joined)
		}
	}
	for i, p := range parts {
		sets := []*big.Int{p.hosts}
		for _, d := range p.demands {
			if d.hosts.Cmp(p.hosts) != 0 {
				sets = append(sets, d.hosts)
			}
		}
		parts[i].demands = nil
		for _, hosts := range sets {
			parts[i].demands = append(parts[i].demands, confinedTo(hosts, demands))
		}
	}
	return parts
}

func confinedTo(hosts *big.Int, demands []demand) demand {
	sum := demand{hosts, make(amounts, len(demands[0].requests))}
	for _, d := range demands {
		if within(d.hosts, hosts) {
			floats.Add(sum.requests, d.requests)
		}
	}
	return sum
}

func mergeEqual(demands []demand) []demand {
	var merged []demand
	places := map[string]int{}
	for _, d := range demands {
		key := string(d.hosts.Bytes())
		if i, found := places[key]; found {
			floats.Add(merged[i].requests, d.requests)
			continue
		}
		places[key], merged = len(merged), append(merged, demand{d.hosts, slices.Clone(d.requests)})
	}
	return merged
}

// weightiestFirst weighs a demand by its share of each resource, so that the few pods that need GPUs weigh much.
func weightiestFirst(demands []demand) []demand {
	if len(demands) == 0 {
		return nil
	}
	total := make(amounts, len(demands[0].requests))
	for _, d := range demands {
		floats.Add(total, d.requests)
	}
	weight := func(d demand) (sum float64) {
		for r, requested := range d.requests {
			if requested > 0 {
				sum += requested / total[r]
			}
		}
		return sum
	}
	slices.SortStableFunc(demands, func(a, b demand) int { return cmp.Compare(weight(b), weight(a)) })
	return demands
}
