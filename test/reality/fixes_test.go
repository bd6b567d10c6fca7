package reality_test

// This file takes a seed through its rounds of fixes.

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline/plumbline/internal/diagnose"
	. "github.com/plumbline/plumbline/test/environment"
)

var (
	fixSeeds   = flag.String("fix-seeds", "", "The seeds whose fixes are applied, such as 1-4")
	faultsFlag = flag.String("faults", "", "Plant only the faults whose names have one of these words, with commas between")
)

// An offer is the first fix of an answer, and what came of it.
type offer struct {
	diagnose.Fix
	plot *plot
	// claims are the nodes that it is offered for. There are none if it is for pods.
	claims []string
	// broken has each promise that was not kept.
	broken []string
}

// applies is false for advice, and for a fix that promises nothing.
func (o *offer) applies() bool { return o.Rehearsed != nil && len(o.Commands) > 0 }

// local tells whether it touches only its own plot, so that others can be applied beside it.
func (o *offer) local() bool {
	return len(o.Settings) == 0 && lo.EveryBy(o.Patches, func(p diagnose.Patch) bool { return p.Kind != diagnose.KindClass }) &&
		len(lo.Without(plotName.FindAllString(strings.Join(o.Commands, " "), -1), o.plot.name)) == 0
}

func (o *offer) String() string {
	verdict := "held"
	if !o.applies() {
		verdict = "not applied: " + cmp.Or(o.Unrehearsed, "it has no command")
	} else if len(o.broken) > 0 {
		verdict = "BROKEN: " + strings.Join(o.broken, "; ")
	}
	return fmt.Sprintf("%s, %s: %s [%s]", o.plot.name, o.plot.fault, o.Text, verdict)
}

// TestFixes is `make test-reality-fixes`.
func TestFixes(t *testing.T) {
	if *fixSeeds == "" {
		t.Skip("it takes ten minutes: run make test-reality-fixes")
	}
	seeds, err := parseSeeds(*fixSeeds)
	if err != nil {
		t.Fatal(err)
	}
	var all []*offer
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(max(*sandboxes, 1))
	began, dir := time.Now(), lo.Must(filepath.Abs(cmp.Or(*keep, t.TempDir())))
	for _, seed := range seeds {
		group.Go(func() error {
			offers, err := applyFixes(t.Context(), seed, filepath.Join(dir, fmt.Sprint("fixes-", seed)))
			mu.Lock()
			defer mu.Unlock()
			if all = append(all, offers...); err != nil {
				t.Errorf("seed %d: %v", seed, err)
			}
			return nil
		})
	}
	_ = group.Wait() // Each seed reports its own error.
	applied := lo.Filter(all, func(o *offer, _ int) bool { return o.applies() })
	held := lo.CountBy(applied, func(o *offer) bool { return len(o.broken) == 0 })
	planted := len(seeds) * len(faults())
	fmt.Printf("\n%d seeds took %s, and %s of CPU\n", len(seeds), time.Since(began).Round(time.Second), cpuTime().Round(time.Second))
	fmt.Printf("%d of %d faults had a fix to apply. %d of %d fixes did what they said, and stranded no pod\n", len(applied), planted, held, len(applied))
	if 100*held < 95*len(applied) {
		t.Error("the target is 95 of 100 fixes")
	}
	// To offer nothing must not pass.
	if 100*len(applied) < 80*planted {
		t.Error("the target is a fix for 80 of 100 faults")
	}
}

// applyFixes takes each plot's first answer, about pods or else about nodes. It prints each as it is scored.
func applyFixes(ctx context.Context, seed uint64, dir string) (done []*offer, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	env, err := New(ctx, seed)
	if err != nil {
		return nil, err
	}
	defer env.Stop()
	s := &sandbox{Environment: env}
	plots, before, err := s.plant(ctx, seed)
	if err != nil {
		return nil, fmt.Errorf("building the cluster: %w", err)
	}
	var following sync.WaitGroup
	following.Go(func() { s.deployment.Run(ctx) })
	defer func() { cancel(); following.Wait() }()

	for round := 1; ; round++ {
		offers, err := s.offers(ctx, plots, filepath.Join(dir, fmt.Sprint(round)))
		if err != nil {
			return done, err
		}
		wave := nextWave(offers, done)
		if len(wave) == 0 {
			break
		}
		if before, err = s.applyWave(ctx, wave, before); err != nil {
			return done, err
		}
		for _, o := range wave {
			fmt.Printf("seed %d, %s\n", seed, o)
		}
		done = append(done, wave...)
	}
	for _, name := range sortedKeys(plots) {
		if !slices.ContainsFunc(done, func(o *offer) bool { return o.plot.name == name }) {
			fmt.Printf("seed %d, %s, %s: [no fix]\n", seed, name, plots[name].fault)
		}
	}
	return done, nil
}

func sortedKeys[T any](byName map[string]T) []string { return slices.Sorted(maps.Keys(byName)) }

// nextWave has one fix for each plot that has a local one, or else a single fix.
func nextWave(offers, done []*offer) []*offer {
	offers = lo.UniqBy(slices.Concat(done, offers), func(o *offer) *plot { return o.plot })[len(done):]
	local := lo.Filter(offers, func(o *offer, _ int) bool { return o.local() || !o.applies() })
	return lo.CoalesceSliceOrEmpty(local, lo.Slice(offers, 0, 1))
}

func (s *sandbox) plant(ctx context.Context, seed uint64) (map[string]*plot, fleet, error) {
	w, plots := newPlots(seed)
	if err := s.build(ctx, w); err != nil {
		return nil, fleet{}, err
	}
	// With no move to make yet, it is enough that the nodes which are to be held have their pods.
	if err := until(ctx, func(ctx context.Context) (bool, error) {
		now, err := s.observe(ctx)
		return !now.busy && lo.EveryBy(lo.Values(plots), func(p *plot) bool {
			return p.later == nil || now.within(p).waiting() == 0 && len(now.within(p).Nodes) > 0
		}), err
	}); err != nil {
		return nil, fleet{}, fmt.Errorf("waiting for the nodes: %w", err)
	}
	for _, p := range plots {
		if p.later != nil {
			p.later()
		}
	}
	if err := s.apply(ctx, change{Manifests: Manifest(asObjects(w.pools)...) + Manifest(asObjects(w.deployments)...)}); err != nil {
		return nil, fleet{}, err
	}
	settled, err := s.settle(ctx)
	return plots, settled, err
}
