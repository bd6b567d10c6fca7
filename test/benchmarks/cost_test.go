package benchmarks_test

import (
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/cost"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// BenchmarkCost times the plugin against an API server that holds 1,000 nodes and 30,000 pods, with no controller.
// The target is 60 s. The search stops when its time is up, so what it got through is reported too.
func BenchmarkCost(b *testing.B) {
	const nodes = 1000
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	// These nodes have no instances. Their pods stay bound and Pending.
	env.Agent.Stop()
	storeFleet(ctx, env, fleettest.Large(nodes))
	awaitQuiet(ctx)

	timed := func(flags ...string) (report cost.Report, seconds float64) {
		started := time.Now()
		output, err := pluginCommand(ctx, env, append([]string{"cost", "-o", "json"}, flags...)...).Output()
		seconds = time.Since(started).Seconds()
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(json.Unmarshal(output, &report)).To(Succeed())
		g.Expect(report).To(And(HaveField("Nodes", nodes), HaveField("UnpricedNodes", 0)))
		g.Expect(report.Floor).To(HaveValue(And(BeNumerically(">", 0), BeNumerically("<", report.Hourly))))
		return report, seconds
	}
	runs := lo.Times(3, func(int) figures {
		_, billOnly := timed("--search-for=0")
		report, whole := timed()
		return figures{"s": whole, "s/no-search": billOnly, "unsearched-pools": float64(len(report.Unsearched)),
			"savings": float64(len(report.Savings) + len(report.OtherSavings) + len(report.Choices))}
	})
	b.ReportMetric(0, "ns/op")
	for unit := range runs[0] {
		b.ReportMetric(median(runs, unit), unit)
	}
	g.Expect(median(runs, "s")).To(BeNumerically("<", 60))
}
