package launchtemplate

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
)

// AWS Config bills for each template that is made or deleted, and a launch needs more of ours than of stock's. So an
// idle template is kept for a while, as a spare. But after a rollback stock deletes what it finds one by one, while its
// launches wait, so spares only fill the room that launches have already needed.
const maxSpares = 100

// expired returns the idle templates that are not worth keeping as spares. It needs the lock.
func (s *store) expired() []*entry {
	var expired, spares []*entry
	inUse := 0
	for _, e := range s.entries {
		usable := e.launched && e.state == ready
		switch idle := s.idle(e); {
		case idle && usable && s.clock.Since(e.lastUsed) < s.retention && s.activePause().reason != apis.LaunchQuota:
			spares = append(spares, e)
		case idle:
			expired = append(expired, e)
		case usable:
			inUse++
		}
	}
	s.room = max(s.room, inUse)
	s.crowdedOut = lo.PickBy(s.crowdedOut, func(_ string, lastUsed time.Time) bool { return s.clock.Since(lastUsed) < s.retention })

	slices.SortFunc(spares, func(a, b *entry) int { return cmp.Or(b.lastUsed.Compare(a.lastUsed), cmp.Compare(a.name, b.name)) })
	// Spares take at most a quarter of the budget, so that they do not keep a launch from its zonal templates.
	free, freeZonal := min(s.room-inUse, maxSpares), s.budget/4
	for _, e := range spares {
		switch {
		case free == 0:
			s.crowdedOut[e.name] = e.lastUsed
			expired = append(expired, e)
		case !isZonal(e.name):
			free--
		case freeZonal == 0:
			expired = append(expired, e)
		default:
			free, freeZonal = free-1, freeZonal-1
		}
	}
	return expired
}

// growRoom makes room for a launch's templates if the lack of it has cost the launch more creations than stock needs,
// as when pools take turns. It needs the lock.
func (s *store) growRoom(held []heldTemplate) {
	stocks, remade := 0, 0
	for _, t := range held {
		if t.rank == required {
			stocks++
		}
		if _, found := s.crowdedOut[t.name]; found {
			remade++
			delete(s.crowdedOut, t.name)
		}
	}
	if remade > stocks {
		s.room += remade
	}
}
