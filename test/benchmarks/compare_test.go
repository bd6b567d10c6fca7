package benchmarks_test

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/prometheus/procfs"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/test/environment"
)

const seed = 1

// figures are one run's measurements, by unit.
type figures map[string]float64

// compare runs stock and Plumbline in turn, prints the medians, and returns their ratios.
func compare(b *testing.B, run func(environment.Binary) figures) figures {
	b.Helper()
	pairs := 3
	if value := os.Getenv("PAIRS"); value != "" {
		pairs = lo.Must(strconv.Atoi(value))
	}
	if pairs == 0 {
		fmt.Printf("    Plumbline alone: %s\n", run(environment.Plumbline))
		return nil
	}
	var stock, ours []figures
	for pair := range pairs {
		stock = append(stock, run(environment.Stock))
		ours = append(ours, run(environment.Plumbline))
		fmt.Printf("    pair %d: stock %s; Plumbline %s\n", pair+1, stock[pair], ours[pair])
	}
	ratios := figures{}
	b.ReportMetric(0, "ns/op")
	for _, unit := range slices.Sorted(maps.Keys(stock[0])) {
		theirs, mine := median(stock, unit), median(ours, unit)
		ratios[unit] = mine / theirs
		fmt.Printf("    median %-10s stock %8.1f   Plumbline %8.1f   ratio %.2f\n", unit, theirs, mine, ratios[unit])
		if theirs > 0 {
			b.ReportMetric(ratios[unit], unit+"-ratio")
		}
	}
	return ratios
}

func (f figures) String() string {
	return strings.Join(lo.Map(slices.Sorted(maps.Keys(f)), func(unit string, _ int) string { return fmt.Sprintf("%.1f %s", f[unit], unit) }), ", ")
}

func median(runs []figures, unit string) float64 {
	values := lo.Map(runs, func(run figures, _ int) float64 { return run[unit] })
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
}

// usage is a running controller's CPU time so far, and its peak resident memory.
func usage(controller *environment.Controller) figures {
	process := lo.Must(procfs.NewProc(controller.PID()))
	return figures{"cpu-s": lo.Must(process.Stat()).CPUTime(), "MiB": float64(lo.Must(process.NewStatus()).VmHWM) / (1 << 20)}
}

// newEnvironment has the chart's controller pod on a node, as a real cluster does. Its anti-affinity is part of the work
// of each scheduling round.
func newEnvironment(b *testing.B) *environment.Environment {
	b.Helper()
	env := lo.Must(environment.New(b.Context(), seed))
	b.Cleanup(env.Stop)
	lo.Must0(env.AddManagedNode(b.Context()))
	lo.Must0(env.RollOut(b.Context(), environment.Plumbline))
	return env
}

func until(ctx context.Context, interval time.Duration, done func() bool) {
	lo.Must0(wait.PollUntilContextTimeout(ctx, interval, 20*time.Minute, true, func(context.Context) (bool, error) { return done(), nil }))
}

// awaitQuiet waits, for up to two minutes, until the control plane has digested a benchmark's set-up.
func awaitQuiet(ctx context.Context) {
	machine := lo.Must(procfs.NewDefaultFS())
	busy := func() float64 { cpu := lo.Must(machine.Stat()).CPUTotal; return cpu.User + cpu.System }
	before := busy()
	_ = wait.PollUntilContextTimeout(ctx, 5*time.Second, 2*time.Minute, false, func(context.Context) (bool, error) {
		used := busy() - before
		before += used
		return used < 2, nil
	})
}

