package snapshot

import (
	"context"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OnProgress has report called as objects arrive from the API server. It may be called from several goroutines.
func (s *Snapshot) OnProgress(report func(kind string, read int)) {
	if view, isFrozen := s.view.(*frozen); isFrozen {
		view.progress = report
	}
}

// All returns every object of a kind, as in All[corev1.Pod](ctx, s), without copying. Callers must not change them.
// The snapshot must be from New or Of.
func All[T any, P interface {
	*T
	client.Object
}](ctx context.Context, s *Snapshot) ([]P, error) {
	view, example := s.view.(*frozen), P(new(T))
	if err := view.load(ctx, example); err != nil {
		return nil, err
	}
	return lo.Map(view.shelves[kindOf(example)].all, func(object client.Object, _ int) P { return object.(P) }), nil
}

// Stored returns the objects of example's kind as the API server holds them, in a read of their own. Their Go types
// lose what counts in a merge or a hash, such as a map that is written out empty. The snapshot must be from New or Of.
func (s *Snapshot) Stored(ctx context.Context, example client.Object) ([]map[string]any, error) {
	view, kind := s.view.(*frozen), kindOf(example)
	if view.source == nil {
		err := view.load(ctx, example)
		return lo.Map(view.shelves[kind].all, func(object client.Object, _ int) map[string]any { return Content(object) }), err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(kind.GroupVersion().WithKind(kind.Kind + "List"))
	if err := view.source.List(ctx, &list); err != nil {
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
