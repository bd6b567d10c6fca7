package plan

// This file has what the annotations plumbline/rollout and plumbline/max-age add to a plan.

import (
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/settings"
)

// MaxAgeField is the field of a node's reason when it drifts for its age.
const MaxAgeField = "metadata.annotations." + apis.MaxAgeAnnotation

// ageAt is the time at which nodes' ages count, or zero under a controller that does not heed max-age.
func (s *scenario) ageAt(gates settings.Gates) time.Time {
	return lo.Ternary(gates.Rollouts, s.snapshot.Clock.Now(), time.Time{})
}

// noteAge adds a cause that Karpenter's mark hides behind another, so that the change is not blamed for it.
func (q *inquiry) noteAge(today *karpv1.NodePool) {
	if at, ages := apis.AgesOutAt(today, q.claim); ages && !q.ageAt(q.from).Before(at) {
		q.drifted = lo.Union(q.drifted, []drift.Finding{{Cause: drift.MaxAge}})
	}
}

// withOrder adds the order of a pool that has opted in. nodes are in the order of the claims.
func (s *scenario) withOrder(pace Pace, pool *karpv1.NodePool, nodes []Node) Pace {
	if pace.Rollout, _ = apis.RolloutModeOf(pool); pace.Rollout == "" || !s.to.Rollouts {
		pace.Rollout = ""
		return pace
	}
	pace.Message += lo.Ternary(pace.Closed(), "; then one node first", "; one node first")
	if pace.Rollout != apis.ByZone {
		return pace
	}
	for i, claim := range s.claims {
		if apis.PoolName(claim) == pool.Name && slices.ContainsFunc(nodes[i].Reasons, Reason.drifts) && rollout.ZoneOf(claim) != "" {
			pace.Zones = append(pace.Zones, rollout.ZoneOf(claim))
		}
	}
	slices.Sort(pace.Zones)
	if pace.Zones = slices.Compact(pace.Zones); len(pace.Zones) > 1 {
		pace.Message += "; by zone: " + strings.Join(pace.Zones, ", then ")
	}
	return pace
}
