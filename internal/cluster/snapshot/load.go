package snapshot

import (
	"context"
	stdjson "encoding/json"
	"errors"
	"fmt"
	goruntime "runtime"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

// PageSize keeps one response, and the copy of it that is being decoded, to some tens of megabytes.
const PageSize = 2500

// Load fetches the kinds of the given objects side by side, which is quicker than each at its first use.
func (s *Snapshot) Load(ctx context.Context, examples ...runtime.Object) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	kinds := lo.Uniq(lo.Map(examples, func(example runtime.Object, _ int) schema.GroupVersionKind { return KindOf(example) }))
	missing := lo.Filter(kinds, func(kind schema.GroupVersionKind, _ int) bool { return s.kinds[kind] == nil })
	for n, fetched := range parallel.Map(missing, func(kind schema.GroupVersionKind, _ int) *index { return s.fetch(ctx, kind) }) {
		s.kinds[missing[n]] = fetched
	}
	for _, kind := range kinds {
		if err := s.kinds[kind].err; err != nil {
			// One caller's deadline says nothing of the next read.
			if ctx.Err() != nil {
				delete(s.kinds, kind)
			}
			return readError{fmt.Errorf("kind %s: %w", kind.Kind, err)}
		}
	}
	return nil
}

func (s *Snapshot) indexOf(ctx context.Context, example runtime.Object) (*index, error) {
	kind := KindOf(example)
	s.mu.Lock()
	known := s.kinds[kind]
	s.mu.Unlock()
	if known != nil && known.err == nil {
		return known, nil
	}
	if err := s.Load(ctx, example); err != nil {
		return nil, err
	}
	return s.indexOf(ctx, example)
}

