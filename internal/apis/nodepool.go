package apis

import (
	"github.com/awslabs/operatorpkg/status"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// Requirements returns what a pool's template says of its nodes' labels, by its requirements and by its own labels.
func Requirements(pool *karpv1.NodePool) scheduling.Requirements {
	requirements := scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...)
	requirements.Add(scheduling.NewLabelRequirements(pool.Spec.Template.Labels).Values()...)
	return requirements
}

// PoolName returns "" for a claim that belongs to no pool.
func PoolName(claim *karpv1.NodeClaim) string { return claim.Labels[karpv1.NodePoolLabelKey] }

// Holds tells whether one of a claim's conditions is True.
func Holds(claim *karpv1.NodeClaim, conditionType string) bool {
	return claim.StatusConditions(status.WithObservedOnly()).IsTrue(conditionType)
}
