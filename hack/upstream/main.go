// Command upstream runs Karpenter core's own end-to-end suites, unchanged, against a controller in the test
// environment. The specs mostly wait, so it shares them among several clusters. It keeps each result as it comes, and a
// later run takes only the specs that have yet to pass.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline/plumbline/test/environment"
)

type options struct {
	// suites are the paths of compiled test binaries.
	suites      []string
	results     results
	binary      environment.Binary
	focus, skip *regexp.Regexp
	clusters    int
	again       bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	o, err := parseFlags()
	if err == nil {
		err = run(ctx, o)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "upstream:", err)
		os.Exit(1)
	}
}

func parseFlags() (o options, err error) {
	dir := flag.String("results", "", "the folder for each spec's result and log")
	stock := flag.Bool("stock", false, "test the official controller")
	focus := flag.String("focus", "", "run only the specs whose names match this regular expression")
	skip := flag.String("skip", "", "leave out the specs whose names match this one")
	flag.IntVar(&o.clusters, "clusters", 4, "how many clusters run at once")
	flag.BoolVar(&o.again, "again", false, "also run the specs that have passed")
	flag.Parse()
	if *dir == "" || flag.NArg() == 0 || o.clusters < 1 {
		return o, errors.New("usage: upstream -results DIR [flags] SUITE.test...; -clusters must be at least 1")
	}
	o.suites, o.binary = flag.Args(), lo.Ternary(*stock, environment.Stock, environment.Plumbline)
	o.results = results(filepath.Join(*dir, lo.Ternary(*stock, "stock", "plumbline")))
	if o.focus, err = regexp.Compile(*focus); err != nil {
		return o, fmt.Errorf("-focus: %w", err)
	}
	if o.skip, err = regexp.Compile(lo.CoalesceOrEmpty(*skip, "^$")); err != nil {
		return o, fmt.Errorf("-skip: %w", err)
	}
	return o, os.MkdirAll(string(o.results), 0o750)
}

func run(ctx context.Context, o options) error {
	all, err := listSpecs(ctx, o.suites)
	if err != nil {
		return err
	}
	chosen := lo.Filter(all, func(s spec, _ int) bool { return o.focus.MatchString(s.name) && !o.skip.MatchString(s.name) })
	if len(chosen) == 0 {
		return fmt.Errorf("none of the %d specs matches the focus %q without matching the skip", len(all), o.focus)
	}
	due := lo.Filter(chosen, func(s spec, _ int) bool { return o.again || !o.results.of(s).settled() })
	fmt.Printf("Running %d of %d specs against %s. Results and logs go to %s.\n", len(due), len(all), o.binary, o.results)

	queue := lo.SliceToChannel(len(due), longestFirst(due))
	// A cluster that does not start leaves its share to the others.
	var workers errgroup.Group
	for range min(o.clusters, len(due)) {
		workers.Go(func() error { return work(ctx, o, queue) })
	}
	return errors.Join(workers.Wait(), o.results.summarize(os.Stdout, chosen))
}

// work runs specs on one cluster, which it replaces after a failure: upstream's specs need it clean.
func work(ctx context.Context, o options, queue <-chan spec) (err error) {
	var c *cluster
	defer func() { c.stop() }()
	for s := range queue {
		if c == nil {
			if c, err = startCluster(ctx, o.binary); err != nil {
				return err
			}
		}
		r, err := c.run(ctx, s, o.results.path(s, ".log"))
		if err != nil {
			return err
		}
		if err := o.results.save(s, r); err != nil {
			return err
		}
		fmt.Printf("%-8s %4.0fs  %s\n", r.State, r.Seconds, s.name)
		if !r.settled() {
			_ = os.WriteFile(o.results.path(s, ".controller.log"), c.controllerLog(), 0o600) // Only an aid.
			c.stop()
			c = nil
		}
	}
	return nil
}
