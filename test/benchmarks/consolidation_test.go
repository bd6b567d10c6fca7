package benchmarks_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const teams = 12

// teamPools allow every size of the c, m and r families.
func teamPools(tainted bool) []*karpv1.NodePool {
	return lo.Times(teams, func(i int) *karpv1.NodePool {
		pool := environment.NodePool(fmt.Sprint("team-", i), "main", environment.Requirement(awsv1.LabelInstanceCPU, corev1.NodeSelectorOpExists))
		if tainted {
			pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: pool.Name, Effect: corev1.TaintEffectNoSchedule}}
		}
		return pool
	})
}

func createDaemonSets(ctx context.Context, env *environment.Environment, count int) {
	for i := range count {
		like := environment.Pods(fmt.Sprint("daemon-", i), 0, environment.CPU("50m"))
		like.Spec.Template.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
		lo.Must0(env.Client.Create(ctx, &appsv1.DaemonSet{ObjectMeta: like.ObjectMeta, Spec: appsv1.DaemonSetSpec{Selector: like.Spec.Selector, Template: like.Spec.Template}}))
	}
}

// BenchmarkPass times one pass, single-node plus multi-node, over nodes that cannot be improved: 60, or 1,000 for zones.
func BenchmarkPass(b *testing.B) {
	b.Run("tainted", func(b *testing.B) {
		pass(b, teamPools(true), func(team string) *appsv1.Deployment {
			return environment.Pods(team, 60/teams, environment.Tolerating(team), environment.OnePerNode())
		})
	})
	// Any pod can run in any pool, so none can be hidden.
	b.Run("spread", func(b *testing.B) {
		pass(b, teamPools(false), func(team string) *appsv1.Deployment {
			return environment.Pods(team, 60/teams, environment.SpreadOver(3, environment.ZoneLabel), func(pod *corev1.PodTemplateSpec) {
				pod.Spec.Containers[0].Ports = []corev1.ContainerPort{{ContainerPort: 80, HostPort: 80}}
			})
		})
	})
	b.Run("zones", passHeldByZones)
}

