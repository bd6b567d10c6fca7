package launchtemplate

import (
	"context"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	sdk "github.com/aws/karpenter-provider-aws/pkg/aws"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// parallelCalls bounds the creations in flight in the whole process, and the deletions.
	parallelCalls = 8
	// callTimeout is how long one call, with its retries, may hold up a launch that could do without it.
	callTimeout = 5 * time.Second
	// idleLifetime is stock's.
	idleLifetime = time.Minute
	// surrenderTimeout bounds the wait for the fleets that are still using zonal templates.
	surrenderTimeout = 30 * time.Second
)

// pauses say for how long a failure keeps zonal templates from being created: more calls would only take the request
// rate, or the slots, that stock's templates need.
var pauses = map[apis.LaunchReason]time.Duration{apis.LaunchQuota: time.Minute, apis.LaunchThrottled: 10 * time.Second, apis.LaunchError: 10 * time.Second}

// specification is a template that a launch wants. Its name is a hash of its content.
type specification struct {
	name, class string
	build       func(context.Context) (*ec2.CreateLaunchTemplateInput, error)
}

// entry is a template that may exist.
type entry struct {
	// busy is held during a call about the template, so that its creation and deletion never cross.
	busy sync.Mutex

	// The store's lock guards the rest.
	class string
	// exists means that it certainly does; sent, that it might.
	exists, sent bool
	holders      int
	lastUsed     time.Time
}

// store creates zonal templates, and deletes those that no launch has held for a while.
type store struct {
	ec2    sdk.EC2API
	clock  clock.PassiveClock
	budget int
	slots  chan struct{}

	mu          sync.Mutex
	entries     map[string]*entry
	pause       *fallback
	pausedUntil time.Time
}

func newStore(ec2 sdk.EC2API, clock clock.PassiveClock, budget int) *store {
	liveTemplates.WithLabelValues().Set(0)
	return &store{ec2: ec2, clock: clock, budget: budget, slots: make(chan struct{}, parallelCalls), entries: map[string]*entry{}}
}

// acquire makes sure that all the templates exist, and keeps them until release is called.
func (s *store) acquire(ctx context.Context, wanted []specification) (release func(), failure *fallback) {
	entries, failure := s.hold(wanted)
	if failure != nil {
		return nil, failure
	}
	release = func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, e := range entries {
			e.holders--
			e.lastUsed = s.clock.Now()
		}
	}
	failures := make([]*fallback, len(wanted))
	var creations sync.WaitGroup
	for i := range wanted {
		creations.Go(func() { failures[i] = s.ensure(ctx, wanted[i], entries[i]) })
	}
	creations.Wait()
	if failure, failed := lo.Coalesce(failures...); failed {
		release()
		return nil, failure
	}
	return release, nil
}

func (s *store) hold(wanted []specification) ([]*entry, *fallback) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.surrendering() {
		return nil, s.pause
	}
	missing := lo.CountBy(wanted, func(spec specification) bool { return s.entries[spec.name] == nil })
	if missing > 0 && len(s.entries)+missing > s.budget {
		return nil, &fallback{reason: apis.LaunchBudget}
	}
	return lo.Map(wanted, func(spec specification, _ int) *entry {
		e := s.entry(spec.name)
		e.class = spec.class
		e.holders++
		return e
	}), nil
}

func (s *store) ensure(ctx context.Context, spec specification, e *entry) *fallback {
	e.busy.Lock()
	defer e.busy.Unlock()
	if locked(s, func() bool { return e.exists }) {
		return nil
	}
	input, err := spec.build(ctx)
	if err != nil {
		return fallbackFor(err)
	}
	s.slots <- struct{}{}
	defer func() { <-s.slots }()
	if pause := locked(s, s.activePause); pause != nil {
		return pause
	}

	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err = s.ec2.CreateLaunchTemplate(ctx, input)

	s.mu.Lock()
	defer s.mu.Unlock()
	e.sent = true
	// The same name means the same content, so there is no need to describe first.
	if err == nil || errorCode(err) == "InvalidLaunchTemplateName.AlreadyExistsException" {
		e.exists = true
		return nil
	}
	failure := fallbackFor(err)
	s.pauseFor(failure)
	return failure
}

// sweep deletes the idle templates. While the quota is spent, every template that no launch holds is idle.
func (s *store) sweep(ctx context.Context) {
	var deletions errgroup.Group
	deletions.SetLimit(parallelCalls)
	for name, e := range locked(s, func() map[string]*entry { return lo.PickBy(s.entries, s.idle) }) {
		deletions.Go(func() error { return s.remove(ctx, name, e) })
	}
	if err := deletions.Wait(); err != nil {
		log.FromContext(ctx).Error(err, "failed to delete a zonal launch template, will retry")
	}
}

func (s *store) remove(ctx context.Context, name string, e *entry) error {
	e.busy.Lock()
	defer e.busy.Unlock()
	s.mu.Lock()
	idle, sent := s.entries[name] == e && s.idle(name, e), e.sent
	e.exists = e.exists && !idle // A launch that takes it from now on waits for the deletion, then creates it again.
	s.mu.Unlock()
	if !idle {
		return nil
	}
	if sent {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		if _, err := s.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: &name}); awserrors.IgnoreNotFound(err) != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if e.holders == 0 {
		delete(s.entries, name)
		liveTemplates.WithLabelValues().Set(float64(len(s.entries)))
	}
	return nil
}

// surrender gives every zonal template's slot back to the account, each as soon as no launch holds it.
func (s *store) surrender(ctx context.Context) {
	s.mu.Lock()
	s.pauseFor(&fallback{reason: apis.LaunchQuota})
	s.mu.Unlock()
	// After a timeout the caller tries all the same, with the slots that did come free.
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, surrenderTimeout, true, func(ctx context.Context) (bool, error) {
		s.sweep(ctx)
		return locked(s, func() bool { return len(s.entries) == 0 }), nil
	})
}

// adopt takes charge of a template that an earlier run left.
func (s *store) adopt(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entry(name).sent = true
}

// doubt has the next launch that wants the template create it again.
func (s *store) doubt(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.entries[name]; e != nil {
		e.exists = false
	}
}

func (s *store) doubtClass(class string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.entries {
		e.exists = e.exists && e.class != class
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
		s.entries[name] = &entry{lastUsed: s.clock.Now()}
		liveTemplates.WithLabelValues().Set(float64(len(s.entries)))
	}
	return s.entries[name]
}

func (s *store) idle(_ string, e *entry) bool {
	return e.holders == 0 && (s.surrendering() || s.clock.Since(e.lastUsed) >= idleLifetime)
}

func (s *store) pauseFor(failure *fallback) {
	if until := s.clock.Now().Add(pauses[failure.reason]); until.After(s.pausedUntil) {
		s.pause, s.pausedUntil = failure, until
	}
}

func (s *store) activePause() *fallback {
	if s.clock.Now().Before(s.pausedUntil) {
		return s.pause
	}
	return nil
}

func (s *store) surrendering() bool {
	pause := s.activePause()
	return pause != nil && pause.reason == apis.LaunchQuota
}
