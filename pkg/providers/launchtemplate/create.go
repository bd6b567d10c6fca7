package launchtemplate

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/aws/smithy-go"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// callTimeout bounds a call, with its retries, that a launch could do without.
	callTimeout = 5 * time.Second
	// throttledAttempts is how often one of stock's templates is tried while EC2 throttles. The SDK would try three
	// times, but with longer waits between.
	throttledAttempts = 10
	// A new template is described every pollInterval until EC2 knows of it, for at most pollTimeout.
	pollInterval, pollTimeout = 250 * time.Millisecond, 10 * time.Second
)

// errGone has the code on which upstream tries a launch once more.
var errGone = &smithy.GenericAPIError{Code: "InvalidLaunchTemplateName.NotFoundException", Message: "The launch template no longer exists."}

// makeAll starts one launch's creations, stock's first, once the launches before it have started theirs.
func (s *store) makeAll(ctx context.Context, t turn, missing []heldTemplate, stockDone time.Time) {
	<-t.before
	defer close(t.own)
	for _, template := range missing {
		pause := locked(s, s.activePause)
		if pause.reason == "" {
			s.throttle.resume()
		}
		switch {
		case template.rank == required:
			s.throttle.stockSlots <- struct{}{}
			_ = s.throttle.creations.Wait(ctx) // ctx has no end.
			go s.makeStock(ctx, template)
		case pause.reason != "":
			s.settle(template.entry, pause)
		case s.throttle.admit(ctx, template.rank, stockDone):
			go s.makeZonal(ctx, template)
		default:
			s.settle(template.entry, outcome{reason: apis.LaunchThrottled})
		}
	}
}

// makeStock fails only where stock would.
func (s *store) makeStock(ctx context.Context, t heldTemplate) {
	err := s.create(ctx, t)
	// Stock describes before it creates, so a template that exists serves it whatever a creation would answer.
	exists := err != nil && s.describe(ctx, t.name) == nil
	for attempt := 1; !exists && isThrottling(err) && attempt < throttledAttempts; attempt++ {
		_ = s.throttle.creations.Wait(ctx)
		err = s.create(ctx, t)
	}
	<-s.throttle.stockSlots
	if err != nil && !exists {
		s.settle(t.entry, outcomeOf(err))
		return
	}
	s.confirm(ctx, t.name) // If EC2 never knows of it, the fleet will say so.
	s.settle(t.entry, outcome{})
}

func (s *store) makeZonal(ctx context.Context, t heldTemplate) {
	callCtx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := s.create(callCtx, t)
	<-s.throttle.zonalSlots
	switch {
	case err != nil:
		if !isAccountTrouble(err) {
			s.unmakeable.SetDefault(t.name, outcomeOf(err))
		}
		s.settle(t.entry, outcomeOf(err))
	case !s.confirm(ctx, t.name):
		s.settle(t.entry, outcome{reason: apis.LaunchNotReady})
	default:
		s.settle(t.entry, outcome{})
	}
}

func (s *store) create(ctx context.Context, t heldTemplate) error {
	input, err := t.build(ctx)
	if err != nil {
		return err
	}
	t.entry.busy.Lock()
	defer t.entry.busy.Unlock()
	_, err = s.ec2.CreateLaunchTemplate(ctx, input, func(o *ec2.Options) { o.Retryer = exceptThrottling{o.Retryer} })

	s.mu.Lock()
	defer s.mu.Unlock()
	// After any other error, the call may have gone through.
	t.entry.sent = t.entry.sent || !isThrottling(err) && !isQuota(err)
	// The same name means the same content, so there is no need to describe first.
	if err == nil || errorCode(err) == "InvalidLaunchTemplateName.AlreadyExistsException" {
		log.FromContext(ctx).V(1).Info("created launch template", "launch-template-name", t.name)
		return nil
	}
	if isThrottling(err) {
		s.throttle.backOff()
	}
	// A mistake in one class is no reason to pause for the others.
	if isAccountTrouble(err) {
		s.pauseFor(outcomeOf(err))
	}
	return err
}

// exceptThrottling leaves throttled calls to the store, whose retries keep its pace.
type exceptThrottling struct{ aws.Retryer }

func (r exceptThrottling) IsErrorRetryable(err error) bool {
	return !isThrottling(err) && r.Retryer.IsErrorRetryable(err)
}

// confirm waits until EC2 knows of a new template: a fleet that names one too soon fails as a whole. It returns false
// if that does not happen. If EC2 will not say, the template is taken to be known.
func (s *store) confirm(ctx context.Context, name string) bool {
	return wait.PollUntilContextTimeout(ctx, pollInterval, pollTimeout, true, func(ctx context.Context) (bool, error) {
		if err := s.describe(ctx, name); !awserrors.IsNotFound(err) {
			return true, ctx.Err()
		}
		return false, s.throttle.polls.Wait(ctx)
	}) == nil
}

func (s *store) describe(ctx context.Context, name string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.ec2.DescribeLaunchTemplates(ctx, &ec2.DescribeLaunchTemplatesInput{LaunchTemplateNames: []string{name}},
		func(o *ec2.Options) { o.Retryer = aws.NopRetryer{} })
	return err
}

// settle ends a making. With no failure, the template is ready.
func (s *store) settle(e *entry, failure outcome) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.state, e.failure, e.changed = lo.Ternary(failure.reason == "", ready, absent), failure, time.Now()
	close(e.settled)
	if failure.reason != "" && !isZonal(e.name) {
		s.throttle.stockBusyTill = time.Time{} // Stock would have given up here, and let the next launch in.
	}
	s.forget(e)
}

// awaitMakings returns once the makings of these templates that are under way now have ended, however they end.
func (s *store) awaitMakings(ctx context.Context, names []string) {
	underWay := locked(s, func() (settled []chan struct{}) {
		for _, name := range names {
			if e := s.entries[name]; e != nil && e.state == making {
				settled = append(settled, e.settled)
			}
		}
		return settled
	})
	for _, settled := range underWay {
		select {
		case <-settled:
		case <-ctx.Done():
		}
	}
}
