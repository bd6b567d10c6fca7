package benchmarks_test

import (
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/test/environment"
)

// settle launches that many nodes for the pending pods, and leaves each of them a candidate under the policy, with no
// controller running. The pools' budgets are closed meanwhile, so the fleet is as it was launched.
func settle(ctx context.Context, env *environment.Environment, nodes int, policy karpv1.ConsolidationPolicy) {
	launcher := lo.Must(env.StartController(ctx, environment.Plumbline))
	awaitNodes(ctx, env, nodes, karpv1.NodeInitializedLabelKey, "true")
	until(ctx, 3*time.Second, func() bool {
		var unbound corev1.PodList
		lo.Must0(env.Client.List(ctx, &unbound, client.MatchingFields{"spec.nodeName": ""}, client.Limit(1)))
		return len(unbound.Items) == 0
	})
	removeSpareNodes(ctx, env)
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

// removeSpareNodes deletes the claims that got no pod. A large launch now and then leaves one or two, and the first
// controller to be measured would remove them.
func removeSpareNodes(ctx context.Context, env *environment.Environment) {
	var pods corev1.PodList
	lo.Must0(env.Client.List(ctx, &pods, client.InNamespace(environment.Namespace)))
	used := lo.FilterSliceToMap(pods.Items, func(pod corev1.Pod) (string, bool, bool) {
		return pod.Spec.NodeName, true, !podutils.IsOwnedByDaemonSet(&pod)
	})
	until(ctx, 3*time.Second, func() bool {
		spare := lo.Reject(listClaims(ctx, env), func(claim karpv1.NodeClaim, _ int) bool { return used[claim.Status.NodeName] })
		for _, claim := range spare {
			if claim.DeletionTimestamp == nil {
				fmt.Printf("    removing the spare claim %s\n", claim.Name)
				lo.Must0(env.Client.Delete(ctx, &claim))
			}
		}
		return len(spare) == 0
	})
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

func timeouts(ctx context.Context, controller *environment.Controller) float64 {
	return lo.Must(controller.Metric(ctx, "karpenter_voluntary_disruption_consolidation_timeouts_total", "consolidation_type", "single"))
}
