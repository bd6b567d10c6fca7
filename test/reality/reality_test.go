package reality_test

import (
	"context"
	"flag"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"

	"github.com/plumbline/plumbline/test/environment"
)

var (
	seedsFlag = flag.String("seeds", "", "The seeds to score, such as 1-30 or 4,7")
	sandboxes = flag.Int("sandboxes", 6, "How many seeds run at once")
	keep      = flag.String("keep", "", "A folder in which to keep each seed's record")
	replay    = flag.String("replay", "", "A folder of records to score, in place of running sandboxes")
)

// quickSeeds roll a class. Their pools consolidate only empty nodes, so they settle soon: any other move takes 15 s.
var quickSeeds = []uint64{19126, 30733}

// TestQuickSeeds asserts only what no race between kube-scheduler and Karpenter can change.
func TestQuickSeeds(t *testing.T) {
	for _, s := range scoreAll(t, quickSeeds) {
		if s.said.err != nil || s.drifts == 0 || !s.drift.exact() || !s.billBeforeIsExact() || math.Abs(s.billError) > 0.5 {
			t.Error(s)
		}
	}
}

// TestTargets is `make test-reality-plan`.
func TestTargets(t *testing.T) {
	if *seedsFlag == "" {
		t.Skip("it takes half an hour: run make test-reality-plan")
	}
	seeds, err := parseSeeds(*seedsFlag)
	if err != nil {
		t.Fatal(err)
	}
	began := time.Now()
	all := scoreAll(t, seeds)
	fmt.Printf("\n%d seeds took %s, and %s of CPU each\n", len(all), time.Since(began).Round(time.Second), (cpuTime() / time.Duration(len(seeds))).Round(time.Second))
	scores, restless := lo.FilterReject(all, func(s score, _ int) bool { return !s.restless() })
	if len(restless) > 0 {
		fmt.Printf("Left out, as the official controller never settled: seeds %v\n", seedsOf(restless))
	}
	if len(scores) == 0 {
		t.Fatal("no seed was scored")
	}
	target := func(name string, share float64, holds func(score) bool) {
		met, missed := lo.FilterReject(scores, func(s score, _ int) bool { return holds(s) })
		fmt.Printf("%-32s %2d of %d; not in %v\n", name, len(met), len(scores), seedsOf(missed))
		if float64(len(met)) < share*float64(len(scores)) {
			t.Errorf("%s: the target is %.0f%% of the seeds", name, 100*share)
		}
	}
	target("plan answers", 1, func(s score) bool { return s.said.err == nil })
	target("Drift is exact", 1, func(s score) bool { return s.drift.exact() })
	target("The same workloads are stranded", 1, func(s score) bool { return s.strand.exact() })
	target("No stall is missed", 1, func(s score) bool { return len(s.stall.missed) == 0 })
	target("No stall is invented", 0, func(s score) bool { return len(s.stall.invented) == 0 })
	target("The bill before is exact", 1, score.billBeforeIsExact)
	target("The bill after is within 10%", 0.9, func(s score) bool { return math.Abs(s.billError) <= 0.1 })
	off := medianError(scores)
	fmt.Printf("The bill's median error is %.1f%%\n", 100*off)
	// Many changes leave the bill as it was, and flatter the median.
	if moved := lo.Filter(scores, func(s score, _ int) bool { return math.Abs(s.After.bill()/s.Before.bill()-1) > 0.05 }); len(moved) > 0 {
		fmt.Printf("It is %.1f%% in the %d seeds whose bill really moved by over 5%%\n", 100*medianError(moved), len(moved))
	}
	if off > 0.05 {
		t.Error("The bill's median error: the target is 5%")
	}
}

// scoreAll prints each seed's line as it ends.
func scoreAll(t *testing.T, seeds []uint64) (scores []score) {
	dir := lo.CoalesceOrEmpty(*replay, *keep, t.TempDir())
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(max(*sandboxes, 1))
	for _, seed := range seeds {
		group.Go(func() error {
			s, err := scoreSeed(t.Context(), seed, lo.Must(filepath.Abs(filepath.Join(dir, fmt.Sprint(seed)))))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				fmt.Printf("seed %2d: %v\n", seed, err)
				t.Errorf("seed %d did not run", seed)
				return nil
			}
			fmt.Println(s)
			scores = append(scores, s)
			return nil
		})
	}
	_ = group.Wait() // Each seed reports its own error.
	return scores
}

func scoreSeed(ctx context.Context, seed uint64, dir string) (score, error) {
	if *replay == "" {
		r, said, err := play(ctx, seed, dir)
		if err != nil {
			return score{}, err
		}
		return r.score(said), nil
	}
	paths, err := findPaths()
	if err != nil {
		return score{}, err
	}
	r, err := openRecord(ctx, dir)
	if err != nil {
		return score{}, err
	}
	return r.score(r.plan(ctx, paths, "--from", snapshotFile)), nil
}

var findPaths = sync.OnceValues(func() (environment.Paths, error) { return environment.FindPaths(context.Background()) })

func parseSeeds(list string) (seeds []uint64, err error) {
	for part := range strings.SplitSeq(list, ",") {
		from, to, _ := strings.Cut(part, "-")
		first, firstErr := strconv.ParseUint(from, 10, 16)
		last, lastErr := strconv.ParseUint(lo.CoalesceOrEmpty(to, from), 10, 16)
		if firstErr != nil || lastErr != nil || last < first {
			return nil, fmt.Errorf("SEEDS has %q: write numbers or ranges up to 65535, such as 1-30 or 4,7", part)
		}
		seeds = append(seeds, lo.RangeFrom(first, int(last-first+1))...)
	}
	return lo.Uniq(seeds), nil
}

func seedsOf(scores []score) []uint64 {
	return slices.Sorted(slices.Values(lo.Map(scores, func(s score, _ int) uint64 { return s.Seed })))
}

func medianError(scores []score) float64 {
	values := lo.Map(scores, func(s score, _ int) float64 { return math.Abs(s.billError) })
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// cpuTime is that of this process, and of its children that have ended.
func cpuTime() (total time.Duration) {
	for _, who := range []int{syscall.RUSAGE_SELF, syscall.RUSAGE_CHILDREN} {
		var usage syscall.Rusage
		lo.Must0(syscall.Getrusage(who, &usage))
		total += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return total
}
