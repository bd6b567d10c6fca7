// Package zonelabel gives the AZ ID to NodeClaims and Nodes that were launched without it.
package zonelabel

import (
	"context"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/reasonable"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	controllerruntime "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/plumbline/plumbline/internal/apis"
)

// recheckInterval is how soon a withheld label follows an edit of the pool.
const recheckInterval = time.Minute

// Controller looks at every claim once when it starts, and afterwards only at claims that lack the label. A label that
// someone later takes off a Node is a matter for the pool's template-sync policy.
type Controller struct {
	kube     client.Client
	provider cloudprovider.CloudProvider
	recorder events.Recorder
}

// NewController takes a provider whose Get gives the true ID.
func NewController(kube client.Client, provider cloudprovider.CloudProvider, recorder events.Recorder) *Controller {
	return &Controller{kube, provider, recorder}
}

// Name names the controller in logs and metrics.
func (c *Controller) Name() string { return "plumbline.zonelabel" }

// Register adds the controller to the manager.
func (c *Controller) Register(_ context.Context, m manager.Manager) error {
	return controllerruntime.NewControllerManagedBy(m).Named(c.Name()).
		For(&karpv1.NodeClaim{}, builder.WithPredicates(nodeclaimutils.IsManagedPredicateFuncs(c.provider), predicate.Funcs{
			UpdateFunc: func(e event.UpdateEvent) bool { return e.ObjectNew.GetLabels()[awsv1.LabelTopologyZoneID] == "" },
		})).
		WithOptions(controller.Options{RateLimiter: reasonable.RateLimiter()}).
		Complete(reconcile.AsReconciler(m.GetClient(), c))
}

// Reconcile labels the Node first, so that a claim with the label is finished.
func (c *Controller) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	ctx = injection.WithControllerName(ctx, c.Name())
	if !claim.StatusConditions(status.WithObservedOnly()).IsTrue(karpv1.ConditionTypeRegistered) || claim.DeletionTimestamp != nil {
		return reconcile.Result{}, nil
	}
	id := claim.Labels[awsv1.LabelTopologyZoneID]
	if id == "" {
		instance, err := c.provider.Get(ctx, claim.Status.ProviderID)
		if err != nil {
			return reconcile.Result{}, cloudprovider.IgnoreNodeClaimNotFoundError(err)
		}
		if id = instance.Labels[awsv1.LabelTopologyZoneID]; id == "" {
			return reconcile.Result{}, nil
		}
		// A claim with no pool cannot drift.
		var pool karpv1.NodePool
		if name := claim.Labels[karpv1.NodePoolLabelKey]; name != "" {
			if err := c.kube.Get(ctx, client.ObjectKey{Name: name}, &pool); client.IgnoreNotFound(err) != nil {
				return reconcile.Result{}, err
			}
		}
		if wouldDrift(&pool, id) {
			c.recorder.Publish(withheld(claim, &pool, id))
			return reconcile.Result{RequeueAfter: recheckInterval}, nil
		}
	}
	node, err := nodeclaimutils.NodeForNodeClaim(ctx, c.kube, claim)
	if err == nil {
		err = c.label(ctx, node, id)
	}
	if err = nodeclaimutils.IgnoreDuplicateNodeError(nodeclaimutils.IgnoreNodeNotFoundError(err)); err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{}, c.label(ctx, claim, id)
}

// wouldDrift reports whether the pool excludes the ID. A claim with no label satisfies NotIn and DoesNotExist.
func wouldDrift(pool *karpv1.NodePool, id string) bool {
	return !scheduling.NewNodeSelectorRequirementsWithMinValues(pool.Spec.Template.Spec.Requirements...).Get(awsv1.LabelTopologyZoneID).Has(id)
}

func (c *Controller) label(ctx context.Context, object client.Object, id string) error {
	if object.GetLabels()[awsv1.LabelTopologyZoneID] != "" {
		return nil
	}
	stored := object.DeepCopyObject().(client.Object)
	object.SetLabels(lo.Assign(object.GetLabels(), map[string]string{awsv1.LabelTopologyZoneID: id}))
	return client.IgnoreNotFound(c.kube.Patch(ctx, object, client.MergeFrom(stored)))
}

func withheld(claim *karpv1.NodeClaim, pool *karpv1.NodePool, id string) events.Event {
	return events.Event{
		InvolvedObject: claim, Type: corev1.EventTypeWarning, Reason: apis.ReasonZoneIDWithheld,
		Message: fmt.Sprintf("NodeClaim %s is in %s, which the requirements of NodePool %s exclude, so labelling it with %s would drift it. "+
			"Allow that zone in the pool, or delete the NodeClaim when it suits you.", claim.Name, id, pool.Name, awsv1.LabelTopologyZoneID),
		DedupeValues: []string{string(claim.UID)}, DedupeTimeout: 30 * time.Minute,
	}
}
