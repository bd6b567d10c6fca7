package node

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/plumbline/plumbline/internal/apis"
)

// spotNotice is the time from EC2's warning until it takes a spot instance back.
const spotNotice = 2 * time.Minute

// Expiry says when a node that is not yet being deleted expires. It returns nil if it never does.
func (s Subject) Expiry() *Reason {
	life := s.Claim.Spec.ExpireAfter.Duration
	if life == nil {
		return nil
	}
	end := s.Claim.CreationTimestamp.Add(*life).UTC()
	when := "It expires in " + s.until(end)
	if !end.After(s.Now) {
		when = "It expired " + s.since(end) + " ago"
	}
	message := fmt.Sprintf("%s, by its own expireAfter of %s. Karpenter then drains it, whatever the pool's budgets say.", when, duration.HumanDuration(*life))
	if s.Pool != nil {
		if now := s.Pool.Spec.Template.Spec.ExpireAfter.Duration; now == nil || *now != *life {
			message += fmt.Sprintf(" NodePool %s now has another expireAfter, which reaches only new nodes.", s.Pool.Name)
		}
	}
	return &Reason{Cause: Cause(RemovedExpired), Source: OfClaim(s.Claim, "spec.expireAfter"), Message: message, Until: end}
}

// RemovalOf reads the reason of Karpenter's disruption, or of a warning from EC2. It returns "" for any other.
func RemovalOf(reason string) (Removal, string) {
	found := cmp.Or(byDisruptionReason[karpv1.DisruptionReason(reason)], byWarning[reason])
	return found.removal, found.message
}

// WhyDeleting says why a Deleting node's deletion began, and how long it may take. recorded, detail and at are what
// events say of it, and may be empty. They count only where the claim itself does not tell.
func (s Subject) WhyDeleting(recorded Removal, detail string, at time.Time) (Removal, string) {
	found := inferRemoval(s.Claim, s.Now)
	switch {
	case recorded == RemovedSpotInterrupted:
		// EC2's deadline overrides any drain, whatever began it.
		taken := at.Add(spotNotice)
		if !taken.After(s.Now) {
			return recorded, fmt.Sprintf("EC2 sent a spot interruption warning, and was due to take the instance %s ago.", s.since(taken))
		}
		return recorded, fmt.Sprintf("EC2 sent a spot interruption warning, and takes the instance in about %s, whether or not its pods have left.", s.until(taken))
	case found.removal != RemovedUnknown:
	case recorded != "":
		found = wording{recorded, detail}
	case s.Claim.Labels[karpv1.NodePoolLabelKey] != "" && (s.Pool == nil || !s.Pool.DeletionTimestamp.IsZero()):
		found = wording{RemovedPoolDeleted, "Its NodePool was deleted."}
	case s.deletedByHand():
		found = wording{RemovedManually, "It was healthy, and neither its claim nor an event gives a reason of Karpenter's or EC2's. So most likely a person or another program deleted it; the API server's audit log says who."}
	default:
		return RemovedUnknown, fmt.Sprintf("That began %s ago, not for consolidation, drift or expiry, and no event says why. %s",
			s.since(s.Claim.DeletionTimestamp.Time), s.GracePeriod())
	}
	return found.removal, fmt.Sprintf("That began %s ago (%s). %s %s", s.since(s.Claim.DeletionTimestamp.Time), found.removal,
		cmp.Or(found.message, "It no longer matches its pool or its class."), s.GracePeriod())
}

// eventLife is how long an API server keeps events by default.
const eventLife = time.Hour

// deletedByHand rules out Karpenter's other reasons: a failed launch, a repair, an instance that is gone, a static
// pool's surplus, and an interruption, which only an event would show.
func (s Subject) deletedByHand() bool {
	if s.Node == nil || s.Pool == nil || !apis.Holds(s.Claim, karpv1.ConditionTypeRegistered) || nodeutils.GetCondition(s.Node, corev1.NodeReady).Status != corev1.ConditionTrue {
		return false
	}
	// Karpenter deletes the claim first.
	if s.Node.DeletionTimestamp.Before(s.Claim.DeletionTimestamp) {
		return true
	}
	return s.Pool.Spec.Replicas == nil && s.Now.Sub(s.Claim.DeletionTimestamp.Time) < eventLife
}