// createReadyPools creates the class "main" and the pools, and has stock make them Ready.
func createReadyPools(ctx context.Context, env *environment.Environment, pools ...*karpv1.NodePool) {
	class := environment.NodeClass("main")
	class.Spec.Role, class.Spec.InstanceProfile = "", new("nodes") // A managed profile would not outlive the account.
	lo.Must0(env.Client.Create(ctx, class))
	for _, pool := range pools {
		lo.Must0(env.Client.Create(ctx, pool))
	}
	controller := lo.Must(env.StartController(ctx, environment.Stock))
	defer controller.Kill()
	until(ctx, time.Second, func() bool {
		var stored karpv1.NodePoolList
		lo.Must0(env.Client.List(ctx, &stored))
		return lo.EveryBy(stored.Items, func(pool karpv1.NodePool) bool { return pool.StatusConditions().Root().IsTrue() })
	})
}

// createPendingPods returns once kube-scheduler has found no node for any of them.
func createPendingPods(ctx context.Context, env *environment.Environment, count int, template func(int) corev1.PodTemplateSpec) {
	workqueue.ParallelizeUntil(ctx, 8, count, func(i int) {
		from := template(i)
		pod := &corev1.Pod{ObjectMeta: from.ObjectMeta, Spec: from.Spec}
		pod.Namespace, pod.Name = environment.Namespace, fmt.Sprintf("%s.%d", pod.Labels["app"], i)
		lo.Must0(env.Client.Create(ctx, pod))
	})
	until(ctx, 2*time.Second, func() bool {
		return lo.EveryBy(lo.ToSlicePtr(listPods(ctx, env)), podutils.IsProvisionable)
	})
}

// skipTagging marks every claim's instance as tagged. Karpenter would take a second for each, before it came to rest.
func skipTagging(ctx context.Context, env *environment.Environment) {
	claims := listClaims(ctx, env)
	tagged := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"true",%q:"true"}}}`, awsv1.AnnotationInstanceTagged, awsv1.AnnotationClusterNameTaggedCompatability)
	workqueue.ParallelizeUntil(ctx, 4, len(claims), func(i int) {
		lo.Must0(env.Client.Patch(ctx, &claims[i], client.RawPatch(types.MergePatchType, tagged)))
	})
}

// awaitNodes waits until that many nodes have a label.
func awaitNodes(ctx context.Context, env *environment.Environment, count int, label, value string) {
	until(ctx, time.Second, func() bool {
		nodes := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NodeList"}}
		lo.Must0(env.Client.List(ctx, nodes, client.MatchingLabels{label: value}))
		return len(nodes.Items) >= count
	})
}

// rewind gives the next run a new account with EC2's latencies, in which no node boots.
func rewind(ctx context.Context, env *environment.Environment) {
	lo.Must0(env.Rewind(ctx, seed))
	env.Agent.HoldBoots()
	env.AWS.SetLatency("CreateFleet", 1500*time.Millisecond)
	env.AWS.SetLatency("CreateLaunchTemplate", 300*time.Millisecond)
	env.AWS.SetLatency("DescribeLaunchTemplates", 100*time.Millisecond)
}

// start runs a controller, once its pod is in place. A run that times the start calls RollOut first. With PROFILES set to
// a folder, it saves a CPU profile of the next seconds there.
func start(ctx context.Context, b *testing.B, env *environment.Environment, binary environment.Binary) *environment.Controller {
	b.Helper()
	lo.Must0(env.RollOut(ctx, binary))
	dir := os.Getenv("PROFILES")
	controller := lo.Must(env.StartController(ctx, binary, environment.Variables{"ENABLE_PROFILING": strconv.FormatBool(dir != "")}))
	if dir != "" {
		go func() {
			time.Sleep(time.Duration(lo.Must(strconv.Atoi(lo.CoalesceOrEmpty(os.Getenv("PROFILE_AFTER"), "0")))) * time.Second)
			if profile, err := environment.Fetch(ctx, controller.MetricsURL+"/debug/pprof/profile?seconds="+lo.CoalesceOrEmpty(os.Getenv("PROFILE_SECONDS"), "5")); err == nil {
				name := filepath.Base(b.Name()) + "-" + filepath.Base(string(binary)) + ".pprof"
				lo.Must0(os.WriteFile(filepath.Join(dir, name), profile, 0o600))
			}
		}()
	}
	return controller
}
