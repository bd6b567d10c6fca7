package node

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/upstream"
)

// Removal is why a node was removed. The values are in events and logs: they may be added to, but never renamed.
type Removal string

// The removals. docs/nodes.md describes each.
const (
	RemovedConsolidated     Removal = "Consolidated"
	RemovedEmpty            Removal = "Empty"
	RemovedDrifted          Removal = "Drifted"
	RemovedExpired          Removal = "Expired"
	RemovedSpotInterrupted  Removal = "SpotInterrupted"
	RemovedInterrupted      Removal = "Interrupted"
	RemovedRepaired         Removal = "Repaired"
	RemovedLaunchFailed     Removal = "LaunchFailed"
	RemovedInstanceGone     Removal = "InstanceGone"
	RemovedScaledDown       Removal = "ScaledDown"
	RemovedReservationEnded Removal = "ReservationEnded"
	RemovedPoolDeleted      Removal = "NodePoolDeleted"
	RemovedManually         Removal = "Manual"
	RemovedUnknown          Removal = "Unknown"
)

// Deletion is what the controller saw of the deletion of a claim.
type Deletion struct {
	// Witnessed is false if it began before this controller did.
	Witnessed bool
	// ByKarpenter is set if one of Karpenter's controllers asked for it, and Controller is that one's name.
	ByKarpenter bool
	Controller  string
	// Warning is the reason of the last warning about the instance that Karpenter published before, and Detail its text.
	Warning, Detail string
	// NodeDown is set if the claim's Node was not Ready by then.
	NodeDown bool
	// PoolGone is set if the claim's pool has been deleted.
	PoolGone bool
}

type wording struct {
	removal Removal
	message string
}

var (
	// byDisruptionReason is keyed by the reason of a claim's DisruptionReason condition.
	byDisruptionReason = map[karpv1.DisruptionReason]wording{
		karpv1.DisruptionReasonUnderutilized: {RemovedConsolidated, "Its pods fit on other nodes, or on a cheaper one."},
		karpv1.DisruptionReasonEmpty:         {RemovedEmpty, "It ran no pods but those of DaemonSets."},
		karpv1.DisruptionReasonDrifted:       {RemovedDrifted, ""},
		upstream.DisruptionReasonUnhealthy:   repaired,
	}
	repaired    = wording{RemovedRepaired, "Node repair found it unhealthy."}
	nodeDeleted = wording{RemovedManually, "Its Node was deleted, and not by Karpenter."}

	// byController is keyed by the name that the controller puts in its context. That of node termination puts none.
	byController = map[string]wording{
		"":                               nodeDeleted,
		"node.termination":               nodeDeleted,
		"node.health":                    repaired,
		"nodeclaim.reboot":               {RemovedRepaired, "A reboot did not mend it."},
		"interruption.instancestatus":    {RemovedRepaired, "EC2's status checks failed, or it scheduled maintenance."},
		"nodeclaim.garbagecollection":    {RemovedInstanceGone, "Its instance was terminated outside Karpenter."},
		"static.deprovisioning":          {RemovedScaledDown, "The pool had more nodes than its spec.replicas."},
		"capacityreservation.expiration": {RemovedReservationEnded, "Its capacity block was about to end."},
	}
	// byWarning is keyed by the reason of the event that the interruption controller publishes before it deletes a claim.
	byWarning = map[string]wording{
		"SpotInterrupted":                        {RemovedSpotInterrupted, "EC2 took the spot instance back."},
		"InstanceUnhealthy":                      {RemovedInterrupted, "AWS Health announced maintenance of the instance."},
		"InstanceStopping":                       {RemovedInstanceGone, "Its instance was stopped outside Karpenter."},
		"InstanceTerminating":                    {RemovedInstanceGone, "Its instance was terminated outside Karpenter."},
		"CapacityReservationInstanceInterrupted": {RemovedReservationEnded, "The owner of its capacity reservation took it back."},
	}
)

// PrecedesDeletion tells whether an event with this reason says why its claim is about to be deleted.
func PrecedesDeletion(eventReason string) bool {
	_, interruption := byWarning[eventReason]
	return interruption || eventReason == events.InsufficientCapacityError
}

