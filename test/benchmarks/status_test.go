package benchmarks_test

import (
	"encoding/json"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/plugin/status"
	"github.com/plumbline/plumbline/internal/plugin/whynode/fleettest"
)

// BenchmarkStatus times the plugin against an API server that holds 1,000 nodes and 30,000 pods, with no controller.
// The target is 15 s.
func BenchmarkStatus(b *testing.B) {
	const nodes = 1000
	g, ctx, env := NewWithT(b), b.Context(), newEnvironment(b)
	// These nodes have no instances. Their pods stay bound and Pending.
	env.Agent.Stop()
	storeFleet(ctx, env, fleettest.Large(nodes))
	awaitQuiet(ctx)

	runs := lo.Times(3, func(int) figures {
		cmd := pluginCommand(ctx, env, "status", "-o", "json")
		started := time.Now()
		output, err := cmd.Output() // With no controller, it exits 1.
		took := time.Since(started)
		var report status.Report
		g.Expect(json.Unmarshal(output, &report)).To(Succeed(), "%v", err)
		g.Expect(report.Bill).To(HaveField("Nodes", nodes))
		for _, line := range report.Lines {
			g.Expect(line.Level != status.Unknown || line.Topic == status.Controller).To(BeTrue(), line.Detail)
		}
		return figures{"s": took.Seconds(), "cpu-s": (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds()}
	})
	b.ReportMetric(0, "ns/op")
	for unit := range runs[0] {
		b.ReportMetric(median(runs, unit), unit)
	}
	g.Expect(median(runs, "s")).To(BeNumerically("<", 15))
}
