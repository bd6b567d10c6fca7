package benchmarks_test

import (
	"context"
	"strings"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/test/environment"
)

// settle launches that many nodes for the pending pods, and leaves each of them a candidate under the policy, with no
// controller running. The pools' budgets are closed meanwhile, so the fleet is as it was launched.
func settle(ctx context.Context, env *environment.Environment, nodes int, policy karpv1.ConsolidationPolicy) {
	pending := listPods(ctx, env)
	launcher := lo.Must(env.StartController(ctx, environment.Plumbline))
	awaitNodes(ctx, env, nodes, karpv1.NodeInitializedLabelKey, "true")
	until(ctx, 3*time.Second, func() bool {
		pods := listPods(ctx, env)
		restoreEvicted(ctx, env, pending, pods)
		return len(pods) >= len(pending) && lo.EveryBy(pods, func(pod corev1.Pod) bool { return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil })
	})
	removeEmpty(ctx, env)
	skipTagging(ctx, env)
	setDisruption(ctx, env, `{"consolidateAfter": "0s", "consolidationPolicy": "`+string(policy)+`", "budgets": [{"nodes": "0"}]}`)
	until(ctx, 3*time.Second, func() bool {
		return lo.EveryBy(listClaims(ctx, env), func(claim karpv1.NodeClaim) bool {
			return claim.StatusConditions().IsTrue(karpv1.ConditionTypeConsolidatable)
		})
	})
	launcher.Kill()
	env.AWS.DeleteTemplates() // Neither controller is left any to delete.
	setDisruption(ctx, env, `{"budgets": [{"nodes": "100%"}]}`)
}

// restoreEvicted creates the pods of before again, if they are gone and have no controller to do that. On a busy
// machine, Kubernetes now and then evicts a pod for the unregistered taint that its node has just lost. That would
// leave an empty node, for the first controller that is measured to remove.
func restoreEvicted(ctx context.Context, env *environment.Environment, before, now []corev1.Pod) {
	present := lo.KeyBy(now, func(pod corev1.Pod) string { return pod.Name })
	for _, pod := range before {
		if len(pod.OwnerReferences) == 0 && !lo.HasKey(present, pod.Name) {
			again := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, Labels: pod.Labels}, Spec: pod.Spec}
			lo.Must0(env.Client.Create(ctx, again))
		}
	}
}

// removeEmpty ends the nodes that run nothing but DaemonSets. kube-scheduler does not follow Karpenter's plan, so the
// last pods of a zone spread may find the free nodes in the wrong zones, and get new ones.
func removeEmpty(ctx context.Context, env *environment.Environment) {
	used := lo.FilterMap(lo.ToSlicePtr(listPods(ctx, env)), func(pod *corev1.Pod, _ int) (string, bool) {
		return pod.Spec.NodeName, !podutils.IsOwnedByDaemonSet(pod)
	})
	until(ctx, time.Second, func() bool {
		empty := lo.Reject(listClaims(ctx, env), func(claim karpv1.NodeClaim, _ int) bool { return lo.Contains(used, claim.Status.NodeName) })
		for _, claim := range lo.ToSlicePtr(empty) {
			lo.Must0(client.IgnoreNotFound(env.Client.Delete(ctx, claim)))
		}
		return len(empty) == 0
	})
}

func listPods(ctx context.Context, env *environment.Environment) []corev1.Pod {
	var pods corev1.PodList
	lo.Must0(env.Client.List(ctx, &pods, client.InNamespace(environment.Namespace)))
	return pods.Items
}

func setDisruption(ctx context.Context, env *environment.Environment, fields string) {
	var pools karpv1.NodePoolList
	lo.Must0(env.Client.List(ctx, &pools))
	for _, pool := range lo.ToSlicePtr(pools.Items) {
		lo.Must0(env.Client.Patch(ctx, pool, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"disruption": `+fields+`}}`))))
	}
}

func listClaims(ctx context.Context, env *environment.Environment) []karpv1.NodeClaim {
	var claims karpv1.NodeClaimList
	lo.Must0(env.Client.List(ctx, &claims))
	return claims.Items
}

// expectAtRest fails if a controller has carried out a command, and quotes what it logged of that.
func expectAtRest(ctx context.Context, g Gomega, binary environment.Binary, controller *environment.Controller) {
	commands := lo.Filter(strings.Split(controller.Log(), "\n"), func(line string, _ int) bool { return strings.Contains(line, "disrupting node(s)") })
	g.Expect(controller.Metric(ctx, "karpenter_voluntary_disruption_decisions_total")).To(BeZero(), "%s changed the fleet: %s", binary, commands)
}

// passes returns, by "single" and "multi", how many passes of consolidation have ended and how long they took in all.
func passes(ctx context.Context, controller *environment.Controller) map[string]environment.Sample {
	samples := lo.Must(controller.Samples(ctx, "karpenter_voluntary_disruption_decision_evaluation_duration_seconds"))
	return lo.KeyBy(samples, func(sample environment.Sample) string { return sample.Labels["consolidation_type"] })
}

// secondsOf adds up the time of the single-node and the multi-node passes.
func secondsOf(ended map[string]environment.Sample) float64 {
	return ended["single"].Sum + ended["multi"].Sum
}

func timeouts(ctx context.Context, controller *environment.Controller) float64 {
	return lo.Must(controller.Metric(ctx, "karpenter_voluntary_disruption_consolidation_timeouts_total", "consolidation_type", "single"))
}
