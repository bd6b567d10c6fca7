// Package snapshot has the read-only views of a cluster that the engines work on. A view gives the same answer each
// time that it is asked, so that one analysis sees one cluster.
package snapshot

import (
	"context"
	"reflect"
	"sync"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// NodeNameField is the one field by which a Snapshot can select pods.
const NodeNameField = "spec.nodeName"

// Snapshot holds whole kinds in memory.
type Snapshot struct {
	// Client is nil, so a write panics. Upstream asks for a whole client where it only reads.
	client.Client
	// source is nil if the objects were given.
	source client.Reader
	// Clock is stopped if the objects come from a file.
	Clock clock.Clock
	// Redacted is set if they do, as they then lack the fields that no answer needs.
	Redacted bool

	// mu guards kinds, and what each index adds as it is used.
	mu    sync.Mutex
	kinds map[schema.GroupVersionKind]*index
}

// New returns a snapshot that lists each kind from the API server when it is first needed, and then serves it from
// memory. Karpenter's code reads object by object, which would otherwise cost a request each.
// A source that is a snapshot already is returned as it is, so that its reads are shared.
func New(source client.Reader) *Snapshot {
	if s, isSnapshot := source.(*Snapshot); isSnapshot {
		return s
	}
	return &Snapshot{source: source, Clock: clock.RealClock{}, kinds: map[schema.GroupVersionKind]*index{}}
}

// Of returns a snapshot that holds just the given objects.
func Of(objects ...client.Object) *Snapshot {
	s := New(nil)
	for kind, ofKind := range lo.GroupBy(objects, func(o client.Object) schema.GroupVersionKind { return KindOf(o) }) {
		s.kinds[kind] = newIndex(ofKind)
	}
	return s
}

// Get implements client.Reader.
func (s *Snapshot) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	all, err := s.indexOf(ctx, into)
	if err != nil {
		return err
	}
	// Upstream gives a namespace when it gets a PersistentVolume, which real clients ignore.
	found := lo.CoalesceOrEmpty(all.byKey[key], all.byKey[client.ObjectKey{Name: key.Name}])
	if found == nil {
		resource, _ := meta.UnsafeGuessKindToResource(KindOf(into))
		return apierrors.NewNotFound(resource.GroupResource(), key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(found.DeepCopyObject()).Elem())
	return nil
}

// List implements client.Reader.
func (s *Snapshot) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	all, err := s.indexOf(ctx, into)
	if err != nil {
		return err
	}
	o := new(client.ListOptions).ApplyOptions(opts)
	s.mu.Lock()
	candidates, err := all.narrowest(o)
	s.mu.Unlock()
	if err != nil {
		return err
	}
	var items []runtime.Object
	for _, object := range candidates {
		if !matches(object, o) {
			continue
		}
		if items = append(items, object); !lo.FromPtr(o.UnsafeDisableDeepCopy) {
			items[len(items)-1] = object.DeepCopyObject()
		}
	}
	return meta.SetList(into, items)
}

// All returns every object of a kind, as in All[corev1.Pod](ctx, s), without copying. Callers must not change them.
func All[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *Snapshot) ([]P, error) {
	all, err := s.indexOf(ctx, P(new(T)))
	if err != nil {
		return nil, err
	}
	return lo.Map(all.all, func(object client.Object, _ int) P { return object.(P) }), nil
}
