// Package snapshot is the one read-only view of a cluster that the engines work on. A Snapshot gives the same answer
// each time that it is asked, so that one analysis sees one cluster.
package snapshot

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Snapshot is a client that can only read. It is not safe for concurrent use.
type Snapshot struct {
	// Client is nil, so a write panics. Upstream asks for a whole client where it only reads.
	client.Client
	view client.Reader
}

// New returns a snapshot that lists each kind from the API server when it is first needed, and then serves it from
// memory. Karpenter's code reads object by object, which would otherwise cost a request each.
// A source that is such a snapshot already is returned as it is, so that its reads are shared.
func New(source client.Reader) *Snapshot {
	if s, isSnapshot := source.(*Snapshot); isSnapshot {
		if _, isFrozen := s.view.(*frozen); isFrozen {
			return s
		}
	}
	return &Snapshot{view: newFrozen(source, nil)}
}

// Of returns a snapshot that holds just the given objects.
func Of(objects ...client.Object) *Snapshot { return &Snapshot{view: newFrozen(nil, objects)} }

// Live returns a snapshot over a controller's cache. It keeps only what it is asked for, not whole kinds, and shares
// that between callers, who must not change it. Its lists of pods leave out those with no node.
func Live(cache client.Reader) *Snapshot {
	return &Snapshot{view: &live{source: cache, answers: map[string]answer{}}}
}

// Get implements client.Reader.
func (s *Snapshot) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	return s.view.Get(ctx, key, into, options...)
}

// List implements client.Reader.
func (s *Snapshot) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return s.view.List(ctx, into, options...)
}

// ListError explains a failure to list kinds, such as "NodePools".
func ListError(kinds string, err error) error {
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("this cluster does not serve %s in the version that Karpenter v1 uses: check the context, and that Karpenter's CRDs are installed", kinds)
	}
	return fmt.Errorf("listing %s: %w", kinds, err)
}
