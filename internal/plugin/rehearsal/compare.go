package rehearsal

import (
	"cmp"
	"context"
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

// Compare plays the cluster with the change and without it, over the same pools.
func Compare(ctx context.Context, cluster Cluster, change Change) (with, without Outcome, err error) {
	return NewSeries(cluster).Compare(ctx, change)
}

// A Series compares several changes with one cluster, and does once what they have in common. It is for one goroutine.
type Series struct {
	cluster Cluster
	start   time.Time
	// calls guards the caller's functions, as the two sides of a comparison run at once.
	calls sync.Mutex
	// baselines are by the pools that they were asked to play.
	baselines map[string]*baseline
	// Each side has catalogues of its own, which it fills in as it plays.
	changedTypes, unchangedTypes map[catalogueKey]*catalogue
}

// baseline is the cluster without any change, played over some pools.
type baseline struct {
	// world is nil once it has been used up for the rest.
	world   *world
	outcome Outcome
	// settled are those of played that Change.Narrow has not had to set aside.
	played, settled sets.Set[string]
	recurring       []bool
}

// NewSeries reads nothing yet.
func NewSeries(cluster Cluster) *Series {
	s := &Series{start: cluster.Snapshot.Clock.Now(), baselines: map[string]*baseline{},
		changedTypes: map[catalogueKey]*catalogue{}, unchangedTypes: map[catalogueKey]*catalogue{}}
	price := cluster.Price
	cluster.Types, cluster.Price = s.guarded(cluster.Types), func(offering prices.Offering) (float64, prices.Source) {
		s.calls.Lock()
		defer s.calls.Unlock()
		return price(offering)
	}
	s.cluster = cluster
	return s
}

func (s *Series) guarded(types Types) Types {
	return func(ctx context.Context, pool *karpv1.NodePool, class *awsv1.EC2NodeClass) ([]*cloudprovider.InstanceType, error) {
		s.calls.Lock()
		defer s.calls.Unlock()
		return types(ctx, pool, class)
	}
}

// Compare is the function of that name. The outcome without the change may be shared, and must not be changed.
func (s *Series) Compare(ctx context.Context, change Change) (with, without Outcome, err error) {
	limited, cancel := context.WithTimeout(ctx, cmp.Or(s.cluster.Limit, DefaultLimit))
	defer cancel()
	after := func(ctx context.Context) context.Context {
		if change.Settings != nil {
			ctx = change.Settings(ctx)
		}
		return withSettings(ctx)
	}
	changed, err := s.changedWorld(after(ctx), change)
	if err != nil {
		return with, without, err
	}

	// A pool that either side reaches is played on both, so that what it had coming anyway is not charged to the change.
	base, reached, unchanged := &baseline{}, changed.played(), Change{Reach: change.Reach, Narrow: change.Narrow, Rollouts: s.cluster.Otherwise}
	for {
		if known := s.baselines[nameOf(unchanged, reached)]; known != nil {
			base = known
		} else if base.world == nil {
			base = &baseline{}
		}
		if err := both(func() error { return changed.play(after(limited), reached) }, func() error { return s.playBaseline(ctx, limited, base, unchanged, reached) }); err != nil {
			return with, without, err
		}
		if limited.Err() != nil || changed.played().Equal(base.played) && !changed.setFree(base.settled) {
			break
		}
		reached = changed.played().Union(base.played)
	}

	changed.keepRecurring(base.recurring)
	err = both(func() (err error) {
		with, err = changed.outcome(after(limited))
		return err
	}, func() error { return base.finish(withSettings(limited)) })
	if without = base.outcome; err == nil && len(without.Unfinished) == 0 && limited.Err() == nil {
		s.baselines[nameOf(unchanged, reached)], s.baselines[nameOf(unchanged, base.played)] = base, base
	}
	// Half of a comparison says nothing.
	if len(without.Unfinished) > 0 {
		with.Unfinished = sets.List(sets.New(with.Unfinished...).Insert(without.Unfinished...))
	}
	return with, without, cmp.Or(ctx.Err(), err)
}

func (s *Series) changedWorld(ctx context.Context, change Change) (*world, error) {
	shared := s.changedTypes
	if change.Types != nil {
		change.Types, shared = s.guarded(change.Types), nil
	}
	w, err := newWorld(ctx, s.cluster, change, s.start)
	if err == nil {
		w.progress, w.catalogues = s.cluster.Progress, shared
	}
	return w, err
}

// playBaseline leaves one that is known as it is. The cluster is read under ctx, and played for as long as limited lasts.
func (s *Series) playBaseline(ctx, limited context.Context, base *baseline, unchanged Change, pools sets.Set[string]) (err error) {
	if base.played == nil {
		if base.world, err = newWorld(withSettings(ctx), s.cluster, unchanged, s.start); err != nil {
			return err
		}
		base.world.catalogues = s.unchangedTypes
	}
	if w := base.world; w != nil {
		err = w.play(withSettings(limited), pools)
		base.played, base.settled, base.recurring = w.played(), w.played().Difference(w.unsettled()), w.reachedRecurring()
	}
	return err
}

func (b *baseline) finish(ctx context.Context) (err error) {
	if w := b.world; w != nil {
		w.keepRecurring(b.recurring)
		b.world = nil
		b.outcome, err = w.outcome(ctx)
	}
	return err
}

func nameOf(unchanged Change, pools sets.Set[string]) string {
	return fmt.Sprintf("%t %q %q", unchanged.Narrow, sets.List(sets.New(unchanged.Reach...)), sets.List(pools))
}

func both(first, second func() error) error {
	var group errgroup.Group
	group.Go(first)
	group.Go(second)
	return group.Wait()
}
