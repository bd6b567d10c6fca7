package disruption

import (
	"context"
	"slices"

	"github.com/awslabs/operatorpkg/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// Client is for upstream's disruption controller alone, not for its methods or its queue. Before each pass, that gets
// every Node and NodeClaim, to take off the taint and the condition that an abandoned command may have left. It copies
// each object twice and compares the copies. So one that has no such mark is given with only the list that was searched.
type Client struct{ client.Client }

// Get implements [client.Reader].
func (c Client) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	switch out := object.(type) {
	case *corev1.Node:
		var cached corev1.Node
		if c.Client.Get(ctx, key, &cached, client.UnsafeDisableDeepCopy) == nil &&
			!slices.ContainsFunc(cached.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == karpv1.DisruptedTaintKey }) {
			*out = corev1.Node{ObjectMeta: identity(&cached), Spec: corev1.NodeSpec{Taints: slices.Clone(cached.Spec.Taints)}}
			return nil
		}
	case *karpv1.NodeClaim:
		var cached karpv1.NodeClaim
		if c.Client.Get(ctx, key, &cached, client.UnsafeDisableDeepCopy) == nil &&
			!slices.ContainsFunc(cached.Status.Conditions, func(found status.Condition) bool { return found.Type == karpv1.ConditionTypeDisruptionReason }) {
			*out = karpv1.NodeClaim{ObjectMeta: identity(&cached), Status: karpv1.NodeClaimStatus{Conditions: slices.Clone(cached.Status.Conditions)}}
			return nil
		}
	}
	return c.Client.Get(ctx, key, object, opts...)
}

// identity is what a patch, or a change of a condition, reads of an object's metadata.
func identity(object client.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: object.GetName(), UID: object.GetUID(), ResourceVersion: object.GetResourceVersion(), Generation: object.GetGeneration(),
		CreationTimestamp: object.GetCreationTimestamp(), DeletionTimestamp: object.GetDeletionTimestamp().DeepCopy(),
	}
}

// StateClient is for upstream's controllers that fill the cluster state, and that write nothing. Each simulation copies
// every Node and NodeClaim of that state, and no reader of it looks at their managed fields.
type StateClient struct{ client.Client }

// Get implements [client.Reader].
func (c StateClient) Get(ctx context.Context, key client.ObjectKey, object client.Object, opts ...client.GetOption) error {
	defer object.SetManagedFields(nil)
	return c.Client.Get(ctx, key, object, opts...)
}
