package packing

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/packing"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

const (
	// aftermath is how long after a move's nodes are gone a launch is still put down to it.
	aftermath = 20 * time.Second
	// longestMove is when a move whose drain is stuck stops holding up the next.
	longestMove = 30 * time.Minute
	// recordDeadline bounds the write, for which the next launch waits.
	recordDeadline = 2 * time.Second
)

// A Ledger follows the one move that is under way, and learns from the provisioner whether it has paid. It is safe for
// concurrent use.
type Ledger struct {
	from proof.Sources

	mu   sync.Mutex
	open *entry
}

type entry struct {
	pool, fingerprint string
	nodes             []string
	providerIDs       sets.Set[string]
	workloads         sets.Set[podspec.Ref]
	// saving is what is left of it, after the nodes that were launched for the move's workloads since it began.
	saving float64
	unpaid bool
	// ended is zero while any of the nodes is leaving.
	began, ended time.Time
}

// NewLedger returns an empty one.
func NewLedger(from proof.Sources) *Ledger { return &Ledger{from: from} }

func (l *Ledger) begin(move *packing.Move, fingerprint string) {
	pods := lo.Flatten(lo.Values(move.Results.NodePoolToPodMapping()))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.open = &entry{
		pool: move.Candidates[0].NodePool.Name, fingerprint: fingerprint, nodes: move.SourceNodeNames(), saving: move.Before - move.After, began: l.from.Clock.Now(),
		providerIDs: sets.New(lo.Map(move.Candidates, func(c *disruption.Candidate, _ int) string { return c.ProviderID() })...), workloads: sets.New[podspec.Ref](),
	}
	for _, pod := range pods {
		if slices.Contains(l.open.nodes, pod.Spec.NodeName) {
			l.open.workloads.Insert(podspec.Workload(pod))
		}
	}
}

// busy tells whether a move is under way.
func (l *Ledger) busy() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.current() != nil
}

func (l *Ledger) current() *entry {
	e, now := l.open, l.from.Clock.Now()
	if e == nil {
		return nil
	}
	leaving := false
	for node := range l.from.Cluster.Nodes() {
		leaving = leaving || node.MarkedForDeletion() && e.providerIDs.Has(node.ProviderID())
	}
	if leaving {
		e.ended = time.Time{}
	} else if e.ended.IsZero() {
		e.ended = now
	}
	if !leaving && now.Sub(e.ended) > aftermath || now.Sub(e.began) > longestMove {
		l.open = nil
	}
	return l.open
}

// charge puts launches down to the move. A workload that scales up meanwhile is charged too, which errs towards fewer moves.
func (l *Ledger) charge(ctx context.Context, claims []*scheduler.NodeClaim) error {
	e, failed := l.deduct(claims)
	if !failed {
		return nil
	}
	moves.WithLabelValues(outcomeUnpaid).Inc()
	ctx, cancel := context.WithTimeout(ctx, recordDeadline)
	defer cancel()
	var pool karpv1.NodePool
	if err := l.from.Kube.Get(ctx, client.ObjectKey{Name: e.pool}, &pool); err != nil {
		return client.IgnoreNotFound(err)
	}
	l.from.Recorder.Publish(events.Event{
		InvolvedObject: &pool, Type: corev1.EventTypeWarning, Reason: apis.ReasonRepackingDidNotPay, DedupeValues: e.nodes,
		Message: fmt.Sprintf("Replacing %s saved nothing: the pods needed more nodes than were planned. That move is not made again.", nodeList(e.nodes)),
	})
	recorded := pool.DeepCopy()
	record := apis.PackingRecordOf(&pool).With(apis.UnpaidMove{Move: e.fingerprint, Time: l.from.Clock.Now().UTC().Truncate(time.Second)})
	recorded.Annotations = lo.Assign(pool.Annotations, map[string]string{apis.PackingRecordAnnotation: record})
	return l.from.Kube.Patch(ctx, recorded, client.MergeFrom(&pool))
}

// deduct returns true the first time that nothing is left of the saving.
func (l *Ledger) deduct(claims []*scheduler.NodeClaim) (entry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.current()
	if e == nil || e.unpaid {
		return entry{}, false
	}
	e.saving -= packing.Charge(claims, func(pod *corev1.Pod) bool { return e.workloads.Has(podspec.Workload(pod)) })
	e.unpaid = e.saving <= 0
	return *e, e.unpaid
}
