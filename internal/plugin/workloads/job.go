package workloads

import (
	"regexp"
	"slices"

	"github.com/samber/lo"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// scheduledRun matches the name that a CronJob gives a Job: its own, and the minutes since 1970.
var scheduledRun = regexp.MustCompile(`^(.+)-\d{8,}$`)

// atOnce is how many pods a Job runs at a time.
func atOnce(spec batchv1.JobSpec, status batchv1.JobStatus) int {
	finished := slices.ContainsFunc(status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Status == corev1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	})
	if finished || lo.FromPtr(spec.Suspend) {
		return 0
	}
	count := lo.FromPtrOr(spec.Parallelism, 1)
	if spec.Completions != nil {
		count = min(count, *spec.Completions-status.Succeeded)
	} else if status.Succeeded > 0 {
		// With no number to reach, the first success means that the work is done.
		count = min(count, status.Active)
	}
	return int(max(count, 0))
}

func (p *play) job(after *batchv1.Job) error {
	var status batchv1.JobStatus
	today := 0
	if live, exists := p.live.(*batchv1.Job); exists {
		status, today = live.Status, atOnce(live.Spec, live.Status)
	}
	return p.resizeFrom(today, atOnce(after.Spec, status), func() *corev1.Pod { return p.worker(p.owner()) })
}

// cronJob tries one run, if that would be another than before.
func (p *play) cronJob(after *batchv1.CronJob) error {
	perRun := func(job *batchv1.CronJob) int {
		if lo.FromPtr(job.Spec.Suspend) {
			return 0
		}
		return atOnce(job.Spec.JobTemplate.Spec, batchv1.JobStatus{})
	}
	if !p.changed && perRun(after) <= perRun(p.live.(*batchv1.CronJob)) {
		return nil
	}
	return p.addAlike(perRun(after), func() *corev1.Pod {
		return p.worker(&metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: p.Name + "-next", UID: p.uid("Job", p.Name+"-next"), Controller: new(true)})
	})
}

func (p *play) worker(job *metav1.OwnerReference) *corev1.Pod {
	p.Passing = true
	return p.prototype(p.after, job, map[string]string{
		batchv1.JobNameLabel: job.Name, "job-name": job.Name, batchv1.ControllerUidLabel: p.newRevision(), "controller-uid": p.newRevision()})
}
