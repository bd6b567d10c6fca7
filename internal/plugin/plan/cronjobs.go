package plan

import (
	"context"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// runWithCronJobs also tries their next runs, if the change may take their place away.
func (c *comparison) runWithCronJobs(ctx context.Context) error {
	if len(c.change.Pools)+len(c.change.Classes) == 0 && c.change.Types == nil && c.change.LostZone == "" {
		return c.run(ctx)
	}
	runs, err := c.nextRuns(ctx)
	if err != nil {
		return err
	}
	return c.run(ctx, runs...)
}

// nextRuns returns a run of each live CronJob. Between runs it has no pod to show what it needs.
func (c *comparison) nextRuns(ctx context.Context) ([]rehearsal.Rollout, error) {
	live, _ := snapshot.All[batchv1.CronJob](ctx, c.snapshot) // Who may not list them loses only this.
	if len(live) == 0 {
		return nil, nil
	}
	inInput := lo.KeyBy(c.others.all, func(w *workload) diagnose.Object { return w.Object })
	tried := lo.Keyify(lo.Values(c.input.madeBy))
	jobs := lo.FilterMap(live, func(job *batchv1.CronJob, _ int) (client.Object, bool) {
		if w := inInput[objectOf(job)]; w != nil {
			return lo.FirstOrEmpty(w.outcomes), len(w.outcomes) > 0 && !lo.HasKey(tried, w.Object)
		}
		return job, job.DeletionTimestamp == nil
	})
	controllers, err := c.controllers(ctx)
	if err != nil {
		return nil, err
	}
	var runs []rehearsal.Rollout
	for _, job := range jobs {
		// A run that is suspended, refused or too large to play has no pods.
		if effect, _ := controllers.Play(nil, job); len(effect.New) > 0 {
			runs = append(runs, effect.Rollout)
			for _, pod := range effect.New {
				c.input.madeBy[pod.UID] = objectOf(job)
			}
		}
	}
	return runs, nil
}
