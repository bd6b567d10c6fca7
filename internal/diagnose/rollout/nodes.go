package rollout

// This file tells whether the pool's new nodes launch and join.

import (
	"fmt"
	"slices"
	"strings"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// launchTime lets Karpenter try again after an error that passes, such as throttling.
	launchTime = time.Minute
	// mostFailures allows for EC2 being out of one or two offerings.
	mostFailures = 3
	// retryAfter is the pause before a roll that its nodes have halted launches one more.
	retryAfter = 5 * time.Minute
	// untried is the reason of a condition that no controller has set.
	untried = "AwaitingReconciliation"
	// detailLimit keeps a message from EC2 or a kubelet from crowding out the rest of an event.
	detailLimit = 300
)

// nodeTrouble returns the evidence that new nodes do not start, or "".
func (r *Record) nodeTrouble(f Facts) string {
	if evidence := r.failingClaim(f); evidence != "" {
		return evidence
	}
	if r.Failures >= mostFailures {
		return fmt.Sprintf("Karpenter gave up %d replacements in a row before a new node was ready. EC2 may have no capacity: see the events of the pool's NodeClaims.", r.Failures)
	}
	return ""
}

// failingClaim overlooks a claim if one that is no older has started: that is one bad machine, and no bad image.
func (r *Record) failingClaim(f Facts) string {
	current := f.current()
	for _, claim := range current {
		if initialized(claim) || claim.CreationTimestamp.Time.Before(r.Started) {
			continue
		}
		outdone := slices.ContainsFunc(current, func(other *karpv1.NodeClaim) bool {
			return !other.CreationTimestamp.Before(&claim.CreationTimestamp) && initialized(other)
		})
		if evidence := failureOf(claim, f.Now); evidence != "" && !outdone {
			return evidence
		}
	}
	return ""
}

// failureOf is for a claim that is not initialized.
func failureOf(claim *karpv1.NodeClaim, now time.Time) string {
	age, allowed := now.Sub(claim.CreationTimestamp.Time), diagnose.StartupTime(claim.Labels)
	launched := conditionOf(claim, karpv1.ConditionTypeLaunched)
	switch {
	case !launched.IsTrue() && launched.Reason != "" && launched.Reason != untried && age > launchTime:
		return fmt.Sprintf("NodeClaim %s does not launch: %s.", claim.Name, detail(launched.Message))
	case age <= allowed || !launched.IsTrue():
		return ""
	case !apis.Holds(claim, karpv1.ConditionTypeRegistered):
		return fmt.Sprintf("The instance of NodeClaim %s has not joined the cluster in %.0f minutes.", claim.Name, allowed.Minutes())
	}
	return fmt.Sprintf("The node of NodeClaim %s has joined, but is not ready after %.0f minutes: %s.", claim.Name, allowed.Minutes(),
		detail(conditionOf(claim, karpv1.ConditionTypeInitialized).Message))
}

func detail(message string) string {
	return strings.TrimSuffix(text.Line(text.WithoutUserData(message), detailLimit), ".")
}

// startedSince tells whether a new node has become ready since then.
func startedSince(f Facts, since time.Time) bool {
	return slices.ContainsFunc(f.current(), func(claim *karpv1.NodeClaim) bool {
		ready := conditionOf(claim, karpv1.ConditionTypeInitialized)
		return ready.IsTrue() && ready.LastTransitionTime.After(since)
	})
}

// mayRetry tells whether a roll that its nodes have halted should launch one more, which is how it learns that they
// start again. No pod is at risk: Karpenter drains a node only once its replacement is ready.
func (r *Record) mayRetry(f Facts) bool {
	return r.HaltedBy(NodesNotStarting) && r.atRest() && r.failingClaim(f) == "" &&
		f.Now.Sub(r.Moved) >= retryAfter && f.Now.Sub(r.Halt.Since) >= retryAfter
}