// WhyRemoved returns the reason for a claim's removal, and a sentence on it. For drift, the sentence is left to [Drift].
func WhyRemoved(claim *karpv1.NodeClaim, d Deletion, now time.Time) (Removal, string) {
	var found wording
	switch {
	case !d.Witnessed:
		found = inferRemoval(claim, now)
	case !d.ByKarpenter && d.PoolGone:
		found = wording{RemovedPoolDeleted, "Its NodePool was deleted."}
	case !d.ByKarpenter:
		found = wording{RemovedManually, "Its NodeClaim was deleted, and not by Karpenter. The API server's audit log says by whom."}
	case strings.HasPrefix(d.Controller, "disruption"):
		found = disrupted(claim)
	case d.Controller == "nodeclaim.expiration":
		found = expired(claim)
	case d.Controller == "nodeclaim.lifecycle":
		found = failedLaunch(claim, d)
	case d.Controller == "interruption":
		found = cmp.Or(byWarning[d.Warning], wording{RemovedInterrupted, "EC2 sent a notice about the instance."})
	case byController[d.Controller] == nodeDeleted && d.NodeDown:
		found = wording{RemovedUnknown, "Its Node was deleted while it was not Ready: by hand, or by the cloud controller after its instance was terminated outside Karpenter."}
	default:
		found = byController[d.Controller]
	}
	found = cmp.Or(found, wording{RemovedUnknown, fmt.Sprintf("Karpenter's controller %s deleted it.", d.Controller)})
	return found.removal, found.message
}

func disrupted(claim *karpv1.NodeClaim) wording {
	return byDisruptionReason[karpv1.DisruptionReason(Condition(claim, karpv1.ConditionTypeDisruptionReason).Reason)]
}

func expired(claim *karpv1.NodeClaim) wording {
	return wording{RemovedExpired, fmt.Sprintf("It reached its expireAfter of %s.", claim.Spec.ExpireAfter.Duration)}
}

func failedLaunch(claim *karpv1.NodeClaim, d Deletion) wording {
	launched := Condition(claim, karpv1.ConditionTypeLaunched)
	switch {
	case launched.IsTrue():
		return wording{RemovedLaunchFailed, "Its instance was launched, and did not register in time."}
	case d.Detail != "":
		return wording{RemovedLaunchFailed, "No instance was launched: " + strings.TrimPrefix(d.Detail, "NodeClaim "+claim.Name+" event: ")}
	case launched.Reason != "" && launched.Reason != awaiting:
		return wording{RemovedLaunchFailed, fmt.Sprintf("No instance was launched: %s (%s).", launched.Message, launched.Reason)}
	}
	return wording{RemovedLaunchFailed, "No instance was launched. The usual cause is an EC2NodeClass that is not Ready."}
}

// inferRemoval goes by what the claim itself shows.
func inferRemoval(claim *karpv1.NodeClaim, now time.Time) wording {
	if found := disrupted(claim); found.removal != "" {
		return found
	}
	if claim.DeletionTimestamp != nil {
		now = claim.DeletionTimestamp.Time
	}
	if life := claim.Spec.ExpireAfter.Duration; life != nil && now.Sub(claim.CreationTimestamp.Time) >= *life {
		return expired(claim)
	}
	return wording{RemovedUnknown, "Its deletion began before this controller started, and was not for consolidation, drift or expiry."}
}

// Identity names a claim's node, and gives its type, zone and age.
func Identity(claim *karpv1.NodeClaim, now time.Time) string {
	name := "NodeClaim " + claim.Name
	if claim.Status.NodeName != "" {
		name = fmt.Sprintf("Node %s of %s", claim.Status.NodeName, name)
	}
	machine := "no instance"
	if claim.Status.ProviderID != "" {
		machine = fmt.Sprintf("%s, %s, %s", claim.Labels[corev1.LabelInstanceTypeStable], claim.Labels[karpv1.CapacityTypeLabelKey], claim.Labels[corev1.LabelTopologyZone])
	}
	return fmt.Sprintf("%s (%s, %s old)", name, machine, duration.HumanDuration(max(now.Sub(claim.CreationTimestamp.Time), 0)))
}
