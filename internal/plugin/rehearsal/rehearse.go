package rehearsal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/cluster/prices"
)

// horizon is how far ahead the rehearsal's clock may go, which is enough for a monthly window.
const horizon = 32 * 24 * time.Hour

// Compare plays the cluster with the change and without it, over the same pools.
func Compare(ctx context.Context, cluster Cluster, change Change) (with, without Outcome, err error) {
	cluster, change = oneAtATime(cluster, change)
	ctx, start := withSettings(ctx), cluster.Snapshot.Clock.Now()
	var worlds [2]*world
	if err := both(func(i int) (err error) {
		worlds[i], err = newWorld(ctx, cluster, []Change{change, {}}[i], start)
		return err
	}); err != nil {
		return with, without, err
	}
	worlds[0].progress = cluster.Progress

	limited, cancel := context.WithTimeout(ctx, cmp.Or(cluster.Limit, DefaultLimit))
	defer cancel()
	// A pool that either side reaches is played on both, so that what it had coming anyway is not charged to the change.
	for limited.Err() == nil {
		reached := worlds[0].played().Union(worlds[1].played())
		if err := both(func(i int) error { return worlds[i].play(limited, reached) }); err != nil {
			return with, without, err
		}
		if worlds[0].played().Equal(worlds[1].played()) {
			break
		}
	}
	narrowRecurring(worlds[0], worlds[1])
	var outcomes [2]Outcome
	err = both(func(i int) (err error) {
		outcomes[i], err = worlds[i].outcome(limited)
		return err
	})
	// Half of a comparison says nothing.
	if len(outcomes[0].Unfinished)+len(outcomes[1].Unfinished) > 0 {
		outcomes[0].Unfinished = sets.List(sets.New(outcomes[0].Unfinished...).Insert(outcomes[1].Unfinished...))
	}
	return outcomes[0], outcomes[1], cmp.Or(ctx.Err(), err)
}

func both(do func(i int) error) error {
	var group errgroup.Group
	for i := range 2 {
		group.Go(func() error { return do(i) })
	}
	return group.Wait()
}

// oneAtATime guards the caller's functions, as the two sides of a comparison run at once.
func oneAtATime(cluster Cluster, change Change) (Cluster, Change) {
	var mu sync.Mutex
	guarded := func(types Types) Types {
		return func(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
			mu.Lock()
			defer mu.Unlock()
			return types(ctx, pool, class)
		}
	}
	if change.Types != nil {
		change.Types = guarded(change.Types)
	}
	price := cluster.Price
	cluster.Types, cluster.Price = guarded(cluster.Types), func(offering prices.Offering) (float64, prices.Source) {
		mu.Lock()
		defer mu.Unlock()
		return price(offering)
	}
	return cluster, change
}

// play goes on until nothing more happens, or ctx ends. pools are played besides those that the world has reached.
func (w *world) play(ctx context.Context, pools sets.Set[string]) error {
	for _, name := range sets.List(pools.Difference(w.played())) {
		w.stir(w.group(name))
	}
	for w.atRest = false; ctx.Err() == nil && w.err == nil && !w.atRest; {
		w.report()
		// A step that the deadline has cut short has found nothing, and proves nothing.
		w.atRest = !w.step(ctx) && ctx.Err() == nil && !w.wait(ctx)
	}
	return w.err
}

// step tells whether anything happened. As in the controller, pods come before disruption, and its methods have an order.
func (w *world) step(ctx context.Context) bool {
	w.ringAlarms()
	before := w.tick
	w.expire(ctx)
	w.keepReplicas(ctx)
	for _, r := range w.rollouts {
		w.advance(r)
	}
	w.placeDaemons()
	w.provision(ctx)
	return w.tick != before || w.removeEmpty(ctx) || w.replaceDrifted(ctx) || w.save(ctx)
}

// fail keeps the first error, which ends the rehearsal. Running out of time is none.
func (w *world) fail(err error) {
	if w.err == nil && !errors.Is(err, context.DeadlineExceeded) {
		w.err = err
	}
}

func (w *world) report() {
	if w.progress != nil {
		w.progress(fmt.Sprintf("Rehearsing: %d nodes gone, %d launched", len(w.departed), w.launched))
	}
}
