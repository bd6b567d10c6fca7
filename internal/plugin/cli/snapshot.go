package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/plugin/snapshotfile"
	"github.com/plumbline/plumbline/internal/text"
)

func (a *app) snapshotCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "snapshot FILE",
		Short: "Save what the other commands read, so that --from FILE needs no cluster",
		Long: `Save what the other commands read of the cluster, with the controller's prices, as gzipped JSON.

With --from FILE, every command then answers as it would have at that moment. The file has names, labels, requests and
Karpenter's objects. It has no variables, arguments, user data or others' annotations. Only you may read it.`,
		Example: `  kubectl plumbline snapshot prod.json.gz
  kubectl plumbline plan --from prod.json.gz -f nodes/`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "-" {
				return errors.New("give a file: a snapshot is not written to standard output")
			}
			return a.saveSnapshot(cmd.Context(), args[0])
		},
	}
	a.addClusterFlags(cmd)
	return cmd
}

func (a *app) saveSnapshot(ctx context.Context, path string) error {
	var file *snapshotfile.File
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, _ func(string)) error {
		if file = a.file; file != nil {
			file.Prices = snapshotfile.StorePrices(picture.Prices())
			return nil
		}
		picture.Prefetch()
		namespace, _ := a.namespace() // Without one, --from takes "default".
		var err error
		file, err = snapshotfile.Save(ctx, picture, namespace)
		return err
	})
	if err != nil {
		return err
	}
	if err := file.Write(path); err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	a.warn(a.picture.Problem())
	for _, kind := range slices.Sorted(maps.Keys(file.Unread)) {
		a.warn(fmt.Sprintf("The kind %s could not be listed (%s), so answers that need it will say so.", kind, file.Unread[kind]))
	}
	if file.Prices.Failure != "" {
		a.warn(fmt.Sprintf("It lacks the controller's prices (%s). %s.", file.Prices.Failure, cluster.HowToGetPrices))
	}
	nodes, pods := len(file.Objects["Node"]), len(file.Objects["Pod"])
	if a.output == formatJSON {
		return a.printJSON(struct {
			header
			File  string `json:"file"`
			Nodes int    `json:"nodes"`
			Pods  int    `json:"pods"`
		}{a.newHeader("Snapshot"), path, nodes, pods})
	}
	_, err = fmt.Fprintf(a.Out, "Saved %s and %s to %s.\n", text.Count(nodes, "node"), text.Count(pods, "pod"), text.Escape(path))
	return err
}
