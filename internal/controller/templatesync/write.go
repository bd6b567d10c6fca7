package templatesync

import (
	"context"
	"fmt"
	"time"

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

// refusal is why a Node was not written. It is zero if it was.
type refusal struct {
	// harm means that the write could cost a pod.
	harm *nodetemplate.Harm
	// retry means that it has to wait for about that long, and awaited is the pod that it waits for, if any.
	retry   time.Duration
	awaited *nodetemplate.Awaited
}

// patchNode is the only way to a Node's labels and taints. It reads the pods after any wait, and refuses a write that
// could cost one. Otherwise it stores the node, and updates the subject.
func (c *Controller) patchNode(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, node *corev1.Node, why purpose) (refusal, error) {
	if err := c.awaitTurn(ctx); err != nil {
		return refusal{}, err
	}
	now, err := fetch.WithPods(ctx, c.kubeClient, *subject)
	if err != nil {
		return refusal{}, err
	}
	if harm := nodetemplate.HarmOf(now, node); harm != nil {
		return refusal{harm: harm}, nil
	}
	// An undo is for a pod that is there already, and waits for no other.
	if write := nodetemplate.WriteOf(now, node); why != byUndo && write.AffectsScheduling() {
		pass := c.interlock.Pass()
		if awaited, err := c.await(ctx, now, write, remembered.waitOf(why)); awaited != nil || err != nil {
			return refusal{retry: arrivalRetry, awaited: awaited}, err
		}
		end, ok := c.interlock.Begin(write, pass)
		if !ok {
			return refusal{retry: conflictRetry}, nil
		}
		defer end()
		if ready, err := c.keepRoom(ctx, subject, remembered, node, write.Attracted); !ready {
			return refusal{retry: cordonRetry}, err
		}
	}
	return refusal{}, c.storeNode(ctx, subject, remembered, node, why)
}

func (c *Controller) storeNode(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, node *corev1.Node, why purpose) error {
	if err := c.patch(ctx, remembered, subject.Node, node); err != nil {
		return err
	}
	if labels := nodetemplate.ChangedLabels(subject.Node, node); len(labels) > 0 && why != byUndo {
		remembered.relabelled = append(remembered.relabelled, relabelling{at: c.clock.Now(), why: why, earlier: subject.Node.Labels, labels: labels})
	}
	subject.Node, *remembered.waitOf(why) = node, wait{}
	return nil
}

func (c *Controller) awaitTurn(ctx context.Context) error {
	if err := c.writes.Wait(ctx); err != nil {
		return fmt.Errorf("waiting for a turn to write: %w", err)
	}
	return nil
}

// patch stores after, on condition that before is still current.
func (c *Controller) patch(ctx context.Context, remembered *memory, before, after client.Object, options ...client.PatchOption) error {
	patch := client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{})
	if err := c.kubeClient.Patch(ctx, after, patch, append(options, client.FieldOwner(nodetemplate.FieldManager))...); err != nil {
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
