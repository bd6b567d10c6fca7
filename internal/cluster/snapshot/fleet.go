package snapshot

import (
	"cmp"
	"context"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/zones"
)

// Fleet is a cluster's pools, classes and nodes, joined with one another and with claims. Its objects must not be changed.
type Fleet struct {
	Pools   []*karpv1.NodePool
	Classes []*awsv1.EC2NodeClass
	Nodes   []*corev1.Node

	pools        map[string]*karpv1.NodePool
	classes      map[string]*awsv1.EC2NodeClass
	byProviderID map[string]*corev1.Node
}

// Fleet reads the pools, classes and nodes.
func (s *Snapshot) Fleet(ctx context.Context) (f Fleet, err error) {
	if f.Pools, err = All[karpv1.NodePool](ctx, s); err != nil {
		return Fleet{}, ListError("NodePools", err)
	}
	if f.Classes, err = All[awsv1.EC2NodeClass](ctx, s); err != nil {
		return Fleet{}, ListError("EC2NodeClasses", err)
	}
	if f.Nodes, err = All[corev1.Node](ctx, s); err != nil {
		return Fleet{}, ListError("Nodes", err)
	}
	f.pools, f.classes = lo.KeyBy(f.Pools, (*karpv1.NodePool).GetName), lo.KeyBy(f.Classes, (*awsv1.EC2NodeClass).GetName)
	f.byProviderID = lo.KeyBy(f.Nodes, func(node *corev1.Node) string { return node.Spec.ProviderID })
	delete(f.byProviderID, "")
	return f, nil
}

// Claims reads the NodeClaims, in order of pool and name.
func (s *Snapshot) Claims(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	claims, err := All[karpv1.NodeClaim](ctx, s)
	if err != nil {
		return nil, ListError("NodeClaims", err)
	}
	slices.SortFunc(claims, func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(cmp.Compare(apis.PoolName(a), apis.PoolName(b)), cmp.Compare(a.Name, b.Name))
	})
	return claims, nil
}

// PoolNamed returns nil if there is no such pool.
func (f Fleet) PoolNamed(name string) *karpv1.NodePool { return f.pools[name] }

// PoolOf returns nil if the claim has no pool.
func (f Fleet) PoolOf(claim *karpv1.NodeClaim) *karpv1.NodePool { return f.pools[apis.PoolName(claim)] }

// NodeOf returns nil until the claim's instance has joined the cluster.
func (f Fleet) NodeOf(claim *karpv1.NodeClaim) *corev1.Node {
	return f.byProviderID[claim.Status.ProviderID]
}

// ClassOf returns nil if the pool's class does not exist, or is not an EC2NodeClass.
func (f Fleet) ClassOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	return f.classes[apis.ClassName(pool)]
}

// ClassOfClaim is ClassOf for the class that a claim was launched from.
func (f Fleet) ClassOfClaim(claim *karpv1.NodeClaim) *awsv1.EC2NodeClass {
	return f.classes[apis.ClassNamedBy(claim.Spec.NodeClassRef)]
}

// PoolsOf returns the pools that use a class.
func (f Fleet) PoolsOf(class *awsv1.EC2NodeClass) []*karpv1.NodePool {
	return lo.Filter(f.Pools, func(pool *karpv1.NodePool, _ int) bool { return apis.ClassName(pool) == class.Name })
}

// Zones returns the name and the ID of each zone that a class or a node shows.
func (f Fleet) Zones() zones.Map {
	known := zones.Map{}
	for _, class := range f.Classes {
		known.LearnClass(class)
	}
	for _, node := range f.Nodes {
		known.LearnLabels(node.Labels)
	}
	return known
}
