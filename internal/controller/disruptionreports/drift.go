package disruptionreports

import (
	"context"
	"fmt"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/patrickmn/go-cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

const (
	// reminderInterval renews an event before the API server drops it, by default after an hour.
	reminderInterval = 50 * time.Minute
	// driftRecheck notices a further edit of the pool or the class, which changes nothing on a claim that has drifted.
	driftRecheck = 5 * time.Minute
)

// DriftController gives a drifted claim its DriftExplained event.
type DriftController struct {
	kube   client.Client
	clock  clock.PassiveClock
	writer eventWriter
	// oracle is not safe for concurrent use, so the controller has one worker.
	oracle *drift.Oracle
	// reported has the last message, by the claim's UID and the time at which it drifted.
	reported *cache.Cache
}

// NewDriftController returns the controller.
func NewDriftController(kube client.Client, clk clock.PassiveClock) *DriftController {
	return &DriftController{kube, clk, newEventWriter(kube), drift.NewOracle(), cache.New(reminderInterval, reminderInterval)}
}

// Name is the controller's name in logs and metrics.
func (*DriftController) Name() string { return "plumbline.drift" }

// Register adds the controller to the manager.
func (c *DriftController) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named(c.Name()).
		For(&karpv1.NodeClaim{}, builder.WithPredicates(claimsWhere(func(claim *karpv1.NodeClaim) bool { return drift.Recorded(claim) != "" }))).
		Complete(reconcile.AsReconciler(c.kube, c))
}

// claimsWhere leaves out the claims of other providers, whose class may have the name of one of ours.
func claimsWhere(wanted func(*karpv1.NodeClaim) bool) predicate.Predicate {
	return predicate.NewPredicateFuncs(func(object client.Object) bool {
		claim := object.(*karpv1.NodeClaim)
		return !apis.IsOthers(claim) && wanted(claim)
	})
}

// Reconcile writes the event, unless the claim had the same one lately.
func (c *DriftController) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	message, err := explainDrift(ctx, c.kube, c.oracle, claim)
	if err != nil || message == "" {
		return reconcile.Result{}, err
	}
	key := fmt.Sprint(claim.UID, claim.StatusConditions(status.WithObservedOnly()).Get(karpv1.ConditionTypeDrifted).LastTransitionTime)
	if last, _ := c.reported.Get(key); last != message {
		if err := c.writer.write(ctx, newEvent("NodeClaim", claim, apis.ReasonDriftExplained, message, c.clock.Now())); err != nil {
			return reconcile.Result{}, fmt.Errorf("writing the event: %w", err)
		}
		c.reported.SetDefault(key, message)
	}
	return reconcile.Result{RequeueAfter: driftRecheck}, nil
}

// explainDrift returns "" for a claim that has not drifted.
func explainDrift(ctx context.Context, reader client.Reader, oracle *drift.Oracle, claim *karpv1.NodeClaim) (string, error) {
	pool, err := find[karpv1.NodePool](ctx, reader, claim.Labels[karpv1.NodePoolLabelKey])
	if err != nil {
		return "", err
	}
	class, err := find[awsv1.EC2NodeClass](ctx, reader, claim.Spec.NodeClassRef.Name)
	if err != nil {
		return "", err
	}
	return nodecause.Sentences(nodecause.Drift(ctx, oracle, pool, class, claim)), nil
}

// find returns nil if there is no such object.
func find[T any, P interface {
	*T
	client.Object
}](ctx context.Context, reader client.Reader, name string) (P, error) {
	object := P(new(T))
	if err := reader.Get(ctx, client.ObjectKey{Name: name}, object); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return object, nil
}
