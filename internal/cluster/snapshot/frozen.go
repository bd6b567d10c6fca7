package snapshot

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

const (
	nodeNameField = "spec.nodeName"
	// pageSize keeps one response, and the copy of it that is being decoded, to some tens of megabytes.
	pageSize = 2500
)

// frozen holds whole kinds in memory.
type frozen struct {
	// source is nil if the objects were given.
	source  client.Reader
	shelves map[schema.GroupVersionKind]*shelf
	// progress may be nil.
	progress func(kind string, read int)
}

// A shelf holds the objects of one kind.
type shelf struct {
	all                 []client.Object
	byKey               map[client.ObjectKey]client.Object
	byNode, byNamespace map[string][]client.Object
	// byLabel is by key and then value. A key is indexed when it is first selected by.
	byLabel map[string]map[string][]client.Object
}

func newFrozen(source client.Reader, objects []client.Object) *frozen {
	f := &frozen{source: source, shelves: map[schema.GroupVersionKind]*shelf{}}
	for kind, ofKind := range lo.GroupBy(objects, func(o client.Object) schema.GroupVersionKind { return kindOf(o) }) {
		f.shelves[kind] = newShelf(ofKind)
	}
	return f
}

// kindOf gives a list the kind of its items.
func kindOf(object runtime.Object) schema.GroupVersionKind {
	kind := lo.Must(apiutil.GVKForObject(object, scheme.Scheme))
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	return kind
}

func newShelf(objects []client.Object) *shelf {
	s := &shelf{all: objects, byKey: lo.KeyBy(objects, client.ObjectKeyFromObject), byNode: map[string][]client.Object{},
		byNamespace: lo.GroupBy(objects, client.Object.GetNamespace), byLabel: map[string]map[string][]client.Object{}}
	for _, object := range objects {
		if pod, ok := object.(*corev1.Pod); ok {
			s.byNode[pod.Spec.NodeName] = append(s.byNode[pod.Spec.NodeName], pod)
		}
	}
	return s
}

// Load fetches the kinds of the given objects side by side, which is quicker than each at its first use.
func (s *Snapshot) Load(ctx context.Context, examples ...runtime.Object) error {
	if view, isFrozen := s.view.(*frozen); isFrozen {
		return view.load(ctx, examples...)
	}
	return nil
}

func (f *frozen) load(ctx context.Context, examples ...runtime.Object) error {
	kinds := lo.FilterMap(examples, func(example runtime.Object, _ int) (schema.GroupVersionKind, bool) {
		kind := kindOf(example)
		return kind, f.shelves[kind] == nil
	})
	shelves := make([]*shelf, len(kinds))
	var group errgroup.Group
	for n, kind := range kinds {
		group.Go(func() (err error) {
			shelves[n], err = f.fetch(ctx, kind)
			return err
		})
	}
	err := group.Wait()
	for n, kind := range kinds {
		f.shelves[kind] = shelves[n]
	}
	return err
}

func (f *frozen) fetch(ctx context.Context, kind schema.GroupVersionKind) (*shelf, error) {
	if f.source == nil {
		return newShelf(nil), nil
	}
	var objects []client.Object
	for next, more := "", true; more; more = next != "" {
		list := lo.Must(scheme.Scheme.New(kind.GroupVersion().WithKind(kind.Kind + "List"))).(client.ObjectList)
		if err := f.source.List(ctx, list, client.Limit(pageSize), client.Continue(next)); err != nil {
			return nil, fmt.Errorf("kind %s: %w", kind.Kind, err)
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
		if next = list.GetContinue(); f.progress != nil {
			f.progress(kind.Kind, len(objects))
		}
	}
	return newShelf(objects), nil
}

// Get implements client.Reader.
func (f *frozen) Get(ctx context.Context, key client.ObjectKey, into client.Object, _ ...client.GetOption) error {
	if err := f.load(ctx, into); err != nil {
		return err
	}
	kind := kindOf(into)
	byKey := f.shelves[kind].byKey
	// Upstream gives a namespace when it gets a PersistentVolume, which real clients ignore.
	found := lo.CoalesceOrEmpty(byKey[key], byKey[client.ObjectKey{Name: key.Name}])
	if found == nil {
		resource, _ := meta.UnsafeGuessKindToResource(kind)
		return apierrors.NewNotFound(resource.GroupResource(), key.Name)
	}
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(found.DeepCopyObject()).Elem())
	return nil
}

// narrowest returns the fewest objects that an index gives for the options. They still have to be matched.
func (s *shelf) narrowest(o *client.ListOptions) []client.Object {
	candidates := lo.Ternary(o.Namespace == "", s.all, s.byNamespace[o.Namespace])
	if o.LabelSelector == nil {
		return candidates
	}
	requirements, _ := o.LabelSelector.Requirements()
	for _, requirement := range requirements {
		key := requirement.Key()
		value, exact := o.LabelSelector.RequiresExactMatch(key)
		if exact && s.byLabel[key] == nil {
			s.byLabel[key] = lo.GroupBy(s.all, func(object client.Object) string { return object.GetLabels()[key] })
		}
		if labelled := s.byLabel[key][value]; exact && len(labelled) < len(candidates) {
			candidates = labelled
		}
	}
	return candidates
}

// List implements client.Reader. The only field that it can select by is a pod's node.
func (f *frozen) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	if err := f.load(ctx, into); err != nil {
		return err
	}
	o := new(client.ListOptions).ApplyOptions(opts)
	s := f.shelves[kindOf(into)]
	candidates := s.narrowest(o)
	if o.FieldSelector != nil {
		node, ok := o.FieldSelector.RequiresExactMatch(nodeNameField)
		if !ok {
			return fmt.Errorf("cannot select by %s, only by %s", o.FieldSelector, nodeNameField)
		}
		candidates = s.byNode[node]
	}
	var items []runtime.Object
	for _, object := range candidates {
		if (o.Namespace != "" && object.GetNamespace() != o.Namespace) || (o.LabelSelector != nil && !o.LabelSelector.Matches(labels.Set(object.GetLabels()))) {
			continue
		}
		if items = append(items, object); !lo.FromPtr(o.UnsafeDisableDeepCopy) {
			items[len(items)-1] = object.DeepCopyObject()
		}
	}
	return meta.SetList(into, items)
}