func (s *Snapshot) fetch(ctx context.Context, kind schema.GroupVersionKind) *index {
	if s.source == nil {
		return newIndex(nil)
	}
	if !keptAsStored(kind) {
		objects, err := s.listInPages(ctx, kind)
		if err == nil {
			return indexUsable(objects)
		}
		// A CRD admits values that its Go type does not, such as a duration that overflows, and one such value fails the whole list.
		if !strings.Contains(kind.Group, "karpenter") || errors.As(err, new(apierrors.APIStatus)) {
			return &index{err: err}
		}
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(ListOf(kind))
	if err := s.source.List(ctx, &list); err != nil {
		return &index{err: err}
	}
	return indexStored(kind, lo.Map(list.Items, func(item unstructured.Unstructured, _ int) map[string]any { return item.Object }))
}

func keptAsStored(kind schema.GroupVersionKind) bool {
	return kind.Kind == "NodePool" || kind.Kind == "EC2NodeClass"
}

// Stored returns the pools or the classes as the API server holds them. Their Go types lose what counts in a merge or
// a hash, such as a map that is written out empty. Callers must not change them.
func (s *Snapshot) Stored(ctx context.Context, example runtime.Object) ([]map[string]any, error) {
	all, err := s.indexOf(ctx, example)
	switch {
	case err != nil:
		return nil, err
	case all.stored == nil:
		return lo.Map(all.all, func(object client.Object, _ int) map[string]any { return Content(object) }), nil
	}
	return all.stored, nil
}

// Everything returns the objects of a kind as they were read, the unusable ones too. Callers must not change them.
func (s *Snapshot) Everything(ctx context.Context, example runtime.Object) ([]runtime.Object, error) {
	all, err := s.indexOf(ctx, example)
	if err != nil {
		return nil, err
	}
	if keptAsStored(KindOf(example)) {
		stored, err := s.Stored(ctx, example)
		return lo.Map(stored, func(content map[string]any, _ int) runtime.Object { return &unstructured.Unstructured{Object: content} }), err
	}
	objects := lo.Map(all.all, func(object client.Object, _ int) runtime.Object { return object })
	return append(objects, lo.Map(all.unusable, func(bad Unusable, _ int) runtime.Object { return bad.object })...), nil
}

// Restore fills in one kind from JSON, in a snapshot that has no source.
func (s *Snapshot) Restore(example runtime.Object, items []stdjson.RawMessage) error {
	kind := KindOf(example)
	objects, stored := make([]client.Object, len(items)), make([]map[string]any, len(items))
	var group errgroup.Group
	group.SetLimit(goruntime.GOMAXPROCS(0))
	for _, chunk := range lo.Chunk(lo.Range(len(items)), PageSize/10) {
		group.Go(func() (err error) {
			for _, i := range chunk {
				if objects[i] = example.DeepCopyObject().(client.Object); keptAsStored(kind) {
					err = json.Unmarshal(items[i], &stored[i])
				} else {
					err = stdjson.Unmarshal(items[i], objects[i])
				}
				// One that is unusable is kept as it was read.
				if err != nil && strings.Contains(kind.Group, "karpenter") && json.Unmarshal(items[i], &stored[i]) == nil {
					err, objects[i] = nil, nil
				}
				if err != nil {
					return fmt.Errorf("%s %d: %w", kind.Kind, i, err)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if !keptAsStored(kind) && !slices.Contains(objects, nil) {
		s.kinds[kind] = indexUsable(objects)
		return nil
	}
	s.kinds[kind] = indexStored(kind, lo.Map(stored, func(content map[string]any, i int) map[string]any {
		if content == nil && objects[i] != nil {
			return Content(objects[i])
		}
		return content
	}))
	return nil
}

// Withhold makes each read of a kind fail, in a snapshot that has no source.
func (s *Snapshot) Withhold(example runtime.Object, err error) {
	s.kinds[KindOf(example)] = &index{err: err}
}

// IsNotServed tells whether a read failed because the cluster has no such kind.
func IsNotServed(err error) bool { return meta.IsNoMatchError(err) || apierrors.IsNotFound(err) }

func (s *Snapshot) listInPages(ctx context.Context, kind schema.GroupVersionKind) ([]client.Object, error) {
	var objects []client.Object
	for next, more := "", true; more; more = next != "" {
		list := lo.Must(scheme.Scheme.New(ListOf(kind))).(client.ObjectList)
		if err := s.source.List(ctx, list, client.Limit(PageSize), client.Continue(next)); err != nil {
			return nil, err
		}
		items, err := meta.ExtractList(list)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			switch item := item.(type) {
			case *corev1.Pod:
				// They are about half of a pod, and nothing here reads a pod's.
				item.ManagedFields = nil
			case *karpv1.NodeClaim:
				// The official controller quotes user data that it cannot parse.
				for i := range item.Status.Conditions {
					item.Status.Conditions[i].Message = text.WithoutUserData(item.Status.Conditions[i].Message)
				}
			}
			objects = append(objects, item.(client.Object))
		}
		next = list.GetContinue()
	}
	return objects, nil
}

// Content returns an object as JSON decodes it, with its apiVersion and kind.
func Content(object client.Object) map[string]any {
	var content map[string]any
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(object)), &content)) // Kubernetes' own types always encode.
	content["apiVersion"], content["kind"] = KindOf(object).ToAPIVersionAndKind()
	return content
}

type readError struct{ error }

func (e readError) Unwrap() error { return e.error }

// IsReadFailure tells an error that ends a whole analysis, because the cluster could not be read, from one that comes
// of what some object says, and costs only one answer.
func IsReadFailure(err error) bool {
	return errors.As(err, new(readError)) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// ListError explains a failure to list kinds, such as "NodePools".
func ListError(kinds string, err error) error {
	if meta.IsNoMatchError(err) {
		return readError{fmt.Errorf("this cluster does not serve %s in the version that Karpenter v1 uses: check the context, and that Karpenter's CRDs are installed", kinds)}
	}
	return readError{fmt.Errorf("listing %s: %w", kinds, err)}
}
