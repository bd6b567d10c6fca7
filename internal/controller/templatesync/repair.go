package templatesync

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/nodetemplate/fetch"
)

// repair reports or undoes each difference, and returns how soon to look again.
func (c *Controller) repair(ctx context.Context, subject *nodetemplate.Subject, remembered *memory) (time.Duration, error) {
	now := c.clock.Now()
	differences := nodetemplate.Divergence(*subject)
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
			continue
		}
		waits = append(waits, wait)
	}
	if len(reported) > 0 {
		c.recorder.Publish(divergedEvent(*subject, reported, remembered.disputes.newest(reported)))
	}
	if len(contested) > 0 {
		c.recorder.Publish(contestedEvent(*subject, contested, remembered.disputes.newest(contested)))
	}
	if len(due) > 0 {
		wait, err := c.restoreIfHarmless(ctx, subject, remembered, due)
		return lo.Min(append(waits, wait)), err
	}
	return lo.Min(waits), nil
}

// restoreIfHarmless reports the repairs that could cost a pod, makes the others, and returns how soon to look again.
func (c *Controller) restoreIfHarmless(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, due []nodetemplate.Difference) (time.Duration, error) {
	now, err := fetch.WithPods(ctx, c.kubeClient, *subject)
	if err != nil {
		return 0, err
	}
	safe, withheld := nodetemplate.Repairable(now, due)
	for _, repair := range withheld {
		c.recorder.Publish(withheldEvent(*subject, repair, remembered.disputes.of(repair.Difference).since))
	}
	if len(safe) == 0 {
		return harmRetry, nil
	}
	return c.restore(ctx, subject, remembered, safe)
}

func (c *Controller) restore(ctx context.Context, subject *nodetemplate.Subject, remembered *memory, due []nodetemplate.Difference) (time.Duration, error) {
	refused, err := c.patchNode(ctx, subject, remembered, nodetemplate.Restore(subject.Node, due), byRepair)
	if refused.awaited != nil {
		c.recorder.Publish(awaitedEvent(*subject, *refused.awaited, remembered.disputes.newest(due)))
	}
	// If a pod has been bound meanwhile, the next look reports it.
	if refused != (refusal{}) || err != nil {
		return max(refused.retry, settleTime), err
	}
	remembered.disputes.repaired(due, c.clock.Now())
	// A mutating webhook may have undone some of it already.
	remaining := lo.Map(nodetemplate.Divergence(*subject), func(d nodetemplate.Difference, _ int) string { return d.Declared() })
	if done := slices.DeleteFunc(due, func(d nodetemplate.Difference) bool { return slices.Contains(remaining, d.Declared()) }); len(done) > 0 {
		c.recorder.Publish(repairedEvent(*subject, done))
	}
	return settleTime, nil
}
