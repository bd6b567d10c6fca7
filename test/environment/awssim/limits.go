package awssim

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/time/rate"
)

// limit is the size of a token bucket, and how many tokens come back each second.
type limit struct {
	size   int
	refill rate.Limit
}

var (
	describing = limit{100, 20}
	mutating   = limit{50, 5}
)

// limits are the defaults in "Request throttling for the Amazon EC2 API". Each action has a bucket of its own.
var limits = map[string]limit{
	"CreateFleet":                   mutating,
	"CreateLaunchTemplate":          mutating,
	"CreateTags":                    {100, 10},
	"DeleteLaunchTemplate":          mutating,
	"DescribeCapacityReservations":  describing,
	"DescribeImages":                describing,
	"DescribeInstanceStatus":        describing,
	"DescribeInstanceTypeOfferings": describing,
	"DescribeInstanceTypes":         describing,
	"DescribeInstances":             describing,
	"DescribeLaunchTemplates":       describing,
	"DescribeSecurityGroups":        describing,
	"DescribeSpotPriceHistory":      describing,
	"DescribeSubnets":               describing,
	"RebootInstances":               mutating,
	"RunInstances":                  {5, 2},
	"TerminateInstances":            {100, 5},
}

func fullBuckets() map[string]*rate.Limiter {
	buckets := map[string]*rate.Limiter{}
	for action, limit := range limits {
		buckets[action] = rate.NewLimiter(limit.refill, limit.size)
	}
	return buckets
}

// Refill fills every bucket, for a test whose clock has skipped ahead.
func (s *Simulator) Refill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.buckets = fullBuckets()
}

// LimitedActions returns the actions that have a token bucket, sorted.
func LimitedActions() []string { return slices.Sorted(maps.Keys(limits)) }

// takeToken reports whether a call is within its action's limit.
func (s *Simulator) takeToken(action string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	bucket, limited := s.buckets[action]
	return !limited || bucket.Allow()
}

// Drain stands for another user of the account. It empties the bucket of one of LimitedActions, and then takes
// perSecond of the tokens that come back, until stop is called. With 0, the bucket fills again at its usual rate. With
// math.Inf(1), every call is throttled.
func (s *Simulator) Drain(action string, perSecond float64) (stop func()) {
	limit, limited := limits[action]
	if !limited {
		panic(fmt.Sprintf("%s has no token bucket: choose one of %v", action, LimitedActions()))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	bucket := rate.NewLimiter(max(0, limit.refill-rate.Limit(perSecond)), limit.size)
	bucket.AllowN(time.Now(), limit.size)
	s.buckets[action] = bucket
	return func() { bucket.SetLimit(limit.refill) }
}

// ThrottledCalls counts, by action, the calls so far that were answered with Throttled.
func (s *Simulator) ThrottledCalls() map[string]int {
	counts := map[string]int{}
	for _, call := range s.Calls() {
		if call.Err == Throttled {
			counts[call.Action]++
		}
	}
	return counts
}
