package benchmarks_test

// This file launches a fleet, edits its class, and watches the roll.

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
)

const (
	rollBootTime = 20 * time.Second
	rollNewImage = "echo new image"
)

// A roll is of m5.xlarge nodes. Each pool has podsPerNode Deployments, with a pod for each of its nodes.
type roll struct {
	mode                      apis.RolloutMode
	pools, nodes, podsPerNode int
	budget, cpu               string
	// spare nodes have room left, and are spread evenly over three zones. On broken ones, the new image crashes all pods.
	spare, broken bool
	// limit ends a roll that does not end by itself.
	limit time.Duration
}

func (r roll) run(b *testing.B, env *environment.Environment, binary environment.Binary) figures {
	b.Helper()
	ctx := b.Context()
	lo.Must0(env.Reset(ctx, seed))
	controller := start(ctx, b, env, binary)
	return r.measure(ctx, env, controller, r.launch(ctx, env), rollNewImage)
}

// measure gives the class new user data, and watches the roll.
func (r roll) measure(ctx context.Context, env *environment.Environment, controller *environment.Controller, pools []*karpv1.NodePool, script string) figures {
	skipTagging(ctx, env)
	delays := awssim.DefaultDelays()
	delays.Pending = rollBootTime
	env.AWS.SetDelays(delays)
	if r.broken {
		env.Agent.CrashPods(script)
	}
	old, before := sets.New(lo.Map(listClaims(ctx, env), func(c karpv1.NodeClaim, _ int) string { return c.Name })...), usage(controller)
	stopCounting := countPods(ctx, env)

	began, seen := time.Now(), &rollWatch{old: old, pools: pools}
	lo.Must0(env.Client.Patch(ctx, environment.NodeClass("main"), client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"userData":"#!/bin/bash\n%s"}}`, script))))
	left := len(old)
	for ; left > 0 && time.Since(began) < cmp.Or(r.limit, 20*time.Minute); left = seen.sample(listClaims(ctx, env)) {
		time.Sleep(time.Second * time.Duration(1+r.nodes/250))
	}
	took, pods := time.Since(began), r.nodes/r.pools*r.pools*r.podsPerNode
	return figures{
		"seconds": took.Seconds(), "moves/100-pods": 100 * float64(stopCounting()-pods) / float64(pods), "zones-at-once": float64(seen.zones),
		"nodes-replaced": float64(len(old) - left), "nodes-left": float64(left), "nodes-after": float64(len(listClaims(ctx, env))),
		"budget-used-%": 100 * float64(seen.used) / float64(max(seen.allowed, 1)), "cpu-s": usage(controller)["cpu-s"] - before["cpu-s"],
	}
}

// launch returns once every pod is bound.
func (r roll) launch(ctx context.Context, env *environment.Environment) []*karpv1.NodePool {
	each := int32(r.nodes / r.pools)
	bound := func(count int) {
		until(ctx, 2*time.Second, func() bool {
			pods := listPods(ctx, env)
			return len(pods) == count && lo.EveryBy(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
		})
	}
	lo.Must0(env.Client.Create(ctx, environment.NodeClass("main")))
	pools := lo.Times(r.pools, func(i int) *karpv1.NodePool {
		pool := environment.NodePool(fmt.Sprint("team-", i), "main", environment.In(corev1.LabelInstanceTypeStable, "m5.xlarge"))
		pool.Annotations, pool.Spec.Disruption.Budgets = map[string]string{apis.RolloutAnnotation: string(r.mode)}, []karpv1.Budget{{Nodes: r.budget}}
		lo.Must0(env.Client.Create(ctx, pool))
		return pool
	})
	for _, pool := range pools {
		if r.spare {
			filler := environment.Pods("filler", each, environment.OnPool(pool.Name), environment.CPU("3"), environment.SpreadOver(3, environment.ZoneLabel))
			lo.Must0(env.Client.Create(ctx, filler))
			bound(int(each))
			lo.Must0(env.Client.Delete(ctx, filler))
			bound(0)
		}
		for i := range r.podsPerNode {
			lo.Must0(env.Client.Create(ctx, environment.Pods(fmt.Sprint(pool.Name, "-app-", i), each, environment.OnPool(pool.Name), environment.CPU(r.cpu))))
		}
	}
	bound(int(each) * r.pools * r.podsPerNode)
	// A node that was nominated for a pod is no candidate for 20 seconds.
	time.Sleep(25 * time.Second)
	return pools
}

// countPods counts the pods that there are, and each that is made until stop is called.
func countPods(ctx context.Context, env *environment.Environment) (stop func() int) {
	ctx, cancel := context.WithCancel(ctx)
	count, done := 0, make(chan struct{})
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(env.Clientset.CoreV1().RESTClient(), "pods", environment.Namespace, fields.Everything()),
		ObjectType:    &corev1.Pod{}, Handler: cache.ResourceEventHandlerFuncs{AddFunc: func(any) { count++ }},
	})
	go func() { defer close(done); informer.RunWithContext(ctx) }()
	cache.WaitForCacheSync(ctx.Done(), informer.HasSynced)
	return func() int { cancel(); <-done; return count }
}

type rollWatch struct {
	old   sets.Set[string]
	pools []*karpv1.NodePool
	// zones is the most in which nodes were going at once.
	zones int
	// used and allowed add up each pool's budget over the samples, from when its second node began to go for as long as one
	// more could have.
	used, allowed int
}

// sample returns how many of the old claims are left.
func (w *rollWatch) sample(claims []karpv1.NodeClaim) int {
	all := lo.ToSlicePtr(claims)
	left := lo.CountBy(all, func(claim *karpv1.NodeClaim) bool { return w.old.Has(claim.Name) })
	inService := lo.Filter(all, func(claim *karpv1.NodeClaim, _ int) bool {
		return apis.Holds(claim, karpv1.ConditionTypeInitialized) && !apis.Holds(claim, karpv1.ConditionTypeInstanceTerminating)
	})
	goes := func(claim *karpv1.NodeClaim) bool {
		return claim.DeletionTimestamp != nil || apis.Holds(claim, karpv1.ConditionTypeDisruptionReason)
	}
	going := lo.Filter(inService, func(claim *karpv1.NodeClaim, _ int) bool { return goes(claim) })
	w.zones = max(w.zones, len(lo.CountValuesBy(going, func(claim *karpv1.NodeClaim) string { return claim.Labels[environment.ZoneLabel] })))
	byPool := lo.GroupBy(inService, apis.PoolName)
	for _, pool := range w.pools {
		waiting := lo.CountBy(byPool[pool.Name], func(claim *karpv1.NodeClaim) bool { return w.old.Has(claim.Name) && !goes(claim) })
		if size := len(w.old) / len(w.pools); waiting > 0 && waiting < size-1 {
			w.used += lo.CountBy(byPool[pool.Name], goes)
			w.allowed += pool.MustGetAllowedDisruptions(clock.RealClock{}, len(byPool[pool.Name]), karpv1.DisruptionReasonDrifted)
		}
	}
	return left
}
