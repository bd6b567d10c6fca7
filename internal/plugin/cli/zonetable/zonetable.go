// Package zonetable sums up what a cluster has in each zone.
package zonetable

import (
	"cmp"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
)

// Row is one zone.
type Row struct {
	Name string `json:"name"`
	// ID is empty if no subnet or node tells it.
	ID      string   `json:"id"`
	Subnets []string `json:"subnets"`
	// NodePools can launch here: their requirements admit the zone, and their class has a subnet in it.
	NodePools []string `json:"nodePools"`
	// Nodes counts all of the zone's nodes, and not only Karpenter's.
	Nodes int `json:"nodes"`
}

// Rows returns the zones of the classes' subnets and of the nodes, in order of name.
func Rows(fleet snapshot.Fleet) []*Row {
	rows := []*Row{}
	row := func(name, id string) *Row {
		found, ok := lo.Find(rows, func(r *Row) bool { return r.Name == name })
		if !ok {
			found = &Row{Name: name, Subnets: []string{}, NodePools: []string{}}
			rows = append(rows, found)
		}
		found.ID = cmp.Or(found.ID, id)
		return found
	}
	for _, class := range fleet.Classes {
		for _, subnet := range class.Status.Subnets {
			r := row(subnet.Zone, subnet.ZoneID)
			r.Subnets = lo.Union(r.Subnets, []string{subnet.ID})
			r.NodePools = lo.Union(r.NodePools, lo.FilterMap(fleet.PoolsOf(class), func(pool *karpv1.NodePool, _ int) (string, bool) {
				return pool.Name, poolAdmits(pool, subnet)
			}))
			slices.Sort(r.Subnets)
			slices.Sort(r.NodePools)
		}
	}
	for _, node := range fleet.Nodes {
		if name := node.Labels[corev1.LabelTopologyZone]; name != "" {
			row(name, node.Labels[awsv1.LabelTopologyZoneID]).Nodes++
		}
	}
	slices.SortFunc(rows, func(a, b *Row) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func poolAdmits(pool *karpv1.NodePool, subnet awsv1.Subnet) bool {
	requirements := apis.Requirements(pool)
	return requirements.Get(corev1.LabelTopologyZone).Has(subnet.Zone) && requirements.Get(awsv1.LabelTopologyZoneID).Has(subnet.ZoneID)
}
