package node

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
)

// deadline is when Karpenter stops waiting for a Deleting node's pods and volumes. It is zero if it never does.
func (s Subject) deadline() time.Time {
	if stamped, err := time.Parse(time.RFC3339, s.Claim.Annotations[karpv1.NodeClaimTerminationTimestampAnnotationKey]); err == nil {
		return stamped
	}
	if period := s.Claim.Spec.TerminationGracePeriod; period != nil {
		return s.Claim.DeletionTimestamp.Add(period.Duration)
	}
	return time.Time{}
}

// GracePeriod says in a sentence when a Deleting node's drain is cut short.
func (s Subject) GracePeriod() string {
	switch deadline := s.deadline(); {
	case deadline.IsZero():
		return "It has no terminationGracePeriod, so Karpenter waits without limit."
	case deadline.After(s.Now):
		return "Its grace period ends in " + s.until(deadline) + ". Karpenter deletes the pods that are left by then."
	default:
		return "Its grace period ended " + s.since(deadline) + " ago."
	}
}

// Drain says what a Deleting node waits for. attachments are the node's.
func Drain(s Subject, pdbs pdb.Limits, attachments []*storagev1.VolumeAttachment) []Reason {
	now := clocktesting.NewFakeClock(s.Now)
	s.Pods = lo.Filter(s.Pods, func(pod *corev1.Pod, _ int) bool { return podutils.IsWaitingEviction(pod, now) })
	slow, deadline := s.Now.Sub(s.Claim.DeletionTimestamp.Time) > stageTimeout, s.deadline()
	var protected, reasons []Reason
	worded := map[budgets.Blocker]bool{}
	for _, pod := range s.Pods {
		// The node's own annotation does not hold up a drain.
		blockers := budgets.Blockers(&corev1.Node{}, []*corev1.Pod{pod}, pdbs, s.Now)
		for _, blocker := range blockers {
			if worded[blocker] {
				continue
			}
			worded[blocker] = true
			reason := Subject{Claim: s.Claim, Pods: s.Pods, Now: s.Now}.protection(blocker, pdbs)
			reason.Until = lo.Earliest(lo.Compact([]time.Time{reason.Until, deadline})...)
			reason.Fault = reason.Fault || reason.Until.IsZero()
			protected = append(protected, reason)
		}
		if len(blockers) == 0 {
			reasons = append(reasons, s.leaving(pod, slow && !lo.SomeBy(s.Pods, podutils.IsTerminating)))
		}
	}
	if !apis.Holds(s.Claim, karpv1.ConditionTypeVolumesDetached) && (deadline.IsZero() || deadline.After(s.Now)) {
		for _, attachment := range attachments {
			if attachment.Spec.Source.PersistentVolumeName != nil {
				reasons = append(reasons, attached(attachment, deadline, slow && len(s.Pods) == 0))
			}
		}
	}
	if reasons = append(lo.Uniq(protected), reasons...); len(reasons) == 0 {
		return []Reason{s.lastStep(slow)}
	}
	return reasons
}

func (s Subject) leaving(pod *corev1.Pod, overdue bool) Reason {
	reason := Reason{Cause: PodLeaving, Source: OfPod(pod, "")}
	if !podutils.IsTerminating(pod) {
		reason.Message = reason.String() + " has yet to be evicted. Critical pods and those of DaemonSets go last."
		if reason.Fault = overdue; overdue {
			reason.Fix = "If no other pod is ahead of it, look in the controller's log for an eviction that a webhook refuses."
		}
		return reason
	}
	reason.Field, reason.Until = "spec.terminationGracePeriodSeconds", pod.DeletionTimestamp.Time
	reason.Message = fmt.Sprintf("%s is shutting down, and is killed in %s.", reason.Object, s.until(reason.Until))
	return reason
}

func attached(attachment *storagev1.VolumeAttachment, deadline time.Time, overdue bool) Reason {
	reason := Reason{Cause: VolumeAttached, Source: diagnose.Source{Kind: "VolumeAttachment", Name: attachment.Name}, Until: deadline, Fault: overdue,
		Message: fmt.Sprintf("PersistentVolume %s is still attached.", *attachment.Spec.Source.PersistentVolumeName),
		Fix:     fmt.Sprintf("If it stays once its pod has gone, check the controller of the driver %s.", attachment.Spec.Attacher)}
	if failure := attachment.Status.DetachError; failure != nil {
		reason.Field, reason.Fault = "status.detachError", true
		reason.Message += " Detaching fails: " + text.Truncate(failure.Message, longestQuote)
	}
	return reason
}

// lastStep is for a node with no pods or volumes left.
func (s Subject) lastStep(slow bool) Reason {
	// Karpenter removes its own finalizers once the instance has gone, the Node's first.
	holder, kind := &s.Claim.ObjectMeta, "NodeClaim"
	if s.Node != nil {
		holder, kind = &s.Node.ObjectMeta, "Node"
	}
	if foreign := othersFinalizers(holder); len(foreign) > 0 {
		source := diagnose.Source{Kind: kind, Name: holder.Name, Field: "metadata.finalizers"}
		return Reason{Cause: Finalizer, Source: source, Fault: slow, Message: fmt.Sprintf("%s has the finalizer %s.", source.Object, strings.Join(foreign, ", ")),
			Fix: "Check the controller that owns it, or remove it.", Cost: "What that controller would have cleaned up stays behind."}
	}
	reason := Reason{Cause: Instance, Source: OfClaim(s.Claim, "status.conditions[InstanceTerminating]"), Fault: slow, Message: "The node is drained, and EC2 is terminating the instance."}
	if !apis.Holds(s.Claim, karpv1.ConditionTypeInstanceTerminating) {
		reason.Message = "No pod or volume is in the way, and Karpenter has yet to terminate the instance."
		reason.Fix = "If this lasts, look in the controller's log for a TerminateInstances call that EC2 refuses."
	}
	return reason
}

// othersFinalizers returns none while Karpenter's own is there, as that is what the object waits for first.
func othersFinalizers(object *metav1.ObjectMeta) []string {
	if object.DeletionTimestamp.IsZero() || slices.Contains(object.Finalizers, karpv1.TerminationFinalizer) {
		return nil
	}
	return object.Finalizers
}
