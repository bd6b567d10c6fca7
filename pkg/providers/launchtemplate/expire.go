package launchtemplate

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	awserrors "github.com/aws/karpenter-provider-aws/pkg/errors"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// A template is idle after idleLifetime. That is the longest that stock keeps an unused one, so no launch is cold
	// that would be warm there.
	idleLifetime  = 2 * time.Minute
	sweepInterval = 5 * time.Second
	deletionRetry = 30 * time.Second
	// The account is listed at election, again after secondListing for what a crashed leader had only just made, and
	// then every listingInterval, for whatever else no one owns.
	secondListing, listingInterval = 30 * time.Second, 10 * time.Minute
	// quotaTimeout bounds the wait for the fleets that are still using zonal templates.
	quotaTimeout = 30 * time.Second
)

// expire runs on the leader until ctx ends. What fails is tried again.
func (s *store) expire(ctx context.Context) error {
	var nextListing time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if now := s.clock.Now(); !now.Before(nextListing) {
			if err := s.adopt(ctx); err != nil {
				log.FromContext(ctx).Error(err, "failed to list the cluster's launch templates, will retry")
			} else {
				nextListing = now.Add(lo.Ternary(nextListing.IsZero(), secondListing, listingInterval))
			}
		}
		s.sweep(ctx)
	}, sweepInterval)
	return nil
}

// adopt takes charge of the cluster's templates that the store does not know of.
func (s *store) adopt(ctx context.Context) error {
	pages := ec2.NewDescribeLaunchTemplatesPaginator(s.ec2, &ec2.DescribeLaunchTemplatesInput{
		Filters:    []ec2types.Filter{{Name: new("tag:" + awsv1.EKSClusterNameTagKey), Values: []string{s.cluster}}},
		MaxResults: new(int32(200)),
	})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		s.mu.Lock()
		for _, template := range page.LaunchTemplates {
			if name := lo.FromPtr(template.LaunchTemplateName); isKarpenters(name) && s.entries[name] == nil {
				class, _ := lo.Find(template.Tags, func(tag ec2types.Tag) bool { return lo.FromPtr(tag.Key) == awsv1.NodeClassTagKey })
				e := s.entry(name)
				e.state, e.sent, e.class = ready, true, lo.FromPtr(class.Value)
			}
		}
		s.mu.Unlock()
	}
	return nil
}

// sweep deletes the idle templates, apart from the spares.
func (s *store) sweep(ctx context.Context) { s.removeAll(ctx, locked(s, s.expired)) }

// idle needs the lock. While the quota is spent, a zonal template is idle as soon as no launch holds it.
func (s *store) idle(e *entry) bool {
	return s.entries[e.name] == e && e.holders == 0 && e.state != making &&
		(s.clock.Since(e.lastUsed) >= idleLifetime || isZonal(e.name) && s.activePause().reason == apis.LaunchQuota)
}

func (s *store) removeAll(ctx context.Context, entries []*entry) {
	var deletions errgroup.Group
	deletions.SetLimit(parallelCalls)
	for _, e := range entries {
		deletions.Go(func() error { return s.remove(ctx, e) })
	}
	if err := deletions.Wait(); err != nil && ctx.Err() == nil {
		log.FromContext(ctx).Error(err, "failed to delete a launch template, will retry")
	}
}

func (s *store) remove(ctx context.Context, e *entry) error {
	if err := s.throttle.deletions.Wait(ctx); err != nil {
		return err
	}
	e.busy.Lock()
	defer e.busy.Unlock()
	s.mu.Lock()
	idle := s.idle(e)
	if idle {
		e.state = absent // A launch that takes it from now on waits for the deletion, and then creates it again.
	}
	s.mu.Unlock()
	if !idle {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	_, err := s.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: &e.name})
	s.mu.Lock()
	defer s.mu.Unlock()
	if awserrors.IgnoreNotFound(err) != nil {
		e.lastUsed = lo.Latest(e.lastUsed, s.clock.Now().Add(deletionRetry-idleLifetime))
		return err
	}
	e.sent = false
	s.forget(e)
	return nil
}

// freeQuota gives the account's quota back the slots of that many templates that stock would not have, which are the
// zonal and the idle ones, each as soon as no launch holds it. The sweep takes the rest. It returns whether calling it
// again could free more.
func (s *store) freeQuota(ctx context.Context, slots int) (more bool) {
	extra := func() []*entry {
		return lo.Filter(lo.Values(s.entries), func(e *entry, _ int) bool { return isZonal(e.name) || s.idle(e) })
	}
	s.mu.Lock()
	s.pauseFor(outcome{reason: apis.LaunchQuota})
	target := max(0, len(extra())-slots)
	s.mu.Unlock()
	err := wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, quotaTimeout, true, func(ctx context.Context) (bool, error) {
		s.removeAll(ctx, locked(s, func() []*entry {
			left := extra()
			return lo.Slice(lo.Filter(left, func(e *entry, _ int) bool { return s.idle(e) }), 0, len(left)-target)
		}))
		return len(locked(s, extra)) <= target, nil
	})
	return err == nil && target > 0
}
