package whynode

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	autoscalingv1beta1 "sigs.k8s.io/karpenter/pkg/apis/autoscaling/v1beta1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	karpv1alpha1 "sigs.k8s.io/karpenter/pkg/apis/v1alpha1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// unsimulated is what the controller takes into account and the simulator does not. A verdict that one of these could
// overturn is given as unknown.
type unsimulated struct {
	overlays []*karpv1alpha1.NodeOverlay
	// buffers are those that hold room now.
	buffers []*autoscalingv1beta1.CapacityBuffer
	// overlayErr and bufferErr are set if the kind is served and could not be listed.
	overlayErr, bufferErr error
	// repricing has, for each pool that was looked at, an overlay that changes its prices, or nil.
	repricing map[string]*karpv1alpha1.NodeOverlay
}

func readUnsimulated(ctx context.Context, c *cluster) *unsimulated {
	u := &unsimulated{repricing: map[string]*karpv1alpha1.NodeOverlay{}}
	if on, known := c.gate("NodeOverlay"); on || !known {
		u.overlays, u.overlayErr = snapshot.All[karpv1alpha1.NodeOverlay](ctx, c.snapshot)
	}
	if on, known := c.gate("CapacityBuffer"); on || !known {
		u.buffers, u.bufferErr = snapshot.All[autoscalingv1beta1.CapacityBuffer](ctx, c.snapshot)
	}
	u.buffers = lo.Filter(u.buffers, func(b *autoscalingv1beta1.CapacityBuffer, _ int) bool { return lo.FromPtr(b.Status.Replicas) > 0 })
	u.overlayErr, u.bufferErr = ignoreNotServed(u.overlayErr), ignoreNotServed(u.bufferErr)
	return u
}

func ignoreNotServed(err error) error {
	return lo.Ternary(meta.IsNoMatchError(err) || apierrors.IsNotFound(err), nil, err)
}

// doubt returns found, or else an unknown verdict that says what could overturn it.
func (s *simulator) doubt(m *fleetNode, drifted bool, found move) move {
	if found.verdict == Undecided {
		return found
	}
	pods := lo.Filter(m.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
	reasons := slices.Concat(s.overlaidPrices(found), s.overlaidResources(pods, found))
	// These only take room away, and a drifted node gets whatever new nodes it needs.
	if found.verdict != Keep && !drifted {
		reasons = slices.Concat(reasons, s.buffered(), s.spreadByDefault(pods))
	}
	return lo.Ternary(len(reasons) == 0, found, move{verdict: Undecided, reasons: reasons})
}

func (s *simulator) overlaidPrices(found move) []nodecause.Reason {
	if on, _ := s.gate("NodeOverlay"); on && s.overlayErr != nil && len(found.pricedPools) > 0 {
		return []nodecause.Reason{{Cause: nodecause.PriceUnknown, Source: s.setting(gatesVariable),
			Message: fmt.Sprintf("The answer turns on prices, which NodeOverlays may change, and those cannot be read: %s.", s.overlayErr)}}
	}
	for _, pool := range found.pricedPools {
		if !lo.HasKey(s.repricing, pool) {
			s.repricing[pool], _ = lo.Find(s.overlays, func(o *karpv1alpha1.NodeOverlay) bool {
				return (o.Spec.Price != nil || o.Spec.PriceAdjustment != nil) && s.byPool[pool].selectedBy(o)
			})
		}
		if overlay := s.repricing[pool]; overlay != nil {
			return []nodecause.Reason{{Cause: nodecause.PriceUnknown, Source: ofOverlay(overlay, lo.Ternary(overlay.Spec.Price != nil, "spec.price", "spec.priceAdjustment")),
				Message: fmt.Sprintf("The answer turns on the prices of NodePool %s, which NodeOverlay %s changes. Overlays are not applied here.", pool, overlay.Name)}}
		}
	}
	return nil
}

// overlaidResources matter only on a new node. One that exists shows what it has.
func (s *simulator) overlaidResources(pods []*corev1.Pod, found move) []nodecause.Reason {
	if found.verdict == Delete || len(s.overlays) == 0 {
		return nil
	}
	requests := resources.RequestsForPods(pods...)
	for _, overlay := range s.overlays {
		for name := range overlay.Spec.Capacity {
			// Huge pages are taken out of a type's memory.
			shrinks := found.verdict == Replace && strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix) &&
				slices.ContainsFunc(found.pricedPools, func(pool string) bool { return s.byPool[pool].selectedBy(overlay) })
			if shrinks || lo.HasKey(requests, name) {
				return []nodecause.Reason{{Cause: nodecause.Unknown, Source: ofOverlay(overlay, fmt.Sprintf("spec.capacity[%s]", name)),
					Message: fmt.Sprintf("Which new node would hold its pods turns on the %s that NodeOverlay %s adds. Overlays are not applied here.", name, overlay.Name)}}
			}
		}
	}
	return nil
}

