// Package fixes is the one place where a fix is tried. It turns the fix into what the API server would store, has
// package plan judge and play that, and says what the fix did. designs/rehearsal.md describes it.
package fixes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/plan"
	"github.com/plumbline/plumbline/internal/text"
)

var (
	// ErrRefused means that the API server would refuse the fix, or the pods that it makes.
	ErrRefused = plan.ErrRefused
	// ErrUnrehearsable means that the fix could not be played, or that the time ran out. The Result's Fix says why.
	ErrUnrehearsable = errors.New("the fix was not rehearsed")

	errByHand  = errors.New("it is not a change that can be tried on a copy of the cluster")
	errTooLong = errors.New("the time ran out before the cluster came to rest")
)

// A Trial tries any number of fixes on one picture, each alone. It is for one goroutine.
type Trial struct {
	picture *cluster.Picture
	refused []prices.Offering
	// open reads the cluster under the context of the whole command, so that one fix's deadline does not fail the next.
	open     func() (*plan.Attempts, error)
	attempts *plan.Attempts
	err      error
}

// NewTrial reads nothing yet.
func NewTrial(ctx context.Context, picture *cluster.Picture) (*Trial, error) {
	t := &Trial{picture: picture}
	t.open = func() (*plan.Attempts, error) {
		if t.attempts == nil && t.err == nil {
			t.attempts, t.err = plan.NewAttempts(ctx, plan.Cluster{Snapshot: picture.Snapshot, Controller: picture.Controller,
				InstanceTypes: t.inStock(picture.Sold), Price: picture.Price, PriceDoubt: picture.PriceDoubt})
		}
		return t.attempts, t.err
	}
	return t, ctx.Err()
}

// Of tries a fix. Unless ctx is cancelled, an error is ErrRefused or ErrUnrehearsable.
func (t *Trial) Of(ctx context.Context, fix diagnose.Fix) (Result, error) {
	if len(fix.Patches)+len(fix.Creates)+len(fix.Settings) > 0 {
		return t.About(ctx, fix)
	}
	if fix.Rehashes != nil {
		// The fix stands without its cost.
		if attempts, err := t.open(); err == nil {
			if cost, err := attempts.Cost(ctx, fix); err == nil {
				fix = withCost(fix, cost)
			}
		}
	}
	if fix.Unrehearsed != "" {
		return Result{Fix: fix}, ErrUnrehearsable
	}
	return unrehearsed(fix, errByHand)
}

// About is Of, and also plays some pools to their end: whether or not the fix reaches them, and even if they are being
// consolidated anyway, for which Of leaves a pool's nodes alone. It takes a fix that changes nothing too.
func (t *Trial) About(ctx context.Context, fix diagnose.Fix, pools ...string) (Result, error) {
	d := t.newDraft(fix, pools)
	end, err := t.play(ctx, d)
	fix = t.withoutLossyPatches(d.fix)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return Result{Fix: fix}, ctx.Err()
	case errors.Is(err, ErrRefused):
		return Result{Fix: fix}, err
	case errors.Is(err, context.DeadlineExceeded), err == nil && len(end.With.Unfinished) > 0:
		return unrehearsed(fix, errTooLong)
	case err != nil:
		return unrehearsed(fix, err)
	}
	fix.Rehearsed, fix.Unrehearsed = &end.Effect, ""
	return Result{Fix: fix, With: end.With, Without: end.Without, Stranded: end.Stranded, Stalls: end.Stalls,
		restless: len(end.Restless) > 0, replaced: end.Replaced, madeBy: end.MadeBy}, nil
}

// play completes the draft's fix as far as it gets.
func (t *Trial) play(ctx context.Context, d *draft) (plan.Ending, error) {
	// Even a fix for which there is no time left gets its commands.
	if err := d.write(context.WithoutCancel(ctx)); err != nil {
		return plan.Ending{}, err
	}
	attempts, err := t.open()
	if err != nil {
		return plan.Ending{}, err
	}
	end, judged, err := attempts.Play(ctx, d.attempt)
	if judged && mayDrift(d.fix) {
		d.fix = withCost(d.fix, end.Cost)
	}
	return end, err
}

func mayDrift(fix diagnose.Fix) bool {
	return fix.Rehashes != nil || slices.ContainsFunc(fix.Patches, func(p diagnose.Patch) bool { return p.Kind == diagnose.KindPool || p.Kind == diagnose.KindClass })
}

func withCost(fix diagnose.Fix, cost diagnose.Cost) diagnose.Fix {
	if fix.Cost, fix.ReplacedNodes = cost.Sentence(), nil; cost.Unknown == 0 {
		fix.ReplacedNodes = &cost.Replace
	}
	return fix
}

func unrehearsed(fix diagnose.Fix, why error) (Result, error) {
	fix.Rehearsed, fix.Unrehearsed = nil, "Not rehearsed: "+strings.TrimSuffix(text.Truncate(why.Error(), 300), ".")+"."
	return Result{Fix: fix}, fmt.Errorf("%w: %w", ErrUnrehearsable, why)
}

// withoutLossyPatches takes away the patches of a fix to a container or a volume that a snapshot holds in part. A merge
// patch repeats a whole list, and would lose the variables and arguments that the snapshot lacks. The commands do not.
func (t *Trial) withoutLossyPatches(fix diagnose.Fix) diagnose.Fix {
	if t.picture.Redacted && lo.SomeBy(fix.Patches, func(patch diagnose.Patch) bool { return partialLists.Match(patch.Merge) }) {
		fix.Patches = nil
	}
	return fix
}
