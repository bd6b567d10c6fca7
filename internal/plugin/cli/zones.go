package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/cli/zonetable"
)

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
			return a.printZones(zonetable.Rows(fleet))
		},
	}
}

func (a *app) printZones(zones []*zonetable.Row) error {
	if a.output == formatJSON {
		return a.printJSON(struct {
			header
			Zones []*zonetable.Row `json:"zones"`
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
