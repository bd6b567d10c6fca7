package snapshot

import (
	"context"
	"errors"
	"fmt"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// pageSize keeps one response, and the copy of it that is being decoded, to some tens of megabytes.
const pageSize = 2500

// Load fetches the kinds of the given objects side by side, which is quicker than each at its first use.
func (s *Snapshot) Load(ctx context.Context, examples ...runtime.Object) error {
	kinds := lo.FilterMap(examples, func(example runtime.Object, _ int) (schema.GroupVersionKind, bool) {
		kind := kindOf(example)
		return kind, s.kinds[kind] == nil
	})
	fetched := make([]*index, len(kinds))
	var group errgroup.Group
	for n, kind := range kinds {
		group.Go(func() (err error) {
			if fetched[n], err = s.fetch(ctx, kind); err != nil {
				return readError{fmt.Errorf("kind %s: %w", kind.Kind, err)}
			}
			return nil
		})
	}
	err := group.Wait()
	for n, kind := range kinds {
		s.kinds[kind] = fetched[n]
	}
	return err
}

func (s *Snapshot) fetch(ctx context.Context, kind schema.GroupVersionKind) (*index, error) {
	if s.source == nil {
		return newIndex(nil), nil
	}
	objects, err := s.listInPages(ctx, kind)
	if err != nil {
		return s.decodeEach(ctx, kind, err)
	}
	return indexUsable(objects), nil
}

func (s *Snapshot) listInPages(ctx context.Context, kind schema.GroupVersionKind) ([]client.Object, error) {
	var objects []client.Object
	for next, more := "", true; more; more = next != "" {
		list := lo.Must(scheme.Scheme.New(ListOf(kind))).(client.ObjectList)
		if err := s.source.List(ctx, list, client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, err
		}
		items, err := meta.ExtractList(list)
		if err != nil {
			return nil, err
		}
		for _, item := range items {
			// They are about half of a pod, and nothing here reads a pod's.
			if pod, isPod := item.(*corev1.Pod); isPod {
				pod.ManagedFields = nil
			}
			objects = append(objects, item.(client.Object))
		}
		next = list.GetContinue()
	}
	return objects, nil
}

// Stored returns the objects of example's kind as the API server holds them, in a read of their own. Their Go types
// lose what counts in a merge or a hash, such as a map that is written out empty.
func (s *Snapshot) Stored(ctx context.Context, example runtime.Object) ([]map[string]any, error) {
	kind := kindOf(example)
	if s.source == nil {
		err := s.Load(ctx, example)
		return lo.Map(s.kinds[kind].all, func(object client.Object, _ int) map[string]any { return Content(object) }), err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(ListOf(kind))
	if err := s.source.List(ctx, &list); err != nil {
		return nil, err
	}
	return lo.Map(list.Items, func(item unstructured.Unstructured, _ int) map[string]any { return item.Object }), nil
}

// Content returns an object as JSON decodes it, with its apiVersion and kind.
func Content(object client.Object) map[string]any {
	var content map[string]any
	lo.Must0(json.Unmarshal(lo.Must(json.Marshal(object)), &content)) // Kubernetes' own types always encode.
	content["apiVersion"], content["kind"] = kindOf(object).ToAPIVersionAndKind()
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
