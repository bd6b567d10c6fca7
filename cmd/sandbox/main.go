// Command sandbox runs the controller on a throwaway local cluster with a simulated AWS account.
package main

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/plumbline/plumbline/test/environment/awssim"
)

// seed gives the account the zone IDs that the examples name.
const seed = 0

// options are the command line's.
type options struct {
	stock     bool
	region    string
	variables []string
}

func main() {
	var chosen options
	command := func(use, short string, run func(context.Context, *stage) error) *cobra.Command {
		return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			return onStage(cmd.Context(), chosen, run)
		}}
	}
	root := &cobra.Command{Use: "sandbox", Short: "Run the controller on a throwaway local cluster"}
	root.PersistentFlags().BoolVar(&chosen.stock, "stock", false, "run the official controller instead")
	upCommand := command("up", "Keep running until Ctrl-C", up)
	upCommand.Flags().StringVar(&chosen.region, "region", awssim.Region, "the account's region: "+strings.Join(awssim.Regions(), ", "))
	upCommand.Flags().StringArrayVar(&chosen.variables, "env", nil, "give the controller a variable, as `NAME=VALUE`; may be repeated")
	root.AddCommand(command("demo", "Show the features, check what is shown, and stop", demo), upCommand, faultCommand(),
		command("snapshot", "Save a small cluster with some problems as examples/snapshot.json.gz", saveExample))

	// A closed stdout must not end the process before it has cleaned up. SIGPIPE is no request to stop either: any
	// client that hangs up on the simulator raises it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := root.ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func onStage(ctx context.Context, chosen options, run func(context.Context, *stage) error) error {
	s := newStage()
	err := s.open(ctx, chosen)
	if s.Environment != nil {
		defer s.Stop()
	}
	if err == nil {
		err = run(ctx, s)
	}
	if err != nil && ctx.Err() != nil {
		return errors.New("interrupted")
	}
	return err
}
