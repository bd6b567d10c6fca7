// Package deletions learns which of Karpenter's controllers deletes a NodeClaim.
//
// Upstream does not store that: a spot interruption, a failed launch and a manual delete leave the same claim behind.
// But each controller puts its name in the context of its calls, and some publish an event first. So a Witness
// wraps the client and the recorder. It only takes notes in memory, and changes no call.
package deletions

import (
	"context"
	"time"

	"github.com/patrickmn/go-cache"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/operator/injection"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

const (
	// warningLife covers the step from a controller's event to its call.
	warningLife = time.Minute
	// refusalLife covers a few of Karpenter's passes over a large fleet.
	refusalLife = 5 * time.Minute
)

// Witness is safe for concurrent use. Its caches are keyed by a claim's UID.
type Witness struct{ deletions, warnings, refusals *cache.Cache }

// NewWitness returns one that has seen nothing.
func NewWitness() *Witness {
	return &Witness{cache.New(cache.NoExpiration, 0), cache.New(warningLife, warningLife), cache.New(refusalLife, refusalLife)}
}

// Take returns what was seen of a claim's deletion, and forgets it. ByKarpenter is false if nothing was.
func (w *Witness) Take(claim types.UID) nodecause.Deletion {
	seen, _ := w.deletions.Get(string(claim))
	w.deletions.Delete(string(claim))
	deletion, _ := seen.(nodecause.Deletion)
	return deletion
}

// Refused tells whether Karpenter has lately declined to disrupt the claim.
func (w *Witness) Refused(claim types.UID) bool {
	_, found := w.refusals.Get(string(claim))
	return found
}

// Manager returns a manager whose client notes who deletes a claim.
func (w *Witness) Manager(inner manager.Manager) manager.Manager { return witnessedManager{inner, w} }

type witnessedManager struct {
	manager.Manager
	witness *Witness
}

func (m witnessedManager) GetClient() client.Client {
	return witnessedClient{m.Manager.GetClient(), m.witness}
}

type witnessedClient struct {
	client.Client
	witness *Witness
}

func (c witnessedClient) Delete(ctx context.Context, object client.Object, options ...client.DeleteOption) error {
	claim, isClaim := object.(*karpv1.NodeClaim)
	if !isClaim || claim.DeletionTimestamp != nil {
		return c.Client.Delete(ctx, object, options...)
	}
	key, deletion := string(object.GetUID()), nodecause.Deletion{ByKarpenter: true, Controller: injection.GetControllerName(ctx)}
	if warning, found := c.witness.warnings.Get(key); found {
		deletion.Warning, deletion.Detail = warning.(events.Event).Reason, warning.(events.Event).Message
	}
	// This is a read from the cache. If it fails, nothing is noted of the Node.
	if node := new(corev1.Node); c.Get(ctx, client.ObjectKey{Name: claim.Status.NodeName}, node, client.UnsafeDisableDeepCopy) == nil {
		deletion.NodeDown = nodeutils.GetCondition(node, corev1.NodeReady).Status != corev1.ConditionTrue
	}
	// The note comes first, as the watch may report the claim gone before the call returns. The first caller counts.
	first := c.witness.deletions.Add(key, deletion, cache.NoExpiration) == nil
	err := c.Client.Delete(ctx, object, options...)
	if err != nil && first {
		c.witness.deletions.Delete(key)
	}
	return err
}

// Recorder returns a recorder that notes Karpenter's warnings about claims.
func (w *Witness) Recorder(inner events.Recorder) events.Recorder { return witnessedRecorder{inner, w} }

type witnessedRecorder struct {
	events.Recorder
	witness *Witness
}

func (r witnessedRecorder) Publish(published ...events.Event) {
	for _, event := range published {
		switch claim, isClaim := event.InvolvedObject.(*karpv1.NodeClaim); {
		case !isClaim || claim == nil:
		case event.Reason == events.DisruptionBlocked:
			r.witness.refusals.SetDefault(string(claim.UID), nil)
		case event.Type == corev1.EventTypeWarning && nodecause.PrecedesDeletion(event.Reason):
			r.witness.warnings.SetDefault(string(claim.UID), events.Event{Reason: event.Reason, Message: event.Message})
		}
	}
	r.Recorder.Publish(published...)
}
