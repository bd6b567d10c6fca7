package disruptionreports

import (
	"context"
	"fmt"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"golang.org/x/time/rate"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeclaimutils "sigs.k8s.io/karpenter/pkg/utils/nodeclaim"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// RecordController gives each claim the record of its class, by which a later drift is explained.
type RecordController struct {
	kube     client.Client
	caBundle *string
	limiter  *rate.Limiter
}

// NewRecordController returns the controller. caBundle is the one that Karpenter hashes with a class.
func NewRecordController(kube client.Client, caBundle *string) *RecordController {
	return &RecordController{kube, caBundle, newLimiter()}
}

// Name is the controller's name in logs and metrics.
func (*RecordController) Name() string { return "plumbline.classrecord" }

// Register adds the controller to the manager.
func (c *RecordController) Register(_ context.Context, m manager.Manager) error {
	return builder.ControllerManagedBy(m).Named(c.Name()).
		For(&karpv1.NodeClaim{}, builder.WithPredicates(claimsWhere(needsRecord))).
		Watches(&awsv1.EC2NodeClass{}, nodeclaimutils.NodeClassEventHandler(c.kube), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Complete(reconcile.AsReconciler(c.kube, c))
}

// needsRecord waits until the node is up. A write before that could make one of Karpenter's conflict, and registration
// would copy the record to the Node.
func needsRecord(claim *karpv1.NodeClaim) bool {
	record, readable := apis.ClassRecordOf(claim)
	current := readable && record.Hash == claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
	return !current && record.Version <= apis.ClassRecordVersion && claim.DeletionTimestamp.IsZero() &&
		claim.StatusConditions(status.WithObservedOnly()).IsTrue(karpv1.ConditionTypeInitialized)
}

// Reconcile writes the record while the class is still as it was at the claim's launch.
func (c *RecordController) Reconcile(ctx context.Context, claim *karpv1.NodeClaim) (reconcile.Result, error) {
	if !needsRecord(claim) {
		return reconcile.Result{}, nil
	}
	class, err := find[awsv1.EC2NodeClass](ctx, c.kube, claim.Spec.NodeClassRef.Name)
	hash := claim.Annotations[awsv1.AnnotationEC2NodeClassHash]
	if class == nil || class.Hash(c.caBundle) != hash {
		return reconcile.Result{}, err
	}
	if err := c.limiter.Wait(ctx); err != nil {
		return reconcile.Result{}, fmt.Errorf("waiting for a turn to write: %w", err)
	}
	// It needs no lock: the record names the hash that it is true of.
	recorded := claim.DeepCopy()
	recorded.Annotations[apis.ClassRecordAnnotation] = nodecause.RecordOf(class, hash).String()
	return reconcile.Result{}, client.IgnoreNotFound(c.kube.Patch(ctx, recorded, client.MergeFrom(claim), client.FieldOwner(nodetemplate.FieldManager)))
}
