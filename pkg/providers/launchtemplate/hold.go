package launchtemplate

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
)

// grace is how long a launch waits for a zonal template when stock would not be waiting: one creation and one
// description of it, with a margin.
const grace = 750 * time.Millisecond

// A holding keeps a launch's templates from being deleted.
type holding struct {
	store *store
	held  []heldTemplate
	// refused are the zonal templates that the launch may not have.
	refused map[string]outcome
	// stockDone is when stock would have had its templates.
	stockDone time.Time
}

type heldTemplate struct {
	specification
	entry *entry
}

// hold starts to make the wanted templates that are missing, in the order given.
func (s *store) hold(ctx context.Context, wanted []specification) *holding {
	h := &holding{store: s, refused: map[string]outcome{}}
	var rechecks sync.WaitGroup
	for _, e := range locked(s, func() []*entry { return h.take(wanted, launchFrom(ctx) != nil) }) {
		rechecks.Go(func() { s.recheck(ctx, e) })
	}
	rechecks.Wait()

	s.mu.Lock()
	defer s.mu.Unlock()
	missing := lo.Filter(h.held, func(t heldTemplate, _ int) bool { return t.entry.state == absent })
	if pause := s.activePause(); pause.reason != "" {
		missing = lo.Reject(missing, func(t heldTemplate, _ int) bool {
			t.entry.failure = pause
			return t.rank != required
		})
	}
	for _, t := range missing {
		t.entry.state, t.entry.changed, t.entry.settled = making, time.Now(), make(chan struct{})
	}
	s.growRoom(h.held)
	h.stockDone = s.throttle.stockDone(lo.CountBy(missing, func(t heldTemplate) bool { return t.rank == required }))
	if len(missing) > 0 {
		// Other launches may come to wait for these, so they outlive this one.
		go s.makeAll(context.WithoutCancel(ctx), s.throttle.nextTurn(), missing, h.stockDone)
	}
	return h
}

// take holds what the budget and the quota allow, and returns the entries that are in doubt. It needs the lock.
func (h *holding) take(wanted []specification, forLaunch bool) (inDoubt []*entry) {
	s := h.store
	for _, spec := range wanted {
		failure, unmakeable := s.unmakeable.Get(spec.name)
		switch pause := s.activePause(); {
		case unmakeable:
			h.refused[spec.name] = failure.(outcome)
		case spec.rank != required && pause.reason == apis.LaunchQuota:
			h.refused[spec.name] = pause
		case spec.rank != required && s.entries[spec.name] == nil && s.zonal >= s.budgetFor(spec.rank):
			h.refused[spec.name] = outcome{reason: apis.LaunchBudget}
		case !slices.ContainsFunc(h.held, func(t heldTemplate) bool { return t.name == spec.name }):
			e := s.entry(spec.name)
			if e.state == ready && s.idle(e) {
				e.state = doubted
			}
			e.class, e.launched = spec.class, e.launched || forLaunch
			e.holders++
			if h.held = append(h.held, heldTemplate{spec, e}); e.state == doubted {
				inDoubt = append(inDoubt, e)
			}
		}
	}
	return inDoubt
}

// await waits for stock's templates, and for the zonal ones as long as it can afford to. It returns those of the
// latter that the fleet must do without.
func (h *holding) await(ctx context.Context) (missing map[string]outcome, err error) {
	stocks, zonal := lo.FilterReject(h.held, func(t heldTemplate, _ int) bool { return t.rank == required })
	var stocksReady time.Time
	for _, t := range stocks {
		seen := h.wait(t.entry, ctx.Done())
		switch seen.state {
		case absent:
			return nil, fmt.Errorf("creating launch template, %w", seen.failure.cause)
		case making:
			return nil, ctx.Err()
		}
		stocksReady = lo.Latest(stocksReady, seen.changed)
	}
	for _, t := range zonal {
		deadline := h.stockDone
		if t.rank != runnerUp {
			deadline = lo.Latest(deadline, stocksReady.Add(grace), h.look(t.entry).changed.Add(grace))
		}
		patience, stop := context.WithDeadline(ctx, deadline)
		h.wait(t.entry, patience.Done())
		stop()
	}
	for _, t := range zonal {
		switch seen := h.look(t.entry); seen.state {
		case absent:
			h.refused[t.name] = seen.failure
		case making:
			h.refused[t.name] = outcome{reason: apis.LaunchNotReady}
		}
	}
	return h.refused, nil
}

// sighting is an entry at one moment.
type sighting struct {
	state   state
	changed time.Time
	settled <-chan struct{}
	failure outcome
}

func (h *holding) look(e *entry) sighting {
	return locked(h.store, func() sighting {
		// Without a failure, an absent template is one that another launch has just found to be gone.
		return sighting{e.state, e.changed, e.settled, lo.Ternary(e.failure.reason != "", e.failure, outcome{apis.LaunchError, errGone})}
	})
}

// wait returns once the template is not being made, or the launch gives up.
func (h *holding) wait(e *entry, giveUp <-chan struct{}) sighting {
	for {
		seen := h.look(e)
		if seen.state != making {
			return seen
		}
		select {
		case <-seen.settled:
		case <-giveUp:
			return h.look(e)
		}
	}
}

func (h *holding) release() {
	s := h.store
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range h.held {
		t.entry.holders--
		t.entry.lastUsed = s.clock.Now()
		s.forget(t.entry)
	}
}
