// Package registration gives a joining node the pool's taints that it came without.
//
// Upstream's registration hooks see only the claim, and a controller of our own would act after the node had opened to pods.
// So this package wraps the client of Karpenter's lifecycle controller, and adds to the very patch that registers the node.
package registration

import (
	"context"
	"errors"
	"fmt"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/nodeclaim/lifecycle"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/text"
)

const detailLimit = 700

var lifecycleController = new(lifecycle.Controller).Name()

// Decorate returns the client to give to Karpenter's controllers. Every call but that one patch passes straight through.
func Decorate(kubeClient client.Client, recorder events.Recorder) client.Client {
	return &decorator{Client: kubeClient, recorder: recorder}
}

type decorator struct {
	client.Client
	recorder events.Recorder
}

func (d *decorator) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	store := func(object client.Object) error { return d.Client.Patch(ctx, object, patch, options...) }
	node, isNode := object.(*corev1.Node)
	if !isNode || injection.GetControllerName(ctx) != lifecycleController || !registered(node) {
		return store(object)
	}
	completed, added, err := d.complete(ctx, node)
	if err != nil {
		return d.fallBack(node, err, store)
	}
	if len(added) == 0 && equality.Semantic.DeepEqual(completed, node) {
		return store(node)
	}
	if err := store(completed); err != nil {
		if apierrors.IsConflict(err) || equality.Semantic.DeepEqual(completed.Spec.Taints, node.Spec.Taints) {
			return err
		}
		return d.fallBack(node, err, store)
	}
	*node = *completed
	if len(added) > 0 {
		d.recorder.Publish(completedEvent(node, added))
	}
	return nil
}

// complete returns the Node to store, and what it adds. It changes nothing unless this patch registers the node.
func (d *decorator) complete(ctx context.Context, node *corev1.Node) (*corev1.Node, []nodetemplate.Difference, error) {
	joined := &corev1.Node{}
	if err := d.Get(ctx, client.ObjectKeyFromObject(node), joined); err != nil {
		return nil, nil, fmt.Errorf("getting the Node: %w", err)
	}
	// If the cache has moved on, Karpenter's optimistic lock will fail and it will come again.
	if joined.ResourceVersion != node.ResourceVersion {
		return node, nil, nil
	}
	if registered(joined) {
		return nodetemplate.Rejoin(joined, node), nil, nil
	}
	// Karpenter has just made the claim the Node's owner. In a burst, the claim's stored status may not name the node yet.
	owner, _, found := lo.FindLastIndexOf(node.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.Kind == "NodeClaim" })
	if !found {
		return nil, nil, errors.New("no NodeClaim owns the node")
	}
	claim := &karpv1.NodeClaim{}
	if err := d.Get(ctx, client.ObjectKey{Name: owner.Name}, claim); err != nil {
		return nil, nil, fmt.Errorf("getting the NodeClaim: %w", err)
	}
	class := &awsv1.EC2NodeClass{}
	if err := d.Get(ctx, client.ObjectKey{Name: claim.Spec.NodeClassRef.Name}, class); err != nil {
		return nil, nil, fmt.Errorf("getting the EC2NodeClass: %w", err)
	}
	completed, added := nodetemplate.Join(claim, class, joined, node)
	return completed, added, nil
}

// fallBack registers the node as Karpenter would have. The templatesync controller reports whatever it then lacks.
func (d *decorator) fallBack(node *corev1.Node, cause error, store func(client.Object) error) error {
	if err := store(node); err != nil {
		return err
	}
	fallbacks.Inc()
	d.recorder.Publish(events.Event{
		InvolvedObject: node, Type: corev1.EventTypeWarning, Reason: apis.ReasonTemplateSyncFailed,
		Message: "Registered without adding any taints that the node may lack: " + text.Line(cause.Error(), detailLimit),
	})
	return nil
}

func registered(node *corev1.Node) bool {
	return node.Labels[karpv1.NodeRegisteredLabelKey] == "true"
}

func completedEvent(node *corev1.Node, added []nodetemplate.Difference) events.Event {
	names := lo.Map(added, func(d nodetemplate.Difference, _ int) string { return d.Declared() })
	return events.Event{
		InvolvedObject: node, Type: corev1.EventTypeNormal, Reason: apis.ReasonTemplateCompleted,
		Message: fmt.Sprintf("The node joined without these from NodePool %s, which were added at registration: %s.",
			node.Labels[karpv1.NodePoolLabelKey], text.Line(strings.Join(names, ", "), detailLimit)),
	}
}
