package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/snapshot"
)

type zoneRow struct {
	Name string `json:"name"`
	// ID is empty if no subnet or node tells it.
	ID      string   `json:"id"`
	Subnets []string `json:"subnets"`
	// NodePools can launch here: their requirements admit the zone, and their class has a subnet in it.
	NodePools []string `json:"nodePools"`
	// Nodes counts all of the zone's nodes, and not only Karpenter's.
	Nodes int `json:"nodes"`
}

func (a *app) zonesCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "zones",
		Short:             "List each zone's name, ID, subnets, NodePools and node count",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			reader, err := a.cluster()
			if err != nil {
				return err
			}
			fleet, err := snapshot.New(reader).Fleet(cmd.Context())
			if err != nil {
				return err
			}
			return a.printZones(zoneRows(fleet))
		},
	}
}

func zoneRows(fleet snapshot.Fleet) []*zoneRow {
	rows := []*zoneRow{}
	row := func(name, id string) *zoneRow {
		found, ok := lo.Find(rows, func(r *zoneRow) bool { return r.Name == name })
		if !ok {
			found = &zoneRow{Name: name, Subnets: []string{}, NodePools: []string{}}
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
	slices.SortFunc(rows, func(a, b *zoneRow) int { return cmp.Compare(a.Name, b.Name) })
	return rows
}

func poolAdmits(pool *karpv1.NodePool, subnet awsv1.Subnet) bool {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(pool.Spec.Template.Labels).Values()...)
	return requirements.Get(corev1.LabelTopologyZone).Has(subnet.Zone) && requirements.Get(awsv1.LabelTopologyZoneID).Has(subnet.ZoneID)
}

func (a *app) printZones(zones []*zoneRow) error {
	if a.output == formatJSON {
		return a.printJSON(struct {
			header
			Zones []*zoneRow `json:"zones"`
		}{newHeader("Zones"), zones})
	}
	if len(zones) == 0 {
		_, err := fmt.Fprintln(a.ErrOut, "No zones found: no EC2NodeClass has a subnet, and no node has a zone label.")
		return err
	}
	cell := func(items []string) string { return cmp.Or(strings.Join(items, ","), "<none>") }
	table := [][]string{{"ZONE", "ZONE-ID", "NODES", "SUBNETS", "NODEPOOLS"}}
	for _, zone := range zones {
		table = append(table, []string{zone.Name, cmp.Or(zone.ID, "<unknown>"), strconv.Itoa(zone.Nodes), cell(zone.Subnets), cell(zone.NodePools)})
	}
	return a.printTable(table)
}
