package benchmarks_test

import (
	"context"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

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

// decisions counts the commands that a controller has carried out.
func decisions(ctx context.Context, controller *environment.Controller) float64 {
	return lo.Must(controller.Metric(ctx, "karpenter_voluntary_disruption_decisions_total"))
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
