package plan

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/text"
)

// Bill is what Karpenter's nodes cost, in dollars an hour. A figure that is not known is nil.
type Bill struct {
	// Before is where the cluster comes to rest without the change, and After with it.
	Today  *float64 `json:"today"`
	Before *float64 `json:"before"`
	After  *float64 `json:"after"`
	// Change is After less Before. It is known also if the only nodes with no price are those that stay.
	Change *float64      `json:"change"`
	Source prices.Source `json:"source"`
	// Unpriced counts the nodes whose price is not known, in the fleet that has most of them.
	Unpriced int `json:"unpriced"`
	// Doubt says why a figure is not known.
	Doubt string `json:"doubt,omitempty"`
}

func figure(bill rehearsal.Bill) *float64 {
	if bill.Unpriced > 0 {
		return nil
	}
	return new(rounded(bill.Hourly))
}

// rounded drops what adding floats leaves behind, so that equal bills are equal.
func rounded(hourly float64) float64 { return math.Round(hourly*1e6) / 1e6 }

func (c *comparison) machineOf(claim *karpv1.NodeClaim) rehearsal.Machine {
	m := rehearsal.Machine{NodePool: apis.PoolName(claim), Offering: prices.OfferingOfNode(claim.Labels)}
	m.Hourly, m.Source = c.cluster.Price(m.Offering)
	return m
}

// billAsItIs is for a change that changes nothing.
func (c *comparison) billAsItIs() Bill {
	var sum rehearsal.Bill
	var source prices.Source
	for _, claim := range c.claims {
		switch m := c.machineOf(claim); {
		case m.Type == "":
		case m.Source == "":
			sum.Unpriced++
		default:
			sum.Hourly, source = sum.Hourly+m.Hourly, m.Source
		}
	}
	return Bill{Today: figure(sum), Before: figure(sum), After: figure(sum), Change: new(0.0), Source: source, Unpriced: sum.Unpriced}
}

func (c *comparison) bill(ctx context.Context, nodes []Node) Bill {
	b := Bill{Today: figure(c.with.Today), Before: figure(c.without.Bill), After: figure(c.with.Bill),
		Unpriced: max(c.with.Today.Unpriced, c.without.Bill.Unpriced, c.with.Bill.Unpriced)}
	goneWith, goneWithout := machinesOf(c.with.Gone), machinesOf(c.without.Gone)
	differing := slices.Concat(less(c.with.Come, c.without.Come), less(c.without.Come, c.with.Come), less(goneWith, goneWithout), less(goneWithout, goneWith))
	b.Source = c.billAsItIs().Source
	for _, m := range differing {
		b.Source = cmp.Or(b.Source, m.Source)
	}
	b.Doubt = c.doubtAbout(ctx, differing)
	if slices.ContainsFunc(nodes, Node.turnsOnPrices) {
		b.Doubt = cmp.Or(b.Doubt, "consolidation turns on prices that are not known")
	}
	if len(c.with.Unfinished)+len(c.without.Unfinished) > 0 {
		b.Before, b.Doubt = nil, "the rehearsal did not finish"
	}
	if b.Doubt != "" {
		b.After = nil
		return b
	}
	b.Change = new(rounded(c.with.Bill.Hourly - c.without.Bill.Hourly))
	if b.Unpriced > 0 {
		b.Doubt = "there is no price for " + text.Count(b.Unpriced, "node")
	}
	return b
}

func machinesOf(gone []rehearsal.Departure) []rehearsal.Machine {
	return lo.Map(gone, func(d rehearsal.Departure, _ int) rehearsal.Machine { return d.Machine })
}

// doubtAbout says why the price of one of the machines is not known, or returns "".
func (c *comparison) doubtAbout(ctx context.Context, machines []rehearsal.Machine) string {
	for _, m := range machines {
		if m.Source == "" && m.Type != "" {
			return fmt.Sprintf("the %s price of %s in %s is not known", m.CapacityType, m.Type, m.Zone)
		}
	}
	for _, alike := range lo.PartitionBy(machines, func(m rehearsal.Machine) string { return m.NodePool }) {
		names := lo.Keyify(lo.Map(alike, func(m rehearsal.Machine, _ int) string { return m.Type }))
		used := lo.Filter(c.typesOf(ctx, alike[0].NodePool), func(it *cloudprovider.InstanceType, _ int) bool { return lo.HasKey(names, it.Name) })
		if c.cluster.PriceDoubt == nil {
			continue
		}
		if doubt := c.cluster.PriceDoubt(used); doubt != "" {
			return "prices are in doubt, as " + doubt
		}
	}
	return ""
}

// typesOf is typesAfter for a pool's name. It returns none for a pool that is gone or can launch nothing.
func (c *comparison) typesOf(ctx context.Context, name string) []*cloudprovider.InstanceType {
	if pool := c.best.pools[name]; pool != nil && !lo.HasKey(c.typesByPool, name) {
		c.typesByPool[name], _ = c.typesAfter(ctx, pool)
	}
	return c.typesByPool[name]
}
