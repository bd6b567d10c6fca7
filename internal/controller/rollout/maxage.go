package rollout

import (
	"context"
	"errors"
	"time"

	"github.com/awslabs/operatorpkg/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

// AgeController marks a claim Drifted at the moment at which it reaches its pool's max-age. Karpenter would too, through
// the cloud provider's decorator, but it asks only every five minutes. It is Karpenter that clears the condition.
type AgeController struct {
	kube  client.Client
	clock clock.Clock
}

// NewAgeController returns the controller.
func NewAgeController(kube client.Client, clk clock.Clock) *AgeController {
	return &AgeController{kube, clk}
}

// Name is the controller's name in logs and metrics.
func (*AgeController) Name() string { return "plumbline.maxage" }

// Register adds the controller to the manager. It need not watch claims: it comes back before any can be due.
func (c *AgeController) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named(c.Name()).
		Watches(&karpv1.NodePool{}, enqueue(func(_ context.Context, pool client.Object) string {
			if _, ages := pool.GetAnnotations()[apis.MaxAgeAnnotation]; ages {
				return pool.GetName()
			}
			return ""
		})).
		Complete(reconcile.AsReconciler(c.kube, c))
}

// Reconcile marks the pool's claims that are due, and comes back when the next is.
func (c *AgeController) Reconcile(ctx context.Context, pool *karpv1.NodePool) (reconcile.Result, error) {
	age, _ := apis.MaxAgeOf(pool)
	if age == 0 || apis.ClassName(pool) == "" {
		return reconcile.Result{}, nil
	}
	claims, err := claimsOf(ctx, c.kube, pool.Name)
	// A claim may have been made a moment ago, and not be in the cache.
	next := age - apis.LeastMaxAge/2
	for _, claim := range claims {
		at, _ := apis.AgesOutAt(pool, claim)
		if left := at.Sub(c.clock.Now()); left > 0 {
			next = min(next, left)
		} else if claim.DeletionTimestamp == nil && apis.Holds(claim, karpv1.ConditionTypeLaunched) && !apis.Holds(claim, karpv1.ConditionTypeDrifted) {
			err = errors.Join(err, c.mark(ctx, claim))
		}
	}
	if err != nil {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: max(next, time.Second)}, nil
}

// mark gives way to another writer, whose write has Karpenter look at the claim anyway.
func (c *AgeController) mark(ctx context.Context, claim *karpv1.NodeClaim) error {
	marked := claim.DeepCopy()
	marked.StatusConditions(status.WithClock(c.clock)).SetTrueWithReason(karpv1.ConditionTypeDrifted, apis.MaxAgeDrifted, apis.MaxAgeDrifted)
	err := c.kube.Status().Patch(ctx, marked, client.MergeFromWithOptions(claim, client.MergeFromWithOptimisticLock{}))
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
