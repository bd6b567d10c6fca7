package benchmarks_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/test/environment"
)

func requesting(milliCPU, mebibytes int64) environment.PodOption {
	return func(pod *corev1.PodTemplateSpec) {
		pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{
			corev1.ResourceCPU: *resource.NewMilliQuantity(milliCPU, resource.DecimalSI), corev1.ResourceMemory: *resource.NewQuantity(mebibytes<<20, resource.BinarySI),
		}
	}
}

// deployments have pods of one of the sizes, at 1 to 8 GiB a CPU.
func deployments(seed uint64, count int, replicas func(*rand.Rand) int32, milliCPUs ...int64) []*appsv1.Deployment {
	random := rand.New(rand.NewPCG(seed, 7))
	return lo.Times(count, func(i int) *appsv1.Deployment {
		milliCPU, gibPerCPU := milliCPUs[random.IntN(len(milliCPUs))], int64(1)<<random.IntN(4)
		return environment.Pods(fmt.Sprint("app-", i), replicas(random), requesting(milliCPU, milliCPU*gibPerCPU*1024/1000))
	})
}

// smallPods are about 400.
func smallPods(seed uint64) []*appsv1.Deployment {
	return deployments(seed, 60, func(random *rand.Rand) int32 { return 1 + random.Int32N(12) }, 100, 250, 500, 1000, 2000, 4000)
}

func largePods(seed uint64) []*appsv1.Deployment {
	return deployments(seed, 20, func(*rand.Rand) int32 { return 5 }, 8000, 12000, 16000, 24000, 32000)
}

func alikePods(uint64) []*appsv1.Deployment {
	return []*appsv1.Deployment{environment.Pods("web", 300, requesting(1000, 2048))}
}

// spreadPods are smallPods, of which half spread over zones, and a sixth also want a node each.
func spreadPods(seed uint64) []*appsv1.Deployment {
	all := smallPods(seed)
	for i, deployment := range all {
		if i%2 == 0 {
			environment.SpreadOver(3, environment.ZoneLabel)(&deployment.Spec.Template)
		}
		if i%6 == 0 {
			environment.OnePerNode()(&deployment.Spec.Template)
		}
	}
	return all
}

// A billedFleet follows a workload's pods, with a watch, as lists would cost more than the run.
type billedFleet struct {
	env        *environment.Environment
	controller *environment.Controller
	// wanted is the sum of the replicas, and made how many pods there would have been with no eviction.
	wanted, made int
	// waited is how long the pods took until all of them ran.
	waited time.Duration

	unwatch func()
	mu      sync.Mutex
	// running has every pod that there has been.
	running map[types.UID]bool
}

func watchFleet(ctx context.Context, env *environment.Environment) *billedFleet {
	f := &billedFleet{env: env, running: map[types.UID]bool{}}
	note := func(object any, exists bool) {
		if pod, isPod := object.(*corev1.Pod); isPod && !podutils.IsOwnedByDaemonSet(pod) {
			f.mu.Lock()
			defer f.mu.Unlock()
			f.running[pod.UID] = exists && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(kubernetes.NewForConfigOrDie(env.Config).CoreV1().RESTClient(), "pods", environment.Namespace, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc: func(pod any) { note(pod, true) }, UpdateFunc: func(_, pod any) { note(pod, true) }, DeleteFunc: func(pod any) { note(pod, false) },
		},
	})
	ctx, f.unwatch = context.WithCancel(ctx)
	go informer.RunWithContext(ctx)
	return f
}

func (f *billedFleet) stop() {
	f.controller.Kill()
	f.unwatch()
}

func (f *billedFleet) podsMade() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return len(f.running)
}

func (f *billedFleet) allRun() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return lo.Count(lo.Values(f.running), true) == f.wanted
}

// settle waits until the fleet has stayed the same for longer than a nomination, a validation and a few passes. Then it
// edits the pool, since Karpenter can take a cluster for consolidated while a move is left, and waits again.
func (f *billedFleet) settle(ctx context.Context) {
	for edits, before := 0, ""; ; edits++ {
		now := f.awaitStill(ctx, lo.Ternary(edits == 0, 3.0, 2.0))
		if now == before {
			return
		}
		before = now
		setDisruption(ctx, f.env, fmt.Sprintf(`{"budgets": [{"nodes": "100%%"}, {"nodes": "%d"}]}`, 1000+edits))
	}
}

// awaitStill returns the names of the claims, once that many passes of consolidation in a row have left them as they are.
func (f *billedFleet) awaitStill(ctx context.Context, count float64) (names string) {
	var passesThen float64
	var since time.Time
	until(ctx, 5*time.Second, func() bool {
		claims := listClaims(ctx, f.env)
		busy := !f.allRun() || lo.SomeBy(claims, func(claim karpv1.NodeClaim) bool {
			return claim.DeletionTimestamp != nil || claim.StatusConditions().IsTrue(karpv1.ConditionTypeDisruptionReason)
		})
		if now := fmt.Sprint(lo.Map(claims, func(claim karpv1.NodeClaim, _ int) string { return claim.Name })); busy || now != names {
			names, since, passesThen = now, time.Now(), -1
			return false
		}
		// A scrape is dear, so there is one when the fleet has stopped changing, and the next when the passes are due.
		if passesThen < 0 {
			passesThen = passes(ctx, f.controller)["single"].Value
		}
		return time.Since(since).Seconds() > 10*count && passes(ctx, f.controller)["single"].Value >= passesThen+count
	})
	return names
}

// expectRest fails if there is a command within the time that REST gives, such as 30m.
func (f *billedFleet) expectRest(ctx context.Context, g Gomega) {
	commands := func() float64 {
		return lo.Must(f.controller.Metric(ctx, "karpenter_voluntary_disruption_decisions_total"))
	}
	before := commands()
	time.Sleep(lo.Must(time.ParseDuration(lo.CoalesceOrEmpty(os.Getenv("REST"), "0s"))))
	g.Expect(commands()).To(Equal(before), "commands at rest")
}
