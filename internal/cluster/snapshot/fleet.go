package snapshot

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// Fleet is a cluster's pools, classes and nodes.
type Fleet struct {
	Pools   []*karpv1.NodePool
	Classes []*awsv1.EC2NodeClass
	Nodes   []*corev1.Node
	// Unusable are the pools and classes that were left out.
	Unusable []Unusable
}

// Fleet reads the pools, classes and nodes.
func (s *Snapshot) Fleet(ctx context.Context) (Fleet, error) {
	var pools karpv1.NodePoolList
	if err := s.List(ctx, &pools); err != nil {
		return Fleet{}, ListError("NodePools", err)
	}
	var classes awsv1.EC2NodeClassList
	if err := s.List(ctx, &classes); err != nil {
		return Fleet{}, ListError("EC2NodeClasses", err)
	}
	var nodes corev1.NodeList
	if err := s.List(ctx, &nodes); err != nil {
		return Fleet{}, ListError("Nodes", err)
	}
	return Fleet{lo.ToSlicePtr(pools.Items), lo.ToSlicePtr(classes.Items), lo.ToSlicePtr(nodes.Items), s.Unusable(&pools, &classes)}, nil
}

// ClassOf returns nil if the pool's class does not exist, or is not an EC2NodeClass.
func (f Fleet) ClassOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	class, _ := lo.Find(f.Classes, func(class *awsv1.EC2NodeClass) bool { return class.Name == apis.ClassName(pool) })
	return class
}

// PoolsOf returns the pools that use a class.
func (f Fleet) PoolsOf(class *awsv1.EC2NodeClass) []*karpv1.NodePool {
	return lo.Filter(f.Pools, func(pool *karpv1.NodePool, _ int) bool { return apis.ClassName(pool) == class.Name })
}
