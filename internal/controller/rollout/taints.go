package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
)

// taintWriters is how many Nodes are patched at once.
const taintWriters = 16

// syncTaints puts the taint on the nodes that wait for their turn in a roll that moves, and takes it off all others.
func (r *Rolls) syncTaints(ctx context.Context, current *roll) error {
	waiting, going := sets.New[string](), sets.New[string]()
	if current.record.Moving(current.facts.Now) && !r.leaving.Load() {
		r.guardExit(ctx)
		for _, claim := range current.facts.Claims {
			if claim.DeletionTimestamp != nil || current.record.Replacing(claim.Name) {
				going.Insert(claim.Status.NodeName)
			} else if rollout.Outdated(claim) {
				waiting.Insert(claim.Status.NodeName)
			}
		}
	}
	return r.setTaints(ctx, r.Client, current.pool.Name, func(node *corev1.Node) bool {
		// Karpenter is writing a taint of its own to a node that goes.
		return waiting.Has(node.Name) || going.Has(node.Name) && apis.HasDriftedTaint(node)
	})
}

func untainted(*corev1.Node) bool { return false }

func (r *Rolls) setTaints(ctx context.Context, from client.Reader, pool string, wanted func(*corev1.Node) bool) error {
	var nodes corev1.NodeList
	if err := from.List(ctx, &nodes, client.MatchingLabels{karpv1.NodePoolLabelKey: pool}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing Nodes: %w", err)
	}
	wrong := lo.Filter(lo.ToSlicePtr(nodes.Items), func(node *corev1.Node, _ int) bool { return apis.HasDriftedTaint(node) != wanted(node) })
	errs := make([]error, len(wrong))
	workqueue.ParallelizeUntil(ctx, taintWriters, len(wrong), func(i int) { errs[i] = r.setTaint(ctx, wrong[i].DeepCopy(), wanted(wrong[i])) })
	return errors.Join(append(errs, ctx.Err())...)
}

// setTaint locks, because a patch replaces the whole list of taints.
func (r *Rolls) setTaint(ctx context.Context, node *corev1.Node, wanted bool) error {
	name, stale := node.Name, false
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		if stale {
			node = new(corev1.Node)
			if err := r.Live.Get(ctx, client.ObjectKey{Name: name}, node); err != nil || apis.HasDriftedTaint(node) == wanted {
				return err
			}
		}
		stale = true
		before := node.DeepCopy()
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, apis.IsDriftedTaint)
		if wanted {
			node.Spec.Taints = append(node.Spec.Taints, apis.DriftedTaint)
		}
		return r.Client.Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
	if client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("writing the taints of Node %s: %w", name, err)
	}
	return nil
}
