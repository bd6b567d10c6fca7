package templatesync

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// purpose is why a Node is written.
type purpose int

const (
	byEdit purpose = iota
	byRepair
	byUndo
)

// patchClaim stores the claim, and updates the subject.
func (c *Controller) patchClaim(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, claim *karpv1.NodeClaim) error {
	if err := c.awaitTurn(ctx); err != nil {
		return err
	}
	if err := c.patch(ctx, remembered, subject.Claim, claim); err != nil {
		return err
	}
	subject.Claim = claim
	return nil
}

// patchNode is the only way to a Node. It reads the pods after any wait, and if the write could cost one,
// it returns the harm and writes nothing. Otherwise it stores the node, and updates the subject.
func (c *Controller) patchNode(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, node *corev1.Node, why purpose) (*nodetemplate.Harm, error) {
	if err := c.awaitTurn(ctx); err != nil {
		return nil, err
	}
	now, err := fetch.WithPods(ctx, c.kubeClient, *subject)
	if err != nil {
		return nil, err
	}
	if harm := nodetemplate.HarmOf(now, node); harm != nil {
		return harm, nil
	}
	if err := c.patch(ctx, remembered, subject.Node, node); err != nil {
		return nil, err
	}
	if labels := nodetemplate.ChangedLabels(subject.Node, node); len(labels) > 0 && why != byUndo {
		remembered.relabelled = append(remembered.relabelled, relabelling{at: c.clock.Now(), why: why, earlier: subject.Node.Labels, labels: labels})
	}
	subject.Node = node
	return nil, nil
}

func (c *Controller) awaitTurn(ctx context.Context) error {
	if err := c.writes.Wait(ctx); err != nil {
		return fmt.Errorf("waiting for a turn to write: %w", err)
	}
	return nil
}

// patch stores after, on condition that before is still current.
func (c *Controller) patch(ctx context.Context, remembered *memory, before, after client.Object) error {
	patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	if err := c.kubeClient.Patch(ctx, after, patch, client.FieldOwner(nodetemplate.FieldManager)); err != nil {
		if !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			c.recorder.Publish(writeFailedEvent(before, err))
		}
		return fmt.Errorf("patching %s: %w", before.GetName(), err)
	}
	// A webhook can reduce a patch to nothing, and then no new version will come.
	if after.GetResourceVersion() != before.GetResourceVersion() {
		remembered.overwritten[string(before.GetUID())] = before.GetResourceVersion()
	}
	return nil
}
