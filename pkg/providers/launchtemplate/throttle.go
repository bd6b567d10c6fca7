package launchtemplate

import (
	"context"
	"time"

	"github.com/samber/lo"
	"golang.org/x/time/rate"
)

const (
	// EC2 gives each action that changes something a bucket of 50 tokens, refilled at 5 a second, and shared by the
	// whole account. Ours is smaller, because calls that leave at an even pace do not arrive at one.
	bucketSize, refillRate = 40, 5
	// stockCost is how long stock takes for each template: it describes and then creates them, one at a time.
	stockCost = 400 * time.Millisecond
	// parallelCalls bounds the creations in flight of stock's templates, those of zonal ones, and the deletions.
	parallelCalls = 8
)

// throttle keeps the store's calls within EC2's request limits, and launches in the order of their coming.
type throttle struct {
	creations, deletions *rate.Limiter
	// polls are the descriptions of a template after its first. EC2's bucket for those is 100, at 20 a second.
	polls                  *rate.Limiter
	stockSlots, zonalSlots chan struct{}

	// The store's lock guards the rest.
	lastTurn      chan struct{}
	stockBusyTill time.Time
}

func newThrottle() *throttle {
	t := &throttle{
		creations: rate.NewLimiter(refillRate, bucketSize), deletions: rate.NewLimiter(refillRate, bucketSize), polls: rate.NewLimiter(14, 50),
		stockSlots: make(chan struct{}, parallelCalls), zonalSlots: make(chan struct{}, parallelCalls), lastTurn: make(chan struct{}),
	}
	close(t.lastTurn)
	return t
}

// A turn is one launch's place in the queue for tokens. It begins when the channel before closes.
type turn struct{ before, own chan struct{} }

func (t *throttle) nextTurn() turn {
	next := turn{t.lastTurn, make(chan struct{})}
	t.lastTurn = next.own
	return next
}

// stockDone returns when stock would have the templates for a launch that comes now and lacks that many. Its launches
// queue on one lock. Until then, waiting for zonal templates costs the launch nothing.
func (t *throttle) stockDone(missing int) time.Time {
	t.stockBusyTill = lo.Latest(t.stockBusyTill, time.Now()).Add(time.Duration(missing) * stockCost)
	return t.stockBusyTill
}

// admit takes a slot and a token for a zonal template, if that holds up no launch beyond stock's time.
func (t *throttle) admit(ctx context.Context, r rank, stockDone time.Time) bool {
	slotCtx, stop := context.WithDeadline(ctx, lo.Latest(stockDone, time.Now().Add(stockCost)))
	defer stop()
	select {
	case t.zonalSlots <- struct{}{}:
	case <-slotCtx.Done():
		return false
	}
	var admitted bool
	switch r {
	case cheapest:
		// It must still be created and described after its token comes.
		tokenCtx, stop := context.WithDeadline(ctx, stockDone.Add(-stockCost))
		defer stop()
		admitted = t.creations.Allow() || t.creations.Wait(tokenCtx) == nil
	case possible:
		admitted = t.creations.Allow()
	default:
		admitted = t.creations.Tokens() > bucketSize/2 && t.creations.Allow()
	}
	if !admitted {
		<-t.zonalSlots
	}
	return admitted
}

// backOff follows a throttled creation, which means that the account's other users have drained its bucket. Until
// resume, creations go no faster than stock's.
func (t *throttle) backOff() {
	t.creations.SetLimit(rate.Every(stockCost))
	t.creations.AllowN(time.Now(), max(0, int(t.creations.Tokens())))
}

func (t *throttle) resume() { t.creations.SetLimit(refillRate) }
