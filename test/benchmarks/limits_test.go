package benchmarks_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// BenchmarkColdPools gives each of twelve pools in six zones one pod, when none has a launch template.
func BenchmarkColdPools(b *testing.B) {
	const pools = 12
	for _, capacityType := range []string{karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot} {
		b.Run(capacityType, func(b *testing.B) {
			ctx, env := b.Context(), newEnvironment(b)
			createSixZonePools(ctx, env, pools, capacityType)
			compare(b, func(binary environment.Binary) figures {
				began, stop := givePoolsAPod(ctx, b, env, binary, pools, func() {})
				defer stop()
				until(ctx, 100*time.Millisecond, func() bool { return len(env.AWS.Instances()) >= pools })
				instances := env.AWS.Instances()
				waits := lo.Map(instances, func(i awssim.Instance, _ int) figures { return figures{"s": i.Launched.Sub(began).Seconds()} })
				return figures{
					"median-s":  median(waits, "s"),
					"last-s":    waits[len(waits)-1]["s"],
					"creations": float64(len(creationsSince(env, began))),
					"throttled": float64(lo.Sum(lo.Values(env.AWS.ThrottledCalls()))),
					"with-id":   float64(lo.CountBy(instances, func(i awssim.Instance) bool { return strings.Contains(i.Template.UserData, i.Zone.ID) })),
				}
			})
		})
	}
}

// BenchmarkThrottledFleet counts the calls for one pod while CreateFleet answers RequestLimitExceeded for 48 seconds.
func BenchmarkThrottledFleet(b *testing.B) {
	ctx, env := b.Context(), newEnvironment(b)
	createSixZonePools(ctx, env, 1, karpv1.CapacityTypeOnDemand)
	compare(b, func(binary environment.Binary) figures {
		began, stop := givePoolsAPod(ctx, b, env, binary, 1, func() {
			env.AWS.SetLatency("CreateFleet", 0)
			env.AWS.Inject(func(call awssim.Call) *awssim.Error {
				fleet, isFleet := call.Input.(*ec2.CreateFleetInput)
				return lo.Ternary(isFleet && !lo.FromPtr(fleet.DryRun), awssim.Throttled, nil)
			})
		})
		defer stop()
		time.Sleep(48 * time.Second)
		names := creationsSince(env, began)
		return figures{"fleets": float64(env.AWS.ThrottledCalls()["CreateFleet"]), "creations": float64(len(names)), "made-twice": float64(len(lo.FindDuplicates(names)))}
	})
}

func createSixZonePools(ctx context.Context, env *environment.Environment, count int, capacityType string) {
	createReadyPools(ctx, env, lo.Times(count, func(i int) *karpv1.NodePool {
		return environment.NodePool(fmt.Sprint("pool-", i), "main", environment.In(karpv1.CapacityTypeLabelKey, capacityType))
	})...)
	class := &awsv1.EC2NodeClass{}
	lo.Must0(env.Client.Get(ctx, client.ObjectKey{Name: "main"}, class))
	class.Spec.SubnetSelectorTerms = environment.AllZones()
	lo.Must0(env.Client.Update(ctx, class))
}

// givePoolsAPod starts a controller, lets it come to rest, arranges the account, and returns when the pods were made.
func givePoolsAPod(ctx context.Context, b *testing.B, env *environment.Environment, binary environment.Binary, pools int, arrange func()) (began time.Time, stop func()) {
	b.Helper()
	rewind(ctx, env)
	controller := start(ctx, b, env, binary)
	time.Sleep(8 * time.Second)
	arrange()
	began = time.Now()
	createPendingPods(ctx, env, pools, func(i int) corev1.PodTemplateSpec {
		return environment.Pods("web", 1, environment.OnPool(fmt.Sprint("pool-", i))).Spec.Template
	})
	return began, func() {
		controller.Kill()
		lo.Must0(env.Client.DeleteAllOf(ctx, &corev1.Pod{}, client.InNamespace(environment.Namespace)))
	}
}

func creationsSince(env *environment.Environment, began time.Time) []string {
	return lo.FilterMap(env.AWS.Calls("CreateLaunchTemplate"), func(call awssim.Call, _ int) (string, bool) {
		return *call.Input.(*ec2.CreateLaunchTemplateInput).LaunchTemplateName, call.Received.After(began)
	})
}
