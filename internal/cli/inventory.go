package cli

import (
	"context"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/pkg/check"
)

// inventory is the cluster's pools, classes and nodes, each in order of name.
type inventory struct {
	pools   []*karpv1.NodePool
	classes []*awsv1.EC2NodeClass
	nodes   []*corev1.Node
}

func readInventory(ctx context.Context, reader client.Reader) (inventory, error) {
	var pools karpv1.NodePoolList
	if err := reader.List(ctx, &pools); err != nil {
		return inventory{}, listError("NodePools", err)
	}
	var classes awsv1.EC2NodeClassList
	if err := reader.List(ctx, &classes); err != nil {
		return inventory{}, listError("EC2NodeClasses", err)
	}
	var nodes corev1.NodeList
	if err := reader.List(ctx, &nodes); err != nil {
		return inventory{}, listError("Nodes", err)
	}
	return inventory{lo.ToSlicePtr(pools.Items), lo.ToSlicePtr(classes.Items), lo.ToSlicePtr(nodes.Items)}, nil
}

// classOf returns nil if the pool's class does not exist, or is not an EC2NodeClass.
func (in inventory) classOf(pool *karpv1.NodePool) *awsv1.EC2NodeClass {
	class, _ := lo.Find(in.classes, func(class *awsv1.EC2NodeClass) bool { return class.Name == check.ClassName(pool) })
	return class
}

func (in inventory) poolsOf(class *awsv1.EC2NodeClass) []*karpv1.NodePool {
	return lo.Filter(in.pools, func(pool *karpv1.NodePool, _ int) bool { return check.ClassName(pool) == class.Name })
}
