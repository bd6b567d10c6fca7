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
	plan, err := fetch.Assess(ctx, c.kubeClient, *subject)
	if err != nil {
		return 0, err
	}
	switch {
	case nodetemplate.HidesDrift(*subject, plan):
		err = c.patchClaim(ctx, subject, remembered, nodetemplate.Withdraw(*subject))
	case plan.WritesClaim() && (plan.Action == nodetemplate.Adopt || c.settled(ctx, subject.Pool)):
		err = c.patchClaim(ctx, subject, remembered, nodetemplate.Stamp(subject.Claim, plan))
	}
	if err != nil {
		return 0, err
	}
	var wait time.Duration
	if plan.Reason != "" {
		c.recorder.Publish(replacementEvents(*subject, plan)...)
	}
	if plan.Harm != nil {
		wait = harmRetry
	}
	node, behind := nodetemplate.CatchUp(subject.Claim, subject.Node)
	if !behind {
		return wait, nil
	}
	harm, err := c.patchNode(ctx, subject, remembered, node, byEdit)
	switch {
	case harm != nil:
		// This write brings the claim back here, to be judged afresh and to get its event.
		err = c.patchClaim(ctx, subject, remembered, nodetemplate.Withdraw(*subject))
	case err == nil && plan.Action == nodetemplate.Edit:
		c.recorder.Publish(editedEvent(subject.Pool))
	}
	return wait, err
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
