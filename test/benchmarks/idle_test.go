package benchmarks_test

import (
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const (
	idleNodes = 500
	// idleWindow is the longest of Karpenter's periods, that of its drift checks, so each run has one of each.
	idleWindow = 5 * time.Minute
	// idleSettling lets a controller finish its start, and keeps the window's ends away from Karpenter's timers.
	idleSettling = 35 * time.Second
)

// BenchmarkIdle measures a controller that has nothing to do, over nodes that each run one pod.
func BenchmarkIdle(b *testing.B) {
	ctx, env := b.Context(), newEnvironment(b)
	pool := environment.NodePool("default", "main", environment.In(awsv1.LabelInstanceCPU, "2"))
	pool.Spec.Disruption.ConsolidationPolicy = karpv1.ConsolidationPolicyWhenEmpty
	pool.Spec.Disruption.ConsolidateAfter = karpv1.MustParseNillableDuration("5m")
	createReadyPools(ctx, env, pool)
	createPendingPods(ctx, env, idleNodes, func(int) corev1.PodTemplateSpec { return environment.Pods("web", 1).Spec.Template })
	launcher := start(ctx, b, env, environment.Plumbline)
	awaitNodes(ctx, env, idleNodes, karpv1.NodeInitializedLabelKey, "true")
	skipTagging(ctx, env)
	// Neither controller is left launch templates to delete.
	until(ctx, time.Second, func() bool { return len(env.AWS.Templates()) == 0 })
	launcher.Kill()

	compare(b, func(binary environment.Binary) figures {
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		apiCalls := func() float64 { return lo.Must(controller.Metric(ctx, "client_go_request_total")) }
		time.Sleep(idleSettling)
		api, aws, before := apiCalls(), len(env.AWS.Calls()), usage(controller)
		time.Sleep(idleWindow)
		after, calls := usage(controller), env.AWS.Calls()[aws:]
		fmt.Printf("    %s: %v\n", binary, lo.CountValuesBy(calls, func(call awssim.Call) string { return call.Action }))
		return figures{"cpu-s": after["cpu-s"] - before["cpu-s"], "MiB": after["MiB"], "api-calls": apiCalls() - api, "aws-calls": float64(len(calls))}
	})
}
