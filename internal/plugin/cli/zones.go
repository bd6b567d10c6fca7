package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/spf13/cobra"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/cli/zonetable"
)

func (a *app) zonesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "zones",
		Short:             "List each zone's name, ID, subnets, NodePools and node count",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var fleet snapshot.Fleet
			var unusable []snapshot.Unusable
			err := a.withCluster(cmd.Context(), func(ctx context.Context, view *cluster.Picture, _ func(string)) (err error) {
				fleet, err = view.Fleet(ctx)
				unusable = view.Unusable(&karpv1.NodePool{}, &awsv1.EC2NodeClass{})
				return err
			})
			if err != nil {
				return err
			}
			a.warn(a.problem())
			for _, bad := range unusable {
				a.warn(bad.String() + ". It is left out.")
			}
			return a.printZones(zonetable.Rows(fleet))
		},
	}
	a.addClusterFlags(cmd)
	return cmd
}

func (a *app) printZones(zones []*zonetable.Row) error {
	if a.output == formatJSON {
		return a.printJSON(struct {
			header
			Zones []*zonetable.Row `json:"zones"`
		}{a.newHeader("Zones"), zones})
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