// passHeldByZones has 1,000 nodes of one pod each. Every team has one more node, with room for such a pod, but in a zone
// that has too many of them. Half of the teams' spreads are hard, and half soft.
func passHeldByZones(b *testing.B) {
	const nodes = 1000
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	pools := teamPools(true)
	createReadyPools(ctx, env, pools...)
	createPendingPods(ctx, env, nodes+teams, func(i int) corev1.PodTemplateSpec {
		team := pools[i%teams].Name
		pod := environment.Pods(team, 1, environment.Tolerating(team), environment.CPU("1200m"), environment.Selecting(awsv1.LabelInstanceCPU, "2"),
			environment.SpreadOver(3, environment.ZoneLabel)).Spec.Template
		if spread := &pod.Spec.TopologySpreadConstraints[0]; i%2 == 1 {
			spread.WhenUnsatisfiable, spread.MinDomains = corev1.ScheduleAnyway, nil
		}
		return pod
	})
	settle(ctx, env, nodes+teams, karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
	for i, pool := range pools {
		replacePod(ctx, env, fmt.Sprint(pool.Name, ".", i), 5, "10m", metav1.ObjectMeta{
			Labels: map[string]string{"app": pool.Name}, Annotations: map[string]string{karpv1.DoNotDisruptAnnotationKey: "true"},
		})
	}
	compare(b, func(binary environment.Binary) figures {
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		result := firstPass(ctx, g, binary, controller, nodes)
		if result["timeouts"] = timeouts(ctx, controller); binary == environment.Plumbline {
			g.Expect(result).To(HaveKeyWithValue("timeouts", 0.0))
			g.Expect(controller.Metric(ctx, "plumbline_consolidation_candidates_total", "judged_by", "proof")).To(BeNumerically(">=", nodes))
		}
		return result
	})
}

func pass(b *testing.B, pools []*karpv1.NodePool, workload func(team string) *appsv1.Deployment) {
	b.Helper()
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	createReadyPools(ctx, env, pools...)
	createDaemonSets(ctx, env, 6)
	for _, pool := range pools {
		lo.Must0(env.Client.Create(ctx, workload(pool.Name)))
	}
	settle(ctx, env, 60, karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
	compare(b, func(binary environment.Binary) figures {
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		return firstPass(ctx, g, binary, controller, 60)
	})
}

// firstPass measures a controller that has just started, until it has ended a pass over that many candidates.
func firstPass(ctx context.Context, g Gomega, binary environment.Binary, controller *environment.Controller, candidates int) figures {
	var ended map[string]environment.Sample
	until(ctx, 5*time.Second, func() bool { ended = passes(ctx, controller); return ended["single"].Value > 0 })
	result := usage(controller)
	result["s"] = secondsOf(ended)
	g.Expect(controller.Metric(ctx, "karpenter_voluntary_disruption_eligible_nodes", "reason", "underutilized")).To(BeEquivalentTo(candidates))
	expectAtRest(ctx, g, binary, controller)
	return result
}

// BenchmarkLargeFleet has 20 nodes that can go among 1,000. They run more pods than the others, so Karpenter's order
// has them last. A run ends when a pass runs out of time, or when the 20 are gone and one more pass has found nothing.
func BenchmarkLargeFleet(b *testing.B) {
	const nodes, removable = 1000, 20
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	pools := teamPools(true)
	createReadyPools(ctx, env, pools...)
	createPendingPods(ctx, env, nodes, func(i int) corev1.PodTemplateSpec {
		team := pools[i%teams].Name
		return environment.Pods(team, 1, environment.Tolerating(team), environment.CPU("1200m"), environment.Selecting(awsv1.LabelInstanceCPU, "2")).Spec.Template
	})
	workload := listPods(ctx, env)
	var spare []string
	gone := func() int {
		return len(spare) - lo.CountBy(env.AWS.Instances(), func(i awssim.Instance) bool { return lo.Contains(spare, i.ID) })
	}
	// fill launches the fleet, or what the last run removed of it.
	fill := func() {
		setDisruption(ctx, env, `{"budgets": [{"nodes": "0"}]}`)
		lo.Must0(env.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(environment.Namespace), client.HasLabels{halfLabel}, client.GracePeriodSeconds(0)))
		restoreEvicted(ctx, env, workload, listPods(ctx, env))
		settle(ctx, env, nodes, karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
		spare = lo.Times(removable, func(i int) string { return splitPod(ctx, env, fmt.Sprintf("team-%d.%d", i*49%teams, i*49)) })
		g.Expect(listClaims(ctx, env)).To(HaveLen(nodes))
	}

	compare(b, func(binary environment.Binary) figures {
		if spare == nil || gone() > 0 {
			fill()
		}
		lo.Must0(env.RollOut(ctx, binary))
		began, controller := time.Now(), start(ctx, b, env, binary)
		defer controller.Kill()
		until(ctx, 5*time.Second, func() bool { return timeouts(ctx, controller) > 0 || gone() == removable })
		result := figures{"s": time.Since(began).Seconds(), "removed": float64(gone())}
		if gone() == removable {
			result["pass-s"] = timeWholePass(ctx, env, controller, nodes-removable)
		} else {
			result["pass-s"] = secondsOf(passes(ctx, controller))
		}
		result["timeouts"] = timeouts(ctx, controller)
		if binary == environment.Plumbline {
			g.Expect(result).To(HaveKeyWithValue("timeouts", 0.0))
			g.Expect(listClaims(ctx, env)).To(HaveLen(nodes - removable))
		}
		return lo.Assign(result, usage(controller))
	})
}

// timeWholePass has Plumbline judge every node of a settled fleet again, and returns the seconds that this took.
func timeWholePass(ctx context.Context, env *environment.Environment, controller *environment.Controller, nodes int) float64 {
	judged := func() int { return int(lo.Must(controller.Metric(ctx, "plumbline_consolidation_candidates_total"))) }
	// An edit of the pools starts a pass, between two that take no time.
	time.Sleep(30 * time.Second)
	secondsBefore, judgedBefore := secondsOf(passes(ctx, controller)), judged()
	setDisruption(ctx, env, `{"budgets": [{"nodes": "99%"}]}`)
	until(ctx, 5*time.Second, func() bool { return judged()-judgedBefore >= nodes })
	time.Sleep(time.Second) // A pass is timed just after its last verdict.
	return secondsOf(passes(ctx, controller)) - secondsBefore
}

// halfLabel marks the pods that splitPod makes.
const halfLabel = "half"

// splitPod puts two pods that fit anywhere in the place of one that fits nowhere else, and returns their instance's ID.
func splitPod(ctx context.Context, env *environment.Environment, name string) string {
	id, _, _ := strings.Cut(replacePod(ctx, env, name, 2, "400m", metav1.ObjectMeta{Labels: map[string]string{halfLabel: "true"}}), ".")
	return id
}

// replacePod puts small pods with the given labels and annotations in the place of a team's pod, and returns their node.
func replacePod(ctx context.Context, env *environment.Environment, name string, count int, cpu string, meta metav1.ObjectMeta) string {
	var large corev1.Pod
	lo.Must0(env.Client.Get(ctx, client.ObjectKey{Namespace: environment.Namespace, Name: name}, &large))
	lo.Must0(env.Client.Delete(ctx, &large, client.GracePeriodSeconds(0)))
	for i := range count {
		small := &corev1.Pod{
			ObjectMeta: *meta.DeepCopy(),
			Spec:       environment.Pods("small", 1, environment.Tolerating(large.Labels["app"]), environment.CPU(cpu)).Spec.Template.Spec,
		}
		small.Namespace, small.Name, small.Spec.NodeName = environment.Namespace, fmt.Sprint(name, ".", i), large.Spec.NodeName
		lo.Must0(env.Client.Create(ctx, small))
	}
	return large.Spec.NodeName
}

// BenchmarkHalfEmpty ends one of the two pods on each of 200 nodes, and measures until the fleet has settled.
func BenchmarkHalfEmpty(b *testing.B) {
	const nodes = 200
	ctx, env := b.Context(), newEnvironment(b)
	compare(b, func(binary environment.Binary) figures {
		lo.Must0(env.Reset(ctx, seed))
		pools := lo.Times(4, func(i int) *karpv1.NodePool {
			pool := environment.NodePool(fmt.Sprint("team-", i), "main", environment.In(awsv1.LabelInstanceCPU, "2"))
			pool.Spec.Template.Spec.Taints = []corev1.Taint{{Key: pool.Name, Effect: corev1.TaintEffectNoSchedule}}
			return pool
		})
		createReadyPools(ctx, env, pools...)
		// Each node gets one pod that stays, and fits a second like it once the filler has gone.
		workload := func(name, team string, options ...environment.PodOption) *appsv1.Deployment {
			return environment.Pods(name+"-"+team, int32(nodes/len(pools)), append(options, environment.Tolerating(team))...)
		}
		for _, pool := range pools {
			lo.Must0(env.Client.Create(ctx, workload("filler", pool.Name, environment.CPU("1"))))
		}
		settle(ctx, env, nodes, karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized)
		for _, pool := range pools {
			lo.Must0(env.Client.Create(ctx, workload("web", pool.Name, environment.CPU("900m"))))
		}
		awaitRunning(ctx, env, 2*nodes)
		for _, pool := range pools {
			lo.Must0(env.Client.Patch(ctx, workload("filler", pool.Name), client.RawPatch(types.MergePatchType, []byte(`{"spec": {"replicas": 0}}`))))
		}
		awaitRunning(ctx, env, nodes)
		return untilSettled(ctx, env, start(ctx, b, env, binary), nodes)
	})
}

// running counts the pods, or returns -1 if one of them is not running.
func running(ctx context.Context, env *environment.Environment) int {
	pods := listPods(ctx, env)
	return lo.Ternary(lo.EveryBy(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }), len(pods), -1)
}

func awaitRunning(ctx context.Context, env *environment.Environment, count int) {
	until(ctx, 2*time.Second, func() bool { return running(ctx, env) == count })
}

// untilSettled ends when two single-node passes in a row have left the fleet as it is, with every pod running.
func untilSettled(ctx context.Context, env *environment.Environment, controller *environment.Controller, pods int) figures {
	defer controller.Kill()
	var (
		began, state = time.Now(), ""
		passesThen   float64
		claims       []karpv1.NodeClaim
	)
	until(ctx, 10*time.Second, func() bool {
		claims = listClaims(ctx, env)
		busy := running(ctx, env) != pods || lo.SomeBy(claims, func(claim karpv1.NodeClaim) bool {
			return claim.DeletionTimestamp != nil || claim.StatusConditions().IsTrue(karpv1.ConditionTypeDisruptionReason)
		})
		now, ended := fmt.Sprint(lo.Map(claims, func(claim karpv1.NodeClaim, _ int) string { return claim.Name })), passes(ctx, controller)["single"].Value
		if busy || now != state {
			state, passesThen = now, ended
		}
		return ended >= passesThen+2
	})
	result := usage(controller)
	result["s"], result["nodes"] = time.Since(began).Seconds(), float64(len(claims))
	result["dollars-a-day"] = 24 * lo.SumBy(claims, func(claim karpv1.NodeClaim) float64 {
		return pricing.InitialOnDemandPricesAWS[awssim.Region][ec2types.InstanceType(claim.Labels[corev1.LabelInstanceTypeStable])]
	})
	return result
}
