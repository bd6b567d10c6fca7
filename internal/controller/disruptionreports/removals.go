package disruptionreports

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

// mostWaiting bounds the events that wait for their turn: about half an hour's worth.
const mostWaiting = 10_000

// Witness is what package deletions has seen.
type Witness interface {
	Take(claim types.UID) nodecause.Deletion
	Refused(claim types.UID) bool
}

// RemovalController gives a pool a NodeRemoved event, and the log a line, for each of its claims that is gone.
type RemovalController struct {
	kube    client.Client
	clock   clock.PassiveClock
	witness Witness
	writer  eventWriter
	oracle  *drift.Oracle
	waiting chan *corev1.Event
	// moved has the workloads of each claim that is being deleted. Only the informer's handler uses it.
	moved map[types.UID][]string
	// leadingSince is when this replica began to see what Karpenter deletes.
	leadingSince time.Time
}

// NewRemovalController returns the controller.
func NewRemovalController(kube client.Client, clk clock.PassiveClock, witness Witness) *RemovalController {
	return &RemovalController{kube: kube, clock: clk, witness: witness, writer: newEventWriter(kube), oracle: drift.NewOracle(),
		waiting: make(chan *corev1.Event, mostWaiting), moved: map[types.UID][]string{}}
}

// Name is the controller's name in logs.
func (*RemovalController) Name() string { return "plumbline.removals" }

// Register has the leader watch claims. A reconciler would not do, as it is not shown an object that is gone.
func (c *RemovalController) Register(_ context.Context, m manager.Manager) error {
	return m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		ctx, c.leadingSince = log.IntoContext(ctx, m.GetLogger().WithValues("controller", c.Name())), c.clock.Now()
		informer, err := m.GetCache().GetInformer(ctx, &karpv1.NodeClaim{})
		if err != nil {
			return fmt.Errorf("watching NodeClaims: %w", err)
		}
		// Each handler has a goroutine and a buffer of its own, so this one holds up no other.
		added, updated := func(object any) { c.notePods(ctx, object) }, func(_, object any) { c.notePods(ctx, object) }
		if _, err = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{AddFunc: added, UpdateFunc: updated, DeleteFunc: func(object any) {
			if missed, isTombstone := object.(toolscache.DeletedFinalStateUnknown); isTombstone {
				object = missed.Obj
			}
			if claim, isClaim := object.(*karpv1.NodeClaim); isClaim && !apis.IsOthers(claim) {
				c.report(ctx, claim)
			}
		}}); err != nil {
			return fmt.Errorf("watching NodeClaims: %w", err)
		}
		c.send(ctx)
		return nil
	}))
}

func (c *RemovalController) send(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case event := <-c.waiting:
			if err := c.writer.write(ctx, event); err != nil && ctx.Err() == nil {
				log.FromContext(ctx).Error(err, "failed writing a NodeRemoved event")
			}
		}
	}
}

// report logs the removal at once, and queues its event.
func (c *RemovalController) report(ctx context.Context, claim *karpv1.NodeClaim) {
	now, name := c.clock.Now(), claim.Labels[karpv1.NodePoolLabelKey]
	// A read from the cache fails only at shutdown, and what follows copes without its result.
	pool, _ := find[karpv1.NodePool](ctx, c.kube, name)
	deletion, moved := c.witness.Take(claim.UID), c.moved[claim.UID]
	delete(c.moved, claim.UID)
	// A timestamp has whole seconds, so one of the second in which we began could be another leader's doing.
	deletion.Witnessed = deletion.ByKarpenter || claim.DeletionTimestamp == nil || claim.DeletionTimestamp.After(c.leadingSince)
	deletion.PoolGone = name != "" && (pool == nil || !pool.DeletionTimestamp.IsZero())
	removal, detail := nodecause.WhyRemoved(claim, deletion, now)
	if removal == nodecause.RemovedDrifted {
		detail, _ = explainDrift(ctx, c.kube, c.oracle, claim)
	}
	log.FromContext(ctx).Info("node removed", "Node", claim.Status.NodeName, "NodeClaim", claim.Name, "NodePool", name, "reason", removal, "detail", text.Line(detail, messageLimit),
		"instance-type", claim.Labels[corev1.LabelInstanceTypeStable], "capacity-type", claim.Labels[karpv1.CapacityTypeLabelKey],
		"zone", claim.Labels[corev1.LabelTopologyZone], "age", now.Sub(claim.CreationTimestamp.Time).Round(time.Second).String(), "moved", movedRecord(moved))
	if name == "" {
		return
	}
	event := newEvent("NodePool", &metav1.ObjectMeta{Name: name, UID: lo.FromPtr(pool).UID}, apis.ReasonNodeRemoved,
		strings.TrimSpace(fmt.Sprintf("%s was removed: %s. %s", nodecause.Identity(claim, now), removal, detail))+movedSentence(moved), now)
	event.Annotations = map[string]string{
		apis.RemovedNodeAnnotation: claim.Status.NodeName, apis.RemovedClaimAnnotation: claim.Name, apis.RemovalAnnotation: string(removal),
		apis.MovedAnnotation: movedRecord(moved), apis.CreatedAnnotation: claim.CreationTimestamp.UTC().Format(time.RFC3339),
	}
	if claim.DeletionTimestamp != nil {
		event.Annotations[apis.DeletedAnnotation] = claim.DeletionTimestamp.UTC().Format(time.RFC3339)
	}
	select {
	case c.waiting <- event:
	default:
		log.FromContext(ctx).Error(errors.New("too many are waiting"), "dropped a NodeRemoved event")
	}
}