func ofOverlay(overlay *karpv1alpha1.NodeOverlay, field string) diagnose.Source {
	return diagnose.Source{Kind: "NodeOverlay", Name: overlay.Name, Field: field}
}

// selectedBy tells whether the overlay may apply to a type that the pool can launch.
func (m *poolTypes) selectedBy(overlay *karpv1alpha1.NodeOverlay) bool {
	selects := scheduling.NewNodeSelectorRequirements(lo.Map(overlay.Spec.Requirements, func(r karpv1alpha1.NodeSelectorRequirement, _ int) corev1.NodeSelectorRequirement {
		return r.DeepCopy().AsNodeSelectorRequirement()
	})...)
	pool := apis.Requirements(m.pool)
	pool.Add(scheduling.NewRequirement(karpv1.NodePoolLabelKey, corev1.NodeSelectorOpIn, m.pool.Name))
	return pool.Intersects(selects) == nil && slices.ContainsFunc(m.all, func(t *cloudprovider.InstanceType) bool {
		return t.Requirements.Intersects(selects) == nil && t.Requirements.Intersects(pool) == nil
	})
}

func (s *simulator) buffered() []nodecause.Reason {
	const opening = "Its pods do not need it, but "
	if on, _ := s.gate("CapacityBuffer"); on && s.bufferErr != nil {
		return []nodecause.Reason{{Cause: nodecause.Unknown, Source: s.setting(gatesVariable), Message: fmt.Sprintf(opening+"a CapacityBuffer may, and those cannot be read: %s.", s.bufferErr)}}
	}
	return lo.Map(lo.Slice(s.buffers, 0, 1), func(b *autoscalingv1beta1.CapacityBuffer, _ int) nodecause.Reason {
		source := diagnose.Source{Kind: "CapacityBuffer", Namespace: b.Namespace, Name: b.Name, Field: "status.replicas"}
		return nodecause.Reason{Cause: nodecause.Unknown, Source: source, Message: opening + source.Object.String() + " may. Only the controller knows on which nodes a buffer keeps its room.",
			Fix: "If the node stays, shrink or delete the buffer.", Cost: "New pods wait for a launch."}
	})
}

// spreadByDefault is for the constraints that the controller adds to each pod that has none of its own.
func (s *simulator) spreadByDefault(pods []*corev1.Pod) []nodecause.Reason {
	const variable = "SCHEDULER_CONFIG"
	pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool { return len(pod.Spec.TopologySpreadConstraints) == 0 })
	if len(pods) == 0 || !strings.Contains(s.controller.Variables[variable], string(corev1.DoNotSchedule)) {
		return nil
	}
	return []nodecause.Reason{{Cause: nodecause.Unknown, Source: s.setting(variable),
		Message: fmt.Sprintf("The controller's default topology spread, which is not applied here, may leave no place for %s.", nodecause.PodNames(pods))}}
}

// claimsDevices is for pods with DRA claims. The simulator finds no place for them, and by default neither does Karpenter.
func (s *simulator) claimsDevices(pods []*corev1.Pod) nodecause.Reason {
	const variable = "IGNORE_DRA_REQUESTS"
	reason := nodecause.Reason{Cause: nodecause.Unknown, Source: nodecause.OfPod(pods[0], "spec.resourceClaims")}
	names := nodecause.PodNames(pods)
	switch {
	case s.controller.Deployment == "":
		reason.Message = fmt.Sprintf("Karpenter moves %s, with DRA claims, only if %s is false, and the controller's setting could not be read.", names, variable)
	case !s.switchedOn(variable, true):
		reason.Message = fmt.Sprintf("Whether there is another place for %s turns on the devices that DRA claims would get, which only the controller works out.", names)
	default:
		reason.Cause, reason.Message = nodecause.PodFitsNowhere, fmt.Sprintf("Karpenter finds no place for %s: it does not schedule DRA claims while %s is true.", names, variable)
		reason.Fix, reason.Cost = "Turn on DRA in Karpenter's settings, or drain the node yourself.", "Karpenter's support for DRA is not yet stable."
	}
	return reason
}

// unread are the kinds that could matter, and could not be listed.
func (u *unsimulated) unread() []string {
	return lo.FilterMap([]error{u.overlayErr, u.bufferErr}, func(err error, _ int) (string, bool) {
		return fmt.Sprint("objects that may change these answers: ", err), err != nil
	})
}
