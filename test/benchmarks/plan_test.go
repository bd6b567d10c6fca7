package benchmarks_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment"
)

// planned has the fields of plan's JSON that show it to have finished.
type planned struct {
	Bill  struct{ Before, After float64 }
	Nodes []struct {
		Action    string
		Estimated bool
	}
	NewNodes, StrandedPods, Stalls []json.RawMessage
}

// BenchmarkPlan times the plugin against a real API server that holds 1,000 nodes and 30,000 pods. The targets are 10 s
// for a roll of one pool in 50, 60 s for a roll of all, and 1.5 GiB. With KEEP set to a folder, it leaves the fleet's
// snapshot and both inputs there.
func BenchmarkPlan(b *testing.B) {
	ctx, env := b.Context(), newEnvironment(b)
	dir := lo.CoalesceOrEmpty(os.Getenv("KEEP"), b.TempDir())
	write := func(name, content string) string {
		lo.Must0(os.MkdirAll(dir, 0o750))
		lo.Must0(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return filepath.Join(dir, name)
	}
	fleet := createRollingFleet(ctx, env)
	prices := "--prices=" + write("metrics.txt", string(fleet.metrics))

	class, pool := environment.NodeClass("main"), rollingPool(0)
	class.Spec = *fleet.class.Spec.DeepCopy()
	class.Spec.Tags, pool.Spec.Template.Labels["cost-center"] = map[string]string{"owner": "platform"}, "42"
	onePool, wholeFleet := write("one-pool.yaml", environment.Manifest(pool)), write("whole-fleet.yaml", environment.Manifest(class))
	if os.Getenv("KEEP") != "" {
		lo.Must0(pluginCommand(ctx, env, "snapshot", filepath.Join(dir, "snapshot.json.gz"), prices).Run())
	}
	awaitQuiet(ctx)

	b.Run("onePool", func(b *testing.B) { timePlan(b, env, planNodes/planPools, 10, "-f", onePool, prices) })
	b.Run("wholeFleet", func(b *testing.B) { timePlan(b, env, planNodes, 60, "-f", wholeFleet, prices) })
}

func pluginCommand(ctx context.Context, env *environment.Environment, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, filepath.Join(env.Paths.Root, "bin", "kubectl-plumbline"), args...)
	cmd.Env, cmd.Stderr = []string{"HOME=" + env.Dir, "KUBECONFIG=" + env.ControlPlane.Kubeconfig}, os.Stderr
	return cmd
}

func timePlan(b *testing.B, env *environment.Environment, rolled int, targetSeconds float64, args ...string) {
	g := NewWithT(b)
	runs := lo.Times(3, func(int) figures {
		cmd := pluginCommand(b.Context(), env, append([]string{"plan", "-o", "json"}, args...)...)
		started := time.Now()
		output, _ := cmd.Output() // It exits 1.
		run := figures{"s": time.Since(started).Seconds(), "cpu-s": (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(),
			"MiB": float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / lo.Ternary[float64](runtime.GOOS == "darwin", 1<<20, 1<<10)}
		b.Log(run)

		var plan planned
		g.Expect(json.Unmarshal(output, &plan)).To(Succeed())
		// These are counts, as a matcher would print every item.
		counts := map[string]int{"stranded": len(plan.StrandedPods), "stalls": len(plan.Stalls), "Unknown": 0, "Replace": 0}
		for _, node := range plan.Nodes {
			if node.Action == "Unknown" || node.Action == "Replace" && !node.Estimated {
				counts[node.Action]++
			}
		}
		g.Expect(counts).To(Equal(map[string]int{"stranded": 0, "stalls": 0, "Unknown": 0, "Replace": rolled}))
		come := len(plan.NewNodes)
		g.Expect(come).NotTo(BeZero())
		g.Expect(plan.Bill.Before).To(BeNumerically(">", 0))
		g.Expect(plan.Bill.After/plan.Bill.Before).To(BeNumerically("~", 1, 0.25), "a like-for-like roll of a well-packed fleet")
		return run
	})
	b.ReportMetric(0, "ns/op")
	for unit := range runs[0] {
		b.ReportMetric(median(runs, unit), unit)
	}
	g.Expect(median(runs, "s")).To(BeNumerically("<", targetSeconds))
	g.Expect(median(runs, "MiB")).To(BeNumerically("<", 1536))
}
