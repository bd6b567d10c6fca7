package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/instancetypes"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/snapshotfile"
	"github.com/plumbline/plumbline/internal/text"
)

// sources are where the flags say that the picture of the cluster comes from.
type sources struct {
	from, prices, instanceTypes string
	// file and view are set once --from has been opened.
	file *snapshotfile.File
	view *snapshot.Snapshot
}

func (a *app) addClusterFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.from, "from", "", "A file made by 'kubectl plumbline snapshot', to read in place of the cluster")
	cmd.Flags().StringVar(&a.prices, "prices", "", "A file or URL with the text of the controller's /metrics, to take prices from in place of a port-forward")
}

func (a *app) addInstanceTypesFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.instanceTypes, "instance-types", "", "A file holding the JSON output of 'aws ec2 describe-instance-types', to use in place of the embedded catalogue")
	lo.Must0(cmd.MarkFlagFilename("instance-types", "json"))
}

// openSnapshot runs before any command. An empty --from, as from a variable that is not set, must not mean the cluster.
func (a *app) openSnapshot(cmd *cobra.Command, _ []string) (err error) {
	if !cmd.Flags().Changed("from") {
		return nil
	}
	if a.file, err = snapshotfile.Read(a.from); err == nil {
		a.view, err = a.file.Open()
	}
	if err != nil {
		return fmt.Errorf("--from %s: %w", text.Quote(a.from), err)
	}
	a.reader = a.view
	_, err = fmt.Fprintln(a.ErrOut, a.asOf())
	return err
}

func (a *app) asOf() string {
	return fmt.Sprintf("As of the snapshot of %s, %s ago.", a.file.Taken.UTC().Format("2006-01-02 15:04 MST"), duration.HumanDuration(max(time.Since(a.file.Taken), 0)))
}

// clusterWork is the part of a command that reads the cluster. It must print nothing, and may tell progress what it is at.
type clusterWork func(ctx context.Context, picture *cluster.Picture, progress func(step string)) error

// withCluster runs work while it shows progress. work's context has the controller's line and settings.
func (a *app) withCluster(ctx context.Context, work clusterWork) (err error) {
	progress := startProgress(a.ErrOut, printers.IsTerminal(a.ErrOut), time.Second)
	defer progress.stop()
	// The embedded catalogue takes a while to decode, and some commands never need it. A file that is named must be sound.
	from := cluster.Sources{OwnCatalog: a.instanceTypes != "", Catalog: sync.OnceValues(func() (*instancetypes.Provider, error) { return openCatalog(a.instanceTypes) })}
	if from.OwnCatalog {
		if _, err := from.Catalog(); err != nil {
			return err
		}
	}
	if ctx, from.Reader, err = a.connect(ctx, progress); err != nil {
		return err
	}
	if from.Prices, err = a.priceSource(ctx); err != nil {
		return err
	}
	if a.file != nil {
		// Karpenter's code trusts the API server's validation, which an edited file has not been through.
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("--from %s: it may be damaged, as an object in it made the command fail: %v", text.Quote(a.from), cause)
			}
		}()
	}
	ctx, a.picture = cluster.Take(ctx, from)
	if a.prices != "" {
		if err := a.picture.CheckPrices(ctx); err != nil {
			return fmt.Errorf("--prices: %w", err)
		}
	}
	err = work(ctx, a.picture, progress.report)
	// Commands do without some reads that fail, but what is left once the server has hung is no answer.
	return cmp.Or(context.Cause(ctx), err)
}

func (a *app) priceSource(ctx context.Context) (func(context.Context, running.Controller) (*prices.List, error), error) {
	switch {
	case a.prices != "":
		list, err := prices.Open(ctx, a.prices)
		if err != nil {
			return nil, fmt.Errorf("--prices: %w", err)
		}
		return func(context.Context, running.Controller) (*prices.List, error) { return list, nil }, nil
	case a.file != nil:
		return func(context.Context, running.Controller) (*prices.List, error) { return a.file.Prices.List() }, nil
	case a.reader != nil:
		return nil, nil
	}
	// This copy has no watchdog, so a port-forward that hangs does not end the command.
	config, err := a.kube.ToRESTConfig()
	return func(ctx context.Context, controller running.Controller) (*prices.List, error) {
		return prices.FromAny(ctx, config, controller.MetricsEndpoints())
	}, err
}

// openCatalog reads the file that --instance-types names, or returns the embedded catalogue.
func openCatalog(path string) (*instancetypes.Provider, error) {
	if path == "" {
		return instancetypes.Embedded(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("--instance-types: %w", err)
	}
	catalog, err := instancetypes.Read(file)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, fmt.Errorf("--instance-types %s: %w", path, err)
	}
	return catalog, nil
}

// problem is why the controller is not at work, or "".
func (a *app) problem() string {
	if a.picture == nil {
		return ""
	}
	return a.picture.Problem()
}

// printText prints an answer, after the news that the controller is down.
func (a *app) printText(answer string) error {
	if problem := a.problem(); problem != "" {
		answer = a.paint(red, problem) + "\n\n" + answer
	}
	_, err := fmt.Fprint(a.Out, answer)
	return err
}

func (a *app) warn(message string) {
	if message != "" {
		_, _ = fmt.Fprintln(a.ErrOut, "warning:", text.Escape(message))
	}
}
