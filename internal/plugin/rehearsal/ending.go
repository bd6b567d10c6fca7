package rehearsal

import (
	"context"
	"slices"
	"sync"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
)

// end returns the cluster as it is now.
func (w *world) end() client.Reader {
	var objects []client.Object
	for _, g := range slices.Concat(w.pools, w.othersPools) {
		objects = append(objects, g.pool)
	}
	for _, class := range inOrder(w.classes) {
		objects = append(objects, class)
	}
	for _, d := range w.daemons {
		objects = append(objects, d.set)
	}
	for _, n := range lo.Filter(w.nodes, func(n *node, _ int) bool { return !n.gone }) {
		if n.claim != nil {
			objects = append(objects, n.claim)
		}
		if n.object != nil {
			objects = append(objects, n.object)
		}
		for _, p := range n.pods {
			if objects = append(objects, p.Pod); p.started != nil {
				objects[len(objects)-1] = new(p.now(p.Pod))
			}
		}
	}
	return ending{changed: sync.OnceValue(func() client.Reader { return snapshot.Of(objects...) }), storage: snapshot.Of(lo.Values(w.storage)...), rest: w.cluster.Snapshot}
}

// ending serves the kinds that a rehearsal changes from its end, and the rest from its start.
type ending struct {
	// changed is indexed only if it is read.
	changed       func() client.Reader
	storage, rest client.Reader
}

func (e ending) holder(object runtime.Object) client.Reader {
	switch snapshot.KindOf(object).Kind {
	case diagnose.KindPool, diagnose.KindClass, diagnose.KindClaim, diagnose.KindNode, "Pod", kindDaemonSet:
		return e.changed()
	}
	return e.rest
}

// Get implements client.Reader.
func (e ending) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	if e.storage.Get(ctx, key, into, options...) == nil {
		return nil
	}
	return e.holder(into).Get(ctx, key, into, options...)
}

// List implements client.Reader.
func (e ending) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	return e.holder(into).List(ctx, into, options...)
}
