package cost

import (
	"context"
	"fmt"
	"math"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/scheduling/floor"
	"github.com/plumbline/plumbline/internal/text"
)

// addFloors gives the report its floor, and each pool its own.
func addFloors(ctx context.Context, picture *cluster.Picture, f fleet, r *Report) error {
	if _, err := picture.Types(ctx); err != nil {
		return err
	}
	if r.Nodes > 0 && r.UnpricedNodes == r.Nodes {
		return nil
	}
	problem := floor.Problem{DaemonSets: f.daemonSets, Nodes: f.floorNodes()}
	// free has the pools in which offerings were taken to cost nothing, by capacity type.
	free := map[string][]string{}
	for _, pool := range f.Pools {
		// A pool whose class is missing or has no subnet can launch nothing.
		types, _ := picture.Sold(ctx, pool, f.ClassOf(pool))
		if doubt := picture.PriceDoubt(types); doubt != "" {
			r.Unknowns = append(r.Unknowns, "some prices, as "+doubt)
		}
		for _, capacityType := range reprice(picture, pool, types) {
			free[capacityType] = append(free[capacityType], pool.Name)
		}
		problem.Pools = append(problem.Pools, floor.Pool{NodePool: pool, Types: types})
	}
	r.Floor, r.FloorDoubt = floorOf(problem), floorDoubt(free)
	for i, pool := range r.NodePools {
		if pool.Nodes > pool.UnpricedNodes {
			r.NodePools[i].Floor = floorOf(problem.InPool(pool.Name))
		}
	}
	return nil
}

// floorOf rounds down, as a lower bound must.
func floorOf(problem floor.Problem) *Money {
	return new(Money(floor.Hourly(problem) * float64(dollar)))
}

func (f fleet) floorNodes() []floor.Node {
	var nodes []floor.Node
	for _, i := range f.instances {
		if i.node != nil {
			nodes = append(nodes, floor.Node{Node: i.node, Pods: i.pods, Pool: lo.Ternary(i.priced(), i.pool(), ""), Hourly: i.price.Dollars()})
		}
	}
	for _, node := range f.others {
		nodes = append(nodes, floor.Node{Node: node, Pods: f.podsOn[node.Name]})
	}
	return nodes
}

// reprice puts the types at the prices of the bill. What the controller knows and the plugin does not must not raise
// the floor: so spot with no known prices is free, and a reservation never runs out. It returns which of the two it met.
func reprice(picture *cluster.Picture, pool *karpv1.NodePool, types []*cloudprovider.InstanceType) (free []string) {
	list, _ := picture.Prices()
	allowed := apis.Requirements(pool)
	for _, it := range types {
		if it.Requirements.Intersects(allowed) != nil {
			continue
		}
		it.Offerings = lo.FilterMap(it.Offerings.Available(), func(o *cloudprovider.Offering, _ int) (*cloudprovider.Offering, bool) {
			own, capacityType := *o, o.CapacityType()
			hourly, source := picture.Price(instancetypes.OfferingOf(it, o))
			own.Price = hourly
			unknowable := capacityType == karpv1.CapacityTypeReserved || capacityType == karpv1.CapacityTypeSpot && !list.SpotKnown()
			if unknowable && o.Requirements.Intersects(allowed) == nil {
				own.ReservationCapacity, free = math.MaxInt16, append(free, capacityType)
			}
			return &own, source != "" || unknowable
		})
	}
	return lo.Uniq(free)
}

func floorDoubt(free map[string][]string) string {
	var clauses []string
	if pools := free[karpv1.CapacityTypeSpot]; len(pools) > 0 {
		clauses = append(clauses, fmt.Sprintf("spot in NodePool %s, whose prices are not known", text.List(pools, 3)))
	}
	if pools := free[karpv1.CapacityTypeReserved]; len(pools) > 0 {
		clauses = append(clauses, fmt.Sprintf("a capacity reservation of NodePool %s, whose room cannot be seen", text.List(pools, 3)))
	}
	if len(clauses) == 0 {
		return ""
	}
	return fmt.Sprintf("It counts nothing for the pods that may run on %s.", text.Series(clauses, len(clauses), "or"))
}
