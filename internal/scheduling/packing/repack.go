// Package packing finds a cheaper fleet for the same pods, in the pools that ask for one. It starts from what upstream's
// scheduler has planned, proposes other nodes, and has that scheduler judge each of them. The controller and the plugin's
// rehearsal both run it. See designs/packing.md.
package packing

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/packing/search"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

// OptedIn tells whether a pool asks for packing. Package check reports a value that is misspelled.
func OptedIn(pool *karpv1.NodePool) bool {
	cheapest, _ := apis.PacksCheapest(pool)
	return cheapest
}

// Pools returns those that have opted in, by name.
func Pools(ctx context.Context, kube client.Reader) (map[string]*karpv1.NodePool, error) {
	var list karpv1.NodePoolList
	if err := kube.List(ctx, &list); err != nil {
		return nil, fmt.Errorf("listing NodePools: %w", err)
	}
	return lo.FilterSliceToMap(lo.ToSlicePtr(list.Items), func(pool *karpv1.NodePool) (string, *karpv1.NodePool, bool) {
		return pool.Name, pool, OptedIn(pool)
	}), nil
}

// An Outcome is what became of one pool's share of a batch. The values are those of a metric's label.
type Outcome string

// With any outcome but Packed, the claims are upstream's own.
const (
	Packed Outcome = "packed"
	// NoCheaper means that the search found nothing better.
	NoCheaper Outcome = "no_cheaper"
	// NearLimit means that the cheaper plan would use up too much of the pool's limits.
	NearLimit Outcome = "near_limit"
	// Refused means that upstream's scheduler did not accept one of the nodes.
	Refused Outcome = "refused"
)

// A Launch is the claims to make for a batch of pods.
type Launch struct {
	Claims []*scheduler.NodeClaim
	// Pools has an entry for each pool that has opted in and gets a claim.
	Pools map[string]PoolLaunch
}

// A PoolLaunch is one pool's part of a launch. Prices are by the hour.
type PoolLaunch struct {
	Outcome Outcome
	// Price is that of the claims' cheapest types, and PlainPrice the same for upstream's claims.
	Price, PlainPrice float64
	// Expected adds to Price the nodes for the pods that kube-scheduler is likely to leave over.
	Expected float64
}

// leastGain is the share of a launch's cost below which upstream's answer is kept.
const leastGain = 0.005

// Repack returns claims for the same pods in the same pools as the scheduler's results, which it does not change.
// ctx must be the one that the scheduler had. After an error, launch the results' own claims.
func Repack(ctx context.Context, from proof.Sources, plain scheduler.Results) (Launch, error) {
	return repack(ctx, from, plain, false)
}

// nodesFirst is true if the pods will wait until all the nodes are up.
func repack(ctx context.Context, from proof.Sources, plain scheduler.Results, nodesFirst bool) (Launch, error) {
	pools, err := Pools(ctx, from.Kube)
	if err != nil {
		return Launch{}, err
	}
	ours, others := lo.FilterReject(plain.NewNodeClaims, func(claim *scheduler.NodeClaim, _ int) bool { return pools[claim.NodePoolName] != nil })
	launch := Launch{Claims: others, Pools: map[string]PoolLaunch{}}
	if len(ours) == 0 {
		return launch, nil
	}
	s, err := newSurvey(ctx, from)
	if err != nil {
		return Launch{}, err
	}
	rules := newTerms(ctx, from.Cluster, slices.Concat(lo.Flatten(lo.Values(plain.NodePoolToPodMapping())), lo.Keys(plain.PodErrors)))
	byPool := lo.GroupBy(ours, func(claim *scheduler.NodeClaim) string { return claim.NodePoolName })
	for _, name := range slices.Sorted(maps.Keys(byPool)) {
		c, err := s.catalogueOf(ctx, pools[name])
		if err != nil {
			return Launch{}, err
		}
		claims, result, err := repackPool(ctx, newBatch(c, rules, nodesFirst), plain, byPool[name])
		if err != nil {
			return Launch{}, fmt.Errorf("packing NodePool %s: %w", name, err)
		}
		launch.Claims, launch.Pools[name] = append(launch.Claims, claims...), result
	}
	return launch, nil
}

func repackPool(ctx context.Context, b *batch, plain scheduler.Results, claims []*scheduler.NodeClaim) ([]*scheduler.NodeClaim, PoolLaunch, error) {
	kept, loose := lo.FilterReject(claims, func(claim *scheduler.NodeClaim, _ int) bool { return mustStay(claim, b.terms) })
	price, keptPrice := priceOf(claims), priceOf(kept)
	result := PoolLaunch{Outcome: NoCheaper, Price: price, PlainPrice: price, Expected: price}
	if len(loose) == 0 {
		return claims, result, nil
	}
	if err := b.addResults(ctx, loose, plain.ExistingNodes); err != nil {
		return nil, result, err
	}
	problem, baseline := b.problem()
	answer, err := search.Improve(ctx, problem, baseline, search.Thorough)
	if err != nil {
		return nil, result, err
	}
	result.Expected = keptPrice + answer.Baseline
	if answer.Expected > answer.Baseline*(1-leastGain) {
		return claims, result, nil
	}
	nodes := b.nodesOf(problem, answer.Plan)
	if !shareLimits(nodes, newHeadroom(b.catalogue.pool, plain, kept), loose) {
		result.Outcome = NearLimit
		return claims, result, nil
	}
	packed, err := b.catalogue.judge(ctx, nodes)
	if errors.Is(err, errRefused) {
		result.Outcome = Refused
		return claims, result, nil
	}
	if err != nil {
		return nil, result, err
	}
	if judged := keptPrice + priceOf(packed); judged < price {
		return append(kept, packed...), PoolLaunch{Packed, judged, price, judged + answer.Expected - problem.Price(answer.Plan)}, nil
	}
	return claims, result, nil
}

// mustStay tells whether more went into a claim than a node-by-node judgement can repeat: a place in a reservation,
// devices, a lowered minValues, or pods that must share a node.
func mustStay(claim *scheduler.NodeClaim, rules *terms) bool {
	reservation := claim.Requirements[cloudprovider.ReservationIDLabel]
	return reservation != nil && reservation.Operator() == corev1.NodeSelectorOpIn ||
		claim.Annotations[karpv1.NodeClaimMinValuesRelaxedAnnotationKey] == "true" ||
		slices.ContainsFunc(claim.Pods, func(pod *corev1.Pod) bool { return podutils.HasDRARequirements(pod) || rules.of(pod).tied })
}

// A survey is what is read once for many plans.
type survey struct {
	proof.Sources
	daemons    []*corev1.Pod
	catalogues map[string]*catalogue
}

func newSurvey(ctx context.Context, from proof.Sources) (*survey, error) {
	var sets appsv1.DaemonSetList
	if err := from.Kube.List(ctx, &sets); err != nil {
		return nil, fmt.Errorf("listing DaemonSets: %w", err)
	}
	return &survey{Sources: from, catalogues: map[string]*catalogue{}, daemons: lo.Map(sets.Items, func(set appsv1.DaemonSet, _ int) *corev1.Pod {
		pod, _ := podspec.ExpectedDaemonPod(&set, from.Cluster)
		return pod
	})}, nil
}
