package benchmarks_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

// BenchmarkBurst measures from a controller's start to its last launch for pods that are already pending.
func BenchmarkBurst(b *testing.B) {
	var small, large figures
	onePool := func() []*karpv1.NodePool { return []*karpv1.NodePool{environment.NodePool("default", "main")} }
	alike := func(int) corev1.PodTemplateSpec { return environment.Pods("web", 1).Spec.Template }
	b.Run("200-pods", func(b *testing.B) { small = burst(b, 200, onePool(), alike) })
	b.Run("2000-pods", func(b *testing.B) { burst(b, 2000, onePool(), alike) })
	b.Run("2000-pods-packed", func(b *testing.B) {
		pools := onePool()
		pools[0].Annotations = map[string]string{apis.PackingAnnotation: apis.Cheapest}
		burst(b, 2000, pools, alike)
	})
	b.Run("5000-mixed-pods", func(b *testing.B) { large = burst(b, 5000, lo.Times(10, mixedPool), mixedPod) })
	for _, unit := range lo.Ternary(small != nil && large != nil, []string{"s", "cpu-s", "MiB"}, nil) {
		fmt.Printf("    from 200 to 5,000 pods, %s grow by %.2f of stock's factor\n", unit, large[unit]/small[unit])
	}
}

// mixedPool is on demand, spot or both.
func mixedPool(i int) *karpv1.NodePool {
	capacityTypes := [][]string{{karpv1.CapacityTypeOnDemand}, {karpv1.CapacityTypeSpot}, {karpv1.CapacityTypeOnDemand, karpv1.CapacityTypeSpot}}
	pool := environment.NodePool(fmt.Sprint("team-", i), "main", environment.In(karpv1.CapacityTypeLabelKey, capacityTypes[i%3]...))
	pool.Spec.Template.Labels = map[string]string{"team": pool.Name}
	return pool
}

// mixedPod is one of 50 workloads: five sizes in each pool, of which three spread over zones.
func mixedPod(i int) corev1.PodTemplateSpec {
	pool, size := i%10, i/10%5
	options := []environment.PodOption{environment.Selecting("team", fmt.Sprint("team-", pool)), environment.CPU([]string{"250m", "500m", "1", "1500m", "2"}[size])}
	if size%2 == 0 {
		options = append(options, environment.SpreadBy(environment.ZoneLabel))
	}
	return environment.Pods(fmt.Sprintf("app-%d-%d", pool, size), 1, options...).Spec.Template
}

func burst(b *testing.B, pods int, pools []*karpv1.NodePool, template func(int) corev1.PodTemplateSpec) figures {
	b.Helper()
	ctx, env := b.Context(), newEnvironment(b)
	createReadyPools(ctx, env, pools...)
	createPendingPods(ctx, env, pods, template)
	return compare(b, func(binary environment.Binary) figures {
		rewind(ctx, env)
		lo.Must0(env.RollOut(ctx, binary))
		began := time.Now()
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		var (
			atLastLaunch figures
			launched     int
			looked       time.Time
		)
		until(ctx, 50*time.Millisecond, func() bool {
			if instances := env.AWS.Instances(); len(instances) > launched {
				launched, looked, atLastLaunch = len(instances), time.Now(), usage(controller)
				last := lo.LatestBy(instances, func(i awssim.Instance) time.Time { return i.Launched })
				atLastLaunch["s"], atLastLaunch["launches"] = last.Launched.Sub(began).Seconds(), float64(launched)
			}
			// Listing claims would take CPU from the controller, so it waits for a lull.
			if launched == 0 || time.Since(looked) < 3*time.Second {
				return false
			}
			looked = time.Now()
			return allPlaced(ctx, env, launched, pods)
		})
		return atLastLaunch
	})
}

// allPlaced tells whether every claim has an instance, and the claims have room for all the pods.
func allPlaced(ctx context.Context, env *environment.Environment, launched, pods int) bool {
	claims := listClaims(ctx, env)
	room := lo.SumBy(claims, func(claim karpv1.NodeClaim) int { return int(claim.Spec.Resources.Requests.Pods().Value()) })
	return len(claims) == launched && room >= pods
}

// BenchmarkCapacityError measures from EC2's refusal of the preferred pool's only type to the launch in the next pool.
func BenchmarkCapacityError(b *testing.B) {
	ctx, env := b.Context(), newEnvironment(b)
	preferred := environment.NodePool("preferred", "main", environment.In(corev1.LabelInstanceTypeStable, "m5.large"))
	preferred.Spec.Weight = new(int32(10))
	createReadyPools(ctx, env, preferred, environment.NodePool("other", "main"))
	compare(b, func(binary environment.Binary) figures {
		rewind(ctx, env)
		refusals := make(chan time.Time, 100)
		env.AWS.SetFleetErrors(func(offering awssim.Offering) string {
			if offering.InstanceType != "m5.large" {
				return ""
			}
			refusals <- time.Now()
			return "InsufficientInstanceCapacity"
		})
		controller := start(ctx, b, env, binary)
		defer controller.Kill()
		time.Sleep(5 * time.Second) // Its start-up is not what is measured.
		pod := &corev1.Pod{Spec: environment.Pods("web", 1).Spec.Template.Spec}
		pod.Namespace, pod.Name = environment.Namespace, "web"
		lo.Must0(env.Client.Create(ctx, pod))
		until(ctx, 100*time.Millisecond, func() bool { return len(env.AWS.Instances()) > 0 })
		lo.Must0(env.Client.Delete(ctx, pod))
		return figures{"s": env.AWS.Instances()[0].Launched.Sub(<-refusals).Seconds()}
	})
}
