package bill

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/scheduling/floor"
)

// figures are those of one pool, in dollars an hour.
type figures struct {
	bill, floor float64
	unpriced    int
}

// fleet shares the cache's objects.
type fleet struct {
	// launched is by pool, and nodes by provider ID.
	launched   map[string][]*karpv1.NodeClaim
	nodes      map[string]*corev1.Node
	daemonSets []*appsv1.DaemonSet
}

func (g *Gauges) measure(ctx context.Context) (map[string]figures, error) {
	var (
		pools      karpv1.NodePoolList
		claims     karpv1.NodeClaimList
		nodes      corev1.NodeList
		daemonSets appsv1.DaemonSetList
	)
	for _, list := range []client.ObjectList{&pools, &claims, &nodes, &daemonSets} {
		if err := g.kube.List(ctx, list, client.UnsafeDisableDeepCopy); err != nil {
			return nil, fmt.Errorf("listing %T: %w", list, err)
		}
	}
	launched := lo.Filter(lo.ToSlicePtr(claims.Items), func(claim *karpv1.NodeClaim, _ int) bool { return claim.Status.ProviderID != "" })
	f := fleet{
		launched:   lo.GroupBy(launched, apis.PoolName),
		nodes:      lo.KeyBy(lo.ToSlicePtr(nodes.Items), func(node *corev1.Node) string { return node.Spec.ProviderID }),
		daemonSets: lo.ToSlicePtr(daemonSets.Items),
	}
	measured := map[string]figures{}
	for _, pool := range lo.ToSlicePtr(pools.Items) {
		if apis.OtherProvider(pool) != "" {
			continue
		}
		var err error
		if measured[pool.Name], err = g.measurePool(ctx, pool.DeepCopy(), f); err != nil {
			return nil, err
		}
	}
	return measured, nil
}

// measurePool holds only one pool's pods and types in memory at a time.
func (g *Gauges) measurePool(ctx context.Context, pool *karpv1.NodePool, f fleet) (figures, error) {
	claims := f.launched[pool.Name]
	if len(claims) == 0 {
		return figures{}, nil
	}
	types, err := g.types(ctx, pool)
	if err != nil {
		// Its class is missing or not ready, which the pool's conditions say.
		return figures{unpriced: len(claims)}, nil
	}
	byName := lo.KeyBy(types, func(it *cloudprovider.InstanceType) string { return it.Name })
	problem := floor.Problem{Pools: []floor.Pool{{NodePool: pool, Types: types}}, DaemonSets: f.daemonSets}
	var sum figures
	for _, claim := range claims {
		hourly, known := priceOf(claim, byName)
		if !known {
			sum.unpriced++
		}
		sum.bill += hourly
		node := f.nodes[claim.Status.ProviderID]
		if node == nil {
			continue
		}
		var pods corev1.PodList
		if err := g.kube.List(ctx, &pods, client.MatchingFields{"spec.nodeName": node.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return figures{}, fmt.Errorf("listing pods: %w", err)
		}
		problem.Nodes = append(problem.Nodes, floor.Node{Node: node, Pods: lo.ToSlicePtr(pods.Items), Pool: lo.Ternary(known, pool.Name, ""), Hourly: hourly})
	}
	sum.floor = floor.Hourly(problem)
	return sum, nil
}

func priceOf(claim *karpv1.NodeClaim, types map[string]*cloudprovider.InstanceType) (hourly float64, known bool) {
	bought := prices.OfferingOfNode(claim.Labels)
	it := types[bought.Type]
	if it == nil {
		return 0, false
	}
	for _, o := range it.Offerings {
		// An offering with no price has 0, and is not available. Only a NodeOverlay makes one that is available free.
		if o.Zone() == bought.Zone && o.CapacityType() == bought.CapacityType && (o.Price > 0 || o.Available) {
			return o.Price, true
		}
	}
	return 0, false
}
