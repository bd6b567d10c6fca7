// Package rollout carries out the rolls of pools that have the annotation plumbline/rollout, and makes nodes drift at
// their pool's max-age. It wraps Karpenter's methods of disruption, whose queue still carries out each command.
// The decisions are those of internal/diagnose/rollout. See designs/rollouts.md.
package rollout

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

// Sources are what the rolls are built from.
type Sources struct {
	// Sources has the client of Karpenter's core, which respells what it reads. It is for simulations only.
	proof.Sources
	Queue *disruption.Queue
	// Client reads from the manager's cache, Live from the API server, and Indexer adds an index to that cache.
	Client  client.Client
	Live    client.Reader
	Indexer client.FieldIndexer
	// StartRound returns the context for a simulation.
	StartRound func(context.Context) context.Context
	// BeforeExit is the function of that name, but for tests.
	BeforeExit func(work func())
}

// Rolls is shared by the controller and the methods, and is the only writer of records and taints.
type Rolls struct {
	Sources
	// locks has a mutex for each pool that has rolled.
	locks sync.Map

	indexing sync.Mutex
	indexed  bool

	wakes chan event.TypedGenericEvent[reconcile.Request]

	guarding sync.Once
	// leaving is set once the process is told to stop.
	leaving atomic.Bool
}

// NewRolls reads nothing yet.
func NewRolls(from Sources) *Rolls {
	return &Rolls{Sources: from, wakes: make(chan event.TypedGenericEvent[reconcile.Request], 1)}
}

// A roll is one pool at one moment.
type roll struct {
	pool *karpv1.NodePool
	mode apis.RolloutMode
	// record is nil if the pool has nothing to roll, or has not opted in.
	record *rollout.Record
	facts  rollout.Facts
	reads  *reads
	// freed is true if the record has just changed so that a step may be able to begin.
	freed bool
}

func (r *Rolls) lock(pool string) (unlock func()) {
	found, _ := r.locks.LoadOrStore(pool, new(sync.Mutex))
	found.(*sync.Mutex).Lock()
	return found.(*sync.Mutex).Unlock
}

// advance brings a pool's record up to date, and stores it. After an error, the stored one stands. The caller has the lock.
func (r *Rolls) advance(ctx context.Context, name string) (*roll, error) {
	// The cache may not have the last record yet.
	pool := new(karpv1.NodePool)
	if err := r.Live.Get(ctx, client.ObjectKey{Name: name}, pool); err != nil {
		return nil, fmt.Errorf("reading NodePool %s: %w", name, err)
	}
	current := &roll{pool: pool, record: rollout.RecordOf(pool), reads: new(reads)}
	if current.mode, _ = apis.RolloutModeOf(pool); current.mode == "" {
		return current, r.store(ctx, current, nil)
	}
	var err error
	if current.facts, err = r.read(ctx, pool, current.reads); err != nil {
		return nil, err
	}
	last := current.record
	if err := r.store(ctx, current, rollout.Advance(last, current.facts)); err != nil {
		return nil, err
	}
	if current.record != nil {
		current.freed = last != nil && current.record.FreerThan(last)
		r.callOff(ctx, current.record.ToCallOff(current.facts))
	}
	return current, nil
}

// store writes a record if it differs from the pool's, unless a read that went into it has failed.
func (r *Rolls) store(ctx context.Context, current *roll, next *rollout.Record) error {
	if current.reads.err != nil {
		return current.reads.err
	}
	stored, found := current.pool.Annotations[apis.RolloutRecordAnnotation]
	var value *string
	if next != nil {
		value = new(next.String())
	}
	if unchanged := found == (next != nil) && stored == lo.FromPtr(value); !unchanged && !next.HaltedBy(rollout.RecordUnreadable) {
		patch := map[string]any{"metadata": map[string]any{"uid": current.pool.UID, "annotations": map[string]*string{apis.RolloutRecordAnnotation: value}}}
		if err := r.Client.Patch(ctx, current.pool, client.RawPatch(types.MergePatchType, lo.Must(json.Marshal(patch)))); err != nil {
			return fmt.Errorf("storing the roll of NodePool %s: %w", current.pool.Name, err)
		}
	}
	last := current.record
	current.record = next
	r.report(ctx, current, last)
	return nil
}

// callOff takes commands out of Karpenter's queue, as if they had timed out. Its next pass takes their taint off.
func (r *Rolls) callOff(ctx context.Context, claims []*karpv1.NodeClaim) {
	for _, claim := range claims {
		r.Queue.RLock()
		command := r.Queue.ProviderIDToCommand[claim.Status.ProviderID]
		r.Queue.RUnlock()
		if command != nil {
			log.FromContext(ctx).Info("calling off a replacement", "NodeClaim", claim.Name)
			r.Queue.CompleteCommand(&disruption.Command{Candidates: command.Candidates})
		}
	}
}

// begin stores the steps of commands, and taints the pool's other drifted nodes. After an error, they must not start.
// The pool is judged again, as a simulation takes time.
func (r *Rolls) begin(ctx context.Context, judged *roll, claims []*karpv1.NodeClaim) error {
	defer r.lock(judged.pool.Name)()
	current, err := r.advance(ctx, judged.pool.Name)
	if err != nil {
		return err
	}
	if r.leaving.Load() || current.record == nil || current.record.Revision != judged.record.Revision {
		return errOvertaken
	}
	if allowed := current.record.Next(current.facts, current.pool, claims, len(claims)); len(allowed.Claims) < len(claims) {
		return errOvertaken
	}
	if err := r.store(ctx, current, current.record.Begin(current.facts, current.mode, claims...)); err != nil {
		return err
	}
	if err := r.syncTaints(ctx, current); err != nil {
		log.FromContext(ctx).Error(err, "going on without a taint, so a pod may be moved twice", "NodePool", current.pool.Name)
	}
	return nil
}
