package templatesync

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
)

// repair reports or undoes each difference, and returns how soon to look again.
func (c *Controller) repair(ctx context.Context, subject nodetemplate.Subject, remembered *memory) (time.Duration, error) {
	now := c.clock.Now()
	differences := nodetemplate.Differences(subject.Claim, subject.Node)
	remembered.disputes.observe(differences, now)
	mode, _ := apis.SyncModeOf(subject.Pool)

	var due, reported, contested []nodetemplate.Difference
	var waits []time.Duration
	for _, difference := range differences {
		dispute := remembered.disputes.of(difference)
		wait := settleTime
		switch {
		case now.Sub(dispute.since) < settleTime:
		case mode == apis.Report || difference.Evicts():
			reported, wait = append(reported, difference), reminderInterval
		case now.Before(dispute.notBefore):
			contested, wait = append(contested, difference), dispute.notBefore.Sub(now)
		default:
			due = append(due, difference)
		}
		waits = append(waits, wait)
	}
	if len(reported) > 0 {
		c.recorder.Publish(divergedEvent(subject, reported, remembered.disputes.newest(reported)))
	}
	if len(contested) > 0 {
		c.recorder.Publish(contestedEvent(subject, contested, remembered.disputes.newest(contested)))
	}
	if len(due) > 0 {
		return lo.Min(waits), c.restore(ctx, subject, remembered, due)
	}
	return lo.Min(waits), nil
}

func (c *Controller) restore(ctx context.Context, subject nodetemplate.Subject, remembered *memory, due []nodetemplate.Difference) error {
	node := nodetemplate.Restore(subject.Node, due)
	if err := c.patch(ctx, remembered, subject.Node, node); err != nil {
		return err
	}
	remembered.disputes.repaired(due, c.clock.Now())
	// A mutating webhook may have undone some of it already.
	remaining := lo.Map(nodetemplate.Differences(subject.Claim, node), func(d nodetemplate.Difference, _ int) string { return d.Declared() })
	if done := slices.DeleteFunc(due, func(d nodetemplate.Difference) bool { return slices.Contains(remaining, d.Declared()) }); len(done) > 0 {
		c.recorder.Publish(repairedEvent(subject, done))
	}
	return nil
}
