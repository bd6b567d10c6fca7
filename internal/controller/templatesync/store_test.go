package templatesync

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/nodetemplate/templatetest"
)

// store is a fake API server behind a cache that never lags. The fake alone encodes every read as JSON, which is slow.
type store struct {
	mu      sync.Mutex
	objects map[string]client.Object
	view    client.Reader
}

// newStore calls admit on each object that is created.
func newStore(admit func(client.Object)) client.WithWatch {
	s, server := &store{objects: map[string]client.Object{}}, templatetest.Cluster()
	written := func(ctx context.Context, object client.Object, err error) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		key, stored := fmt.Sprintf("%T %s", object, object.GetName()), object.DeepCopyObject().(client.Object)
		s.objects[key], s.view = stored, nil
		if server.Get(ctx, client.ObjectKeyFromObject(object), stored) != nil {
			delete(s.objects, key)
		}
		return err
	}
	return interceptor.NewClient(server, interceptor.Funcs{
		Get: func(ctx context.Context, _ client.WithWatch, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
			return s.read(func(view client.Reader) error { return view.Get(ctx, key, object, options...) })
		},
		List: func(ctx context.Context, _ client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			return s.read(func(view client.Reader) error { return view.List(ctx, list, options...) })
		},
		Create: func(ctx context.Context, _ client.WithWatch, object client.Object, options ...client.CreateOption) error {
			admit(object)
			return written(ctx, object, server.Create(ctx, object, options...))
		},
		Update: func(ctx context.Context, _ client.WithWatch, object client.Object, options ...client.UpdateOption) error {
			return written(ctx, object, server.Update(ctx, object, options...))
		},
		Patch: func(ctx context.Context, _ client.WithWatch, object client.Object, patch client.Patch, options ...client.PatchOption) error {
			return written(ctx, object, server.Patch(ctx, object, patch, options...))
		},
		Delete: func(ctx context.Context, _ client.WithWatch, object client.Object, options ...client.DeleteOption) error {
			return written(ctx, object, server.Delete(ctx, object, options...))
		},
		SubResourceUpdate: func(ctx context.Context, _ client.Client, _ string, object client.Object, options ...client.SubResourceUpdateOption) error {
			return written(ctx, object, server.Status().Update(ctx, object, options...))
		},
		SubResourcePatch: func(ctx context.Context, _ client.Client, _ string, object client.Object, patch client.Patch, options ...client.SubResourcePatchOption) error {
			return written(ctx, object, server.Status().Patch(ctx, object, patch, options...))
		},
	})
}

func (s *store) read(from func(client.Reader) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.view == nil {
		s.view = snapshot.Of(lo.Map(slices.Sorted(maps.Keys(s.objects)), func(key string, _ int) client.Object { return s.objects[key] })...)
	}
	return from(s.view)
}
