package fixes_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// BenchmarkTrials is for profiles. It logs the CPU time of each fix in turn, on one trial of 1,000 nodes.
func BenchmarkTrials(b *testing.B) {
	w := over(b, fleettest.Large(1000))
	w.Pool("spare").Spec.Template.Spec.Requirements[1] = fleettest.In(corev1.LabelInstanceTypeStable, "m5.large")
	big := w.waiting("big", "cpu=6")
	limits := func(pool string) diagnose.Fix { return patch(diagnose.Pool(pool), `{spec: {limits: {cpu: 9000}}}`) }
	for b.Loop() {
		ctx, trial := w.trial()
		for i, fix := range []diagnose.Fix{
			allowing("spare", "m5.2xlarge"), allowing("spare", "m5.4xlarge"), patch(diagnose.Pod(big), `{spec: {containers: [{name: app, resources: {requests: {cpu: 1}}}]}}`),
			limits("team-0"), limits("team-0"),
			patch(diagnose.Object{Kind: "PodDisruptionBudget", Namespace: "shop", Name: "app-0-0-2"}, `{spec: {maxUnavailable: 1}}`),
		} {
			before := cpuTime()
			r := lo.Must(trial.About(ctx, fix, lo.Ternary(i < 3, nil, []string{"team-0"})...))
			b.Log((cpuTime() - before).Round(time.Millisecond), fix.Patches[0].Object, len(r.Without.Gone), fixes.Summary(r.Fix))
		}
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	lo.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
