package plan

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
)

// surplus returns, by claim, the reasons that come of lowering a static pool's replicas.
//
// Karpenter deletes claims that are not launched, then empty nodes, then those with no do-not-disrupt pod. Within each
// of those ranks it goes by chance, or by costs that move with every pod, so a rank that loses only some is Unknown.
func (s *scenario) surplus(ctx context.Context) (map[string][]Reason, error) {
	reasons := map[string][]Reason{}
	for object, e := range s.edits {
		pool := s.after.pools[object.Name]
		if !e.touches("spec.replicas") || pool.Spec.Replicas == nil {
			continue
		}
		claims := lo.Filter(s.claims, func(claim *karpv1.NodeClaim, _ int) bool {
			return apis.PoolName(claim) == pool.Name && claim.DeletionTimestamp.IsZero()
		})
		excess := len(claims) - int(*pool.Spec.Replicas)
		if excess <= 0 {
			continue
		}
		if err := s.readWorkloads(ctx); err != nil {
			return nil, err
		}
		ranks := lo.GroupBy(claims, s.deprovisioningRank)
		for rank := 0; excess > 0; rank++ {
			reason := Reason{Object: object, Field: "spec.replicas", Action: Delete,
				Message: fmt.Sprintf("The pool shrinks from %d nodes to %d, whatever its budgets say.", len(claims), *pool.Spec.Replicas)}
			if len(ranks[rank]) > excess {
				reason.Action = Unknown
				reason.Message += fmt.Sprintf(" Karpenter picks %d of these %d to delete.", excess, len(ranks[rank]))
			}
			for _, claim := range ranks[rank] {
				reasons[claim.Name] = []Reason{reason}
			}
			excess -= len(ranks[rank])
		}
	}
	return reasons, nil
}

func (f *fleet) deprovisioningRank(claim *karpv1.NodeClaim) int {
	pods := f.podsOf(claim)
	switch {
	case claim.Status.ProviderID == "":
		return 0
	case lo.SomeBy(pods, func(pod *corev1.Pod) bool { return podutils.IsDoNotDisruptActive(pod, f.snapshot.Clock, nil) }):
		return 3
	case lo.EveryBy(pods, podutils.IsOwnedByDaemonSet):
		return 1
	}
	return 2
}
