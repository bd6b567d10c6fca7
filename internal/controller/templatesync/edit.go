package templatesync

import (
	"context"
	"time"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// edit writes the claim and then the node, updates the subject, and returns how soon to look again. The claim's record
// says what the node still needs, so a crash between the two writes loses nothing, even if the pool is edited again meanwhile.
func (c *Controller) edit(ctx context.Context, subject *nodetemplate.Subject, remembered *memory) (time.Duration, error) {
	// An overdue edit is judged afresh, as it goes in place after all if the pods stop coming.
	afresh := *subject
	afresh.Claim = nodetemplate.WithoutOverdue(subject.Claim)
	plan, err := fetch.Assess(ctx, c.kubeClient, afresh)
	if err != nil {
		return 0, err
	}
	claim := c.nextClaim(ctx, afresh, plan)
	if plan.Action == nodetemplate.Edit {
		if waits, err := c.mustWait(ctx, subject, remembered, claim); waits || err != nil {
			return arrivalRetry, err
		}
	}
	if claim != subject.Claim {
		if err := c.patchClaim(ctx, subject, remembered, claim); err != nil {
			return 0, err
		}
	}
	var retry time.Duration
	if plan.Reason != "" {
		c.recorder.Publish(replacementEvents(*subject, plan)...)
	}
	if plan.Harm != nil {
		retry = harmRetry
	}
	node, behind := nodetemplate.CatchUp(subject.Claim, subject.Node)
	if !behind {
		return retry, nil
	}
	result, err := c.patchNode(ctx, subject, remembered, node, byEdit)
	switch {
	case result.harm != nil:
		// This write brings the claim back here, to be judged afresh and to get its event.
		err = c.patchClaim(ctx, subject, remembered, nodetemplate.Withdraw(*subject))
	case result.retry > 0:
		retry = result.retry
	case err == nil && plan.Action == nodetemplate.Edit:
		c.recorder.Publish(editedEvent(subject.Pool))
	}
	return retry, err
}

// nextClaim returns the claim with the plan carried out. If there is nothing to write, that is the subject's own.
func (c *Controller) nextClaim(ctx context.Context, subject nodetemplate.Subject, plan nodetemplate.Plan) *karpv1.NodeClaim {
	switch {
	case nodetemplate.HidesDrift(subject, plan):
		return nodetemplate.Withdraw(subject)
	case plan.WritesClaim() && (plan.Action != nodetemplate.Edit || c.settled(ctx, subject.Pool)):
		return nodetemplate.Stamp(subject.Claim, plan)
	}
	return subject.Claim
}

// mustWait tells whether the edit that a stamped claim holds must wait for a pod, or for its turn to cordon.
// The shield hides the drift meanwhile, so an edit that has waited too long is marked, which leaves the node to Karpenter.
func (c *Controller) mustWait(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, stamped *karpv1.NodeClaim) (bool, error) {
	node, behind := nodetemplate.CatchUp(stamped, subject.Node)
	if !behind {
		return false, nil
	}
	now, err := fetch.WithPods(ctx, c.kubeClient, *subject)
	if err != nil {
		return false, err
	}
	write := nodetemplate.WriteOf(now, node)
	awaited, err := c.await(ctx, now, write, &remembered.editWait)
	if awaited == nil {
		needsCordon := len(write.Attracted) > 0 && !now.Node.Spec.Unschedulable
		return needsCordon && !c.cordons.take(now.Claim.Name, now.Pool), err
	}
	if nodetemplate.Overdue(now) == "" && c.clock.Since(remembered.editWait.began) >= patience {
		err = c.patchClaim(ctx, subject, remembered, nodetemplate.MarkOverdue(now, awaited.Pod))
	}
	if reason := nodetemplate.Overdue(*subject); reason != "" {
		c.recorder.Publish(overdueEvents(*subject, reason)...)
	}
	return true, err
}

// settled tells whether the pool's template may be applied. Either way, the next change to the pool brings us back.
func (c *Controller) settled(ctx context.Context, pool *karpv1.NodePool) bool {
	// Karpenter compares annotations. A claim stamped ahead of its pool would look drifted to the official controller.
	if pool.Annotations[karpv1.NodePoolHashAnnotationKey] != pool.Hash() {
		return false
	}
	if err := pool.RuntimeValidate(ctx); err != nil {
		c.recorder.Publish(invalidTemplateEvent(pool, err))
		return false
	}
	return true
}
