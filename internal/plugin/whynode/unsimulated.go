package whynode

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	autoscalingv1beta1 "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// unsimulated is what the controller takes into account and the simulation does not. A verdict that one of these could
// overturn is given as unknown.
type unsimulated struct {
	// buffers are those that hold room now. bufferErr is set if the kind is served and could not be listed.
	buffers   []*autoscalingv1beta1.CapacityBuffer
	bufferErr error
	// priceDoubts is by pool.
	priceDoubts map[string]string
}

func readUnsimulated(ctx context.Context, c *cluster) *unsimulated {
	u := &unsimulated{priceDoubts: map[string]string{}}
	if on, known := c.Controller.Gate("CapacityBuffer"); on || !known {
		all, err := snapshot.All[autoscalingv1beta1.CapacityBuffer](ctx, c.Snapshot)
		u.buffers = lo.Filter(all, func(b *autoscalingv1beta1.CapacityBuffer, _ int) bool { return lo.FromPtr(b.Status.Replicas) > 0 })
		if !snapshot.IsNotServed(err) {
			u.bufferErr = err
		}
	}
	return u
}

// doubt returns found, or else an unknown verdict that says what could overturn it.
func (s *simulation) doubt(drifted bool, found move) move {
	if found.verdict == Undecided {
		return found
	}
	reasons := s.doubtfulPrices(found.pricedPools)
	// Buffers only take room away, and a drifted node gets whatever new nodes it needs.
	if found.verdict != Keep && !drifted {
		reasons = append(reasons, s.buffered()...)
	}
	return lo.Ternary(len(reasons) == 0, found, move{verdict: Undecided, reasons: reasons})
}

func (s *simulation) doubtfulPrices(pools []string) []nodecause.Reason {
	for _, pool := range pools {
		if !lo.HasKey(s.priceDoubts, pool) {
			s.priceDoubts[pool] = s.PriceDoubt(s.byPool[pool].all)
		}
		if doubt := s.priceDoubts[pool]; doubt != "" {
			return []nodecause.Reason{{Cause: nodecause.PriceUnknown, Source: nodecause.OfPool(s.pools[pool], ""),
				Message: fmt.Sprintf("The answer turns on the prices of NodePool %s. %s.", pool, doubt)}}
		}
	}
	return nil
}

func (s *simulation) buffered() []nodecause.Reason {
	const opening = "Its pods do not need it, but "
	if on, _ := s.Controller.Gate("CapacityBuffer"); on && s.bufferErr != nil {
		return []nodecause.Reason{{Cause: nodecause.Unknown, Source: nodecause.OfSetting(s.Controller.Deployment, running.GatesVariable), Message: fmt.Sprintf(opening+"a CapacityBuffer may, and those cannot be read: %s.", s.bufferErr)}}
	}
	return lo.Map(lo.Slice(s.buffers, 0, 1), func(b *autoscalingv1beta1.CapacityBuffer, _ int) nodecause.Reason {
		source := diagnose.Source{Kind: "CapacityBuffer", Namespace: b.Namespace, Name: b.Name, Field: "status.replicas"}
		return nodecause.Reason{Cause: nodecause.Unknown, Source: source, Message: opening + source.String() + " may. Only the controller knows on which nodes a buffer keeps its room.",
			Fix: "If the node stays, shrink or delete the buffer.", Cost: "New pods wait for a launch."}
	})
}

// claimsDevices is for pods with DRA claims. The simulation finds no place for them, and by default neither does Karpenter.
func (s *simulation) claimsDevices(pods []*corev1.Pod) nodecause.Reason {
	const variable = running.DRAVariable
	reason := nodecause.Reason{Cause: nodecause.Unknown, Source: nodecause.OfPod(pods[0], "spec.resourceClaims")}
	names := nodecause.PodNames(pods)
	switch {
	case s.Controller.Deployment == "":
		reason.Message = fmt.Sprintf("Karpenter moves %s, with DRA claims, only if %s is false, and the controller's setting could not be read.", names, variable)
	case s.allocatesDevices:
		reason.Message = fmt.Sprintf("Whether there is another place for %s turns on the devices that DRA claims would get, which only the controller works out.", names)
	default:
		reason.Cause, reason.Message = nodecause.PodFitsNowhere, fmt.Sprintf("Karpenter finds no place for %s: it does not schedule DRA claims while %s is true.", names, variable)
		reason.Fix, reason.Cost = "Turn on DRA in Karpenter's settings, or drain the node yourself.", "Karpenter's support for DRA is not yet stable."
	}
	return reason
}
