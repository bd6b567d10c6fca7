package benchmarks_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	. "github.com/onsi/gomega"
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
	b.Run("when-empty", func(b *testing.B) { idle(b, karpv1.ConsolidationPolicyWhenEmpty) })
	b.Run("consolidating", func(b *testing.B) { idle(b, karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized) })
}

func idle(b *testing.B, policy karpv1.ConsolidationPolicy) {
	b.Helper()
	ctx, env := b.Context(), newEnvironment(b)
	pool := environment.NodePool("default", "main", environment.In(awsv1.LabelInstanceCPU, "2"))
	createReadyPools(ctx, env, pool)
	createPendingPods(ctx, env, idleNodes, func(int) corev1.PodTemplateSpec { return environment.Pods("web", 1).Spec.Template })
	settle(ctx, env, idleNodes, policy)

	compare(b, func(binary environment.Binary) figures {
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		time.Sleep(idleSettling)
		apiBefore, aws, before := apiCalls(ctx, controller), len(env.AWS.Calls()), usage(controller)
		time.Sleep(idleWindow)
		after, calls := usage(controller), env.AWS.Calls()[aws:]
		expectAtRest(ctx, NewWithT(b), binary, controller)
		api := lo.OmitByValues(lo.MapValues(apiCalls(ctx, controller), func(count float64, kind string) float64 { return count - apiBefore[kind] }), []float64{0})
		fmt.Printf("    %s: %v %v\n", binary, api, lo.CountValuesBy(calls, func(call awssim.Call) string { return call.Action }))
		return figures{"cpu-s": after["cpu-s"] - before["cpu-s"], "MiB": after["MiB"], "api-calls": lo.Sum(lo.Values(api)), "aws-calls": float64(len(calls))}
	})
}

// apiCalls counts a controller's requests so far, by verb and kind.
func apiCalls(ctx context.Context, controller *environment.Controller) map[string]float64 {
	counts := map[string]float64{}
	for _, sample := range lo.Must(controller.Samples(ctx, "client_go_request_duration_seconds")) {
		counts[sample.Labels["verb"]+" "+sample.Labels["kind"]] += sample.Value
	}
	return counts
}
