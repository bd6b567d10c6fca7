package benchmarks_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
)

const (
	stuckPods, stuckShapes, stuckPools = 5000, 20, 50
	// stuckWindow is how long each controller runs after Karpenter's first verdict.
	stuckWindow = 90 * time.Second
)

// BenchmarkExplain runs the controller on the same stuck pods with the Explain gate off and then on. The targets are
// all shapes within 30 s of Karpenter's verdict, at most 1.1 times the CPU and memory, and `why` within 2 s.
func BenchmarkExplain(b *testing.B) {
	ctx, env := b.Context(), newEnvironment(b)
	createStuckPods(ctx, env)

	off, on := runOnStuckPods(ctx, env, false), runOnStuckPods(ctx, env, true)
	b.Logf("gate off: %+v\ngate on:  %+v", off, on)
	if on.explainedAfter == 0 {
		b.Fatalf("not all shapes were explained within %s", stuckWindow)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(on.explainedAfter.Seconds(), "s-to-explain-all-shapes")
	b.ReportMetric(on.cores/off.cores, "cpu-ratio")
	b.ReportMetric(float64(on.peakResident)/float64(off.peakResident), "memory-ratio")
	b.ReportMetric(timeWhy(ctx, b, env).Seconds(), "s-for-why")
}

// createStuckPods gives each pool a label and a taint, and aims each shape at one pool, with one of five faults.
func createStuckPods(ctx context.Context, env *environment.Environment) {
	faults := []environment.PodOption{
		environment.CPU("64"), environment.Selecting(environment.ZoneLabel, "us-east-1d"),
		environment.Selecting(corev1.LabelInstanceTypeStable, "t3.large"), environment.Selecting("disk", "ssd"), environment.SpreadBy(environment.ZoneLabel),
	}
	createReadyPools(ctx, env, lo.Times(stuckPools, func(i int) *karpv1.NodePool {
		pool := environment.NodePool(fmt.Sprint("team-", i), "main")
		pool.Spec.Template.Labels = map[string]string{"team": pool.Name}
		pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: pool.Name, Effect: corev1.TaintEffectNoSchedule}}
		if i%len(faults) == len(faults)-1 {
			pool.Spec.Limits = karpv1.Limits{corev1.ResourceCPU: resource.MustParse("0")}
		}
		return pool
	})...)
	createPendingPods(ctx, env, stuckPods, func(i int) corev1.PodTemplateSpec {
		team := fmt.Sprint("team-", i%stuckShapes)
		return environment.Pods(team, 1, environment.Selecting("team", team), environment.Tolerating(team), faults[i%len(faults)]).Spec.Template
	})
}

type stuckRun struct {
	explainedAfter time.Duration
	// cores is CPU time over running time, and peakResident is in the system's unit for it.
	cores        float64
	peakResident int64
}

func runOnStuckPods(ctx context.Context, env *environment.Environment, explain bool) (run stuckRun) {
	started := time.Now()
	controller := lo.Must(env.StartController(ctx, environment.Plumbline, environment.Variables{"PLUMBLINE_FEATURE_GATES": fmt.Sprint("Explain=", explain)}))
	// Karpenter sets this just before it publishes its verdicts. Its events can lag by many seconds.
	until(ctx, time.Second, func() bool {
		return lo.Must(controller.Metric(ctx, "karpenter_scheduler_unschedulable_pods_count", "controller", "provisioner")) > 0
	})
	verdict := time.Now()
	for time.Since(verdict) < stuckWindow {
		if explain && run.explainedAfter == 0 && shapesExplained(ctx, env) == stuckShapes {
			run.explainedAfter = time.Since(verdict)
		}
		time.Sleep(time.Second)
	}
	controller.Kill()
	final := controller.Final()
	run.cores = (final.UserTime() + final.SystemTime()).Seconds() / time.Since(started).Seconds()
	run.peakResident = final.SysUsage().(*syscall.Rusage).Maxrss
	return run
}

// shapesExplained counts the shapes that have an event which names their own pool, or the missing subnet.
func shapesExplained(ctx context.Context, env *environment.Environment) int {
	var events corev1.EventList
	lo.Must0(env.Client.List(ctx, &events, client.MatchingFields{"reason": "SchedulingExplained"}))
	return len(lo.Uniq(lo.FilterMap(events.Items, func(event corev1.Event, _ int) (string, bool) {
		team, _, _ := strings.Cut(event.InvolvedObject.Name, ".")
		return team, strings.Contains(event.Message, "NodePool "+team) || strings.Contains(event.Message, "has subnets only in")
	})))
}

func timeWhy(ctx context.Context, b *testing.B, env *environment.Environment) time.Duration {
	cmd := exec.CommandContext(ctx, filepath.Join(env.Paths.Root, "bin", "kubectl-plumbline"), "why", "team-0.0", "-n", environment.Namespace)
	cmd.Env = []string{"HOME=" + env.Dir, "KUBECONFIG=" + env.ControlPlane.Kubeconfig}
	started := time.Now()
	if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), "stuck (Resources)") {
		b.Fatalf("why did not explain the pod:\n%s", output)
	}
	b.Logf("why used %s of CPU", cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())
	return time.Since(started)
}
