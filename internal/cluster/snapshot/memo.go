package snapshot

import (
	"context"
	"fmt"
	"reflect"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Memo repeats the first answer to each read. Unlike a Snapshot it keeps only what it is asked for, and shares that
// between callers, who must not change it. It is not safe for concurrent use.
type Memo struct {
	// Client is nil, as a Snapshot's is.
	client.Client
	source  client.Reader
	answers map[string]answer
}

// Live returns a view of a controller's cache. Its lists of pods leave out those with no node.
func Live(cache client.Reader) *Memo { return &Memo{source: cache, answers: map[string]answer{}} }

type answer struct {
	value reflect.Value
	err   error
}

// Get shares the object's maps and slices between callers.
func (m *Memo) Get(ctx context.Context, key client.ObjectKey, into client.Object, opts ...client.GetOption) error {
	return m.remember(key.String(), into, func(fresh any) error {
		return m.source.Get(ctx, key, fresh.(client.Object), opts...)
	})
}

// List shares the items between callers.
func (m *Memo) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	o := new(client.ListOptions).ApplyOptions(opts)
	return m.remember(fmt.Sprint(o.Namespace, "|", o.LabelSelector, "|", o.FieldSelector), into, func(fresh any) error {
		err := m.source.List(ctx, fresh.(client.ObjectList), opts...)
		if pods, ok := fresh.(*corev1.PodList); ok {
			// The scheduler lists pods only to count those on nodes, and thousands may be pending.
			pods.Items = append([]corev1.Pod(nil), lo.Filter(pods.Items, func(p corev1.Pod, _ int) bool { return p.Spec.NodeName != "" })...)
		}
		return err
	})
}

func (m *Memo) remember(key string, into any, read func(fresh any) error) error {
	key = fmt.Sprintf("%T %s", into, key)
	target := reflect.ValueOf(into).Elem()
	known, ok := m.answers[key]
	if !ok {
		known.value = reflect.New(target.Type())
		known.err = read(known.value.Interface())
		m.answers[key] = known
	}
	target.Set(known.value.Elem())
	return known.err
}
