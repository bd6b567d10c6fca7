package launchtemplate

import (
	"context"
	"sync"
	"time"

	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/utils/clock"

	"github.com/plumbline/plumbline/internal/apis"
)

// state is what is known of a template.
type state int

const (
	// absent templates have not been made, or could not be.
	absent state = iota
	// making covers the wait for a turn, the creation, and the wait until EC2 knows of the template.
	making
	ready
	// doubted templates were ready, until a fleet missed one of its own or they stood idle. They are described before
	// their next use.
	doubted
)

// entry is a template that a launch has wanted, or that an earlier run left.
type entry struct {
	name string
	// busy is held during a call about the template, so that its creation and deletion never cross.
	busy sync.Mutex

	// The store's lock guards the rest.
	class string
	state state
	// changed is when the state last became making or ready. settled is closed when the latest making ends.
	changed time.Time
	settled chan struct{}
	// failure is why the latest making left it absent.
	failure outcome
	// sent means that EC2 may have it, whatever the state.
	sent bool
	// launched means that a launch of this process has wanted it. Only those are kept as spares.
	launched bool
	holders  int
	lastUsed time.Time
}

// pauses say for how long a failure keeps zonal templates from being created: more calls would only take the request
// rate, or the quota, that stock's templates need.
var pauses = map[apis.LaunchReason]time.Duration{apis.LaunchQuota: time.Minute, apis.LaunchThrottled: 10 * time.Second, apis.LaunchError: 10 * time.Second}

// store owns all of the cluster's launch templates. This file keeps its books: hold.go is a launch's side of it,
// create.go makes templates, expire.go deletes them, and spares.go chooses the idle ones to keep.
type store struct {
	ec2 sdk.EC2API
	// clock times pauses and idleness. Waits take real time.
	clock     clock.PassiveClock
	cluster   string
	budget    int
	retention time.Duration
	throttle  *throttle
	// unmakeable holds, for a minute and by name, the outcome of a zonal template that was refused for its content.
	unmakeable *cache.Cache

	mu      sync.Mutex
	entries map[string]*entry
	// zonal counts the zonal entries.
	zonal       int
	pause       outcome
	pausedUntil time.Time
	// room is how many templates may exist before spares are deleted: the most that launches have needed at once.
	room int
	// crowdedOut holds the last use of each spare that was deleted for lack of room, by name.
	crowdedOut map[string]time.Time
}

func newStore(cluster string, options ZonalOptions) *store {
	liveTemplates.WithLabelValues().Set(0)
	return &store{
		ec2: options.EC2, clock: options.Clock, cluster: cluster, budget: options.Budget, retention: options.Retention,
		throttle: newThrottle(), unmakeable: cache.New(time.Minute, time.Minute), entries: map[string]*entry{},
	}
}

// budgetFor keeps the last quarter of the budget for the templates that are likeliest to be used.
func (s *store) budgetFor(r rank) int { return s.budget - lo.Ternary(r == cheapest, 0, s.budget/4) }

// doubt has the next launch that wants one of the chosen templates look for it first.
func (s *store) doubt(chosen func(*entry) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		if e.state == ready && chosen(e) {
			e.state = doubted
		}
	}
}

// recheck settles a doubt. A template that cannot be described is made again, which does no harm if it exists.
func (s *store) recheck(ctx context.Context, e *entry) {
	e.busy.Lock()
	defer e.busy.Unlock()
	if locked(s, func() bool { return e.state == doubted }) {
		err := s.describe(ctx, e.name)
		s.mu.Lock()
		defer s.mu.Unlock()
		e.state = lo.Ternary(err == nil, ready, absent)
	}
}

func locked[T any](s *store, read func() T) T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return read()
}

// The methods below need the lock.

func (s *store) entry(name string) *entry {
	if s.entries[name] == nil {
		s.entries[name] = &entry{name: name, lastUsed: s.clock.Now()}
		s.count(name, 1)
	}
	return s.entries[name]
}

func (s *store) forget(e *entry) {
	if s.entries[e.name] == e && e.holders == 0 && e.state == absent && !e.sent {
		delete(s.entries, e.name)
		s.count(e.name, -1)
	}
}

func (s *store) count(name string, change int) {
	if isZonal(name) {
		s.zonal += change
		liveTemplates.WithLabelValues().Set(float64(s.zonal))
	}
}

func (s *store) pauseFor(failure outcome) {
	if until := s.clock.Now().Add(pauses[failure.reason]); until.After(s.pausedUntil) {
		s.pause, s.pausedUntil = failure, until
	}
}

// activePause has no reason unless the creation of zonal templates is paused.
func (s *store) activePause() outcome {
	return lo.Ternary(s.clock.Now().Before(s.pausedUntil), s.pause, outcome{})
}
