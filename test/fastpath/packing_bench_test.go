package fastpath

import (
	"context"
	"fmt"
	"syscall"
	"testing"
	"time"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	packingcontroller "github.com/plumbline/plumbline/internal/controller/packing"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/test/environment"
)

// findsNothing leaves packing's own work to be measured.
type findsNothing struct {
	*disruption.SingleNodeConsolidation
}

func (findsNothing) ComputeCommands(context.Context, map[string]int, ...*disruption.Candidate) ([]disruption.Command, error) {
	return nil, nil
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	lo.Must0(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPackingAtRest has 1,000 nodes that look wasteful, and that an anti-affinity keeps as they are.
func BenchmarkPackingAtRest(b *testing.B) {
	f := newFleet(b, 1)
	pool := optedIn(f.add(environment.NodePool("main", f.class.Name, environment.In(awsv1.LabelInstanceFamily, "m5", "r5"))))
	for i := range 1000 {
		node := f.node(pool, "m5.large", i%3)
		f.pod(node, "apart", environment.CPU("100m"), environment.OnePerNode())
		for j := range 9 {
			f.pod(node, fmt.Sprint("app-", j), environment.CPU("100m"))
		}
	}
	r := f.open()
	options := packingcontroller.Options{Sources: r.Sources, Queue: r.queue, Ledger: packingcontroller.NewLedger(r.Sources), StartRound: prune.StartRound}
	method := lo.Must(packingcontroller.After([]disruption.Method{findsNothing{r.stockSingle()}}, options))[0]
	candidates, budgets := r.candidates(method), r.budgets()
	pass := func() float64 {
		before := cpuTime()
		if commands := lo.Must(method.ComputeCommands(r.ctx, budgets, candidates...)); len(commands) > 0 {
			b.Fatal(commands[0])
		}
		return (cpuTime() - before).Seconds() * 1000
	}
	passes := lo.Times(120, func(int) float64 { return pass() })
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(lo.Max(passes), "cpu-ms/longest")
	b.ReportMetric(lo.Sum(passes), "cpu-ms/all")
	b.ReportMetric(pass(), "cpu-ms/unchanged")
	f.clock.Step(time.Second)
	r.Cluster.MarkUnconsolidated()
	b.ReportMetric(pass(), "cpu-ms/changed")
}
