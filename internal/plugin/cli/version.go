package cli

import (
	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/internal/version"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print this plugin's version, and the version of Karpenter that it is built on",
		Args:              cobra.NoArgs,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			info := version.Get()
			if a.output == formatJSON {
				return a.printJSON(struct {
					header
					version.Info
				}{a.newHeader("Version"), info})
			}
			return a.printTable([][]string{
				{"Plumbline:", info.Plumbline},
				{"Karpenter for AWS:", info.Provider},
				{"Karpenter core:", info.Core},
				{"Go:", info.Go + " " + info.Platform},
			})
		},
	}
}
