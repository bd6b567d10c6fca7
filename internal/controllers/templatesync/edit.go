package templatesync

import (
	"context"

	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// edit writes the claim and then the node, and updates the subject. The claim's record says what the node
// still needs, so a crash between the two writes loses nothing, even if the pool is edited again meanwhile.
func (c *Controller) edit(ctx context.Context, subject *nodetemplate.Subject, remembered *memory) error {
	plan, err := fetch.Assess(ctx, c.kubeClient, *subject)
	if err != nil {
		return err
	}
	if plan.Reason != "" {
		c.recorder.Publish(replacementEvents(subject.Pool, subject.Claim, plan.Reason)...)
	}
	if plan.Action == nodetemplate.Adopt || plan.Action == nodetemplate.Edit && c.settled(ctx, subject.Pool) {
		claim := nodetemplate.Stamp(subject.Claim, plan)
		if err := c.patch(ctx, remembered, subject.Claim, claim); err != nil {
			return err
		}
		subject.Claim = claim
	}
	node, behind := nodetemplate.CatchUp(subject.Claim, subject.Node)
	if !behind {
		return nil
	}
	if err := c.patch(ctx, remembered, subject.Node, node); err != nil {
		return err
	}
	subject.Node = node
	if plan.Action == nodetemplate.Edit {
		c.recorder.Publish(editedEvent(subject.Pool))
	}
	return nil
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
