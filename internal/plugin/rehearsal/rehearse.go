package rehearsal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// horizon is how far ahead the rehearsal's clock may go, which is enough for a monthly window.
const horizon = 32 * 24 * time.Hour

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
	return w.tick != before || w.removeEmpty(ctx) || w.replaceDrifted(ctx) || w.save(ctx) || w.repack(ctx)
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
