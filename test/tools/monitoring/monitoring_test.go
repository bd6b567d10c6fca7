package monitoring_test

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/awssim"
	. "github.com/plumbline/plumbline/test/environment/suite"
	"github.com/plumbline/plumbline/test/tools"
)

func TestMonitoring(t *testing.T) {
	tools.SkipUnlessRunBy(t, "test-monitoring")
	Run(t, "Monitoring")
}

// texts has a part of what each alert must say about the trouble that is caused for it.
var texts = map[string]string{
	"PlumblinePodsStuck":              "1 pods get no node: LaunchLoop | NodePool: looping.",
	"PlumblineNodesDiverged":          "1 nodes of NodePool diverged lack",
	"PlumblineConfigurationProblem":   "EC2NodeClass misspelt has a problem: MalformedID",
	"PlumblineNodesBornWithoutZoneID": "in the last 30 minutes: no_token",
	"PlumblineDriftBlocked":           "1 drifted nodes of NodePool drifted",
	"PlumblineDrainStuck":             "1 nodes of NodePool draining",
	"PlumblineLaunchLoop":             "NodePool looping keeps launching nodes that a pod cannot use; 2 stand idle",
	"PlumblineRolloutHalted":          "The rollout of NodePool halted has halted",
}

var (
	legendLabel = regexp.MustCompile(`{{(\w+)}}`)
	labelValues = regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`)
)

var _ = Describe("A real Prometheus", Ours, func() {
	It("is quiet about a healthy cluster, and in a troubled one fires every alert and has data for every query", func(ctx context.Context) {
		chart := renderChart(ctx)
		Expect(chart.alerts).To(ConsistOf(lo.Keys(texts)), "each alert needs trouble that fires it")
		// A slow template would be a fallback, which is not health.
		AWS().SetDelays(awssim.Delays{})
		server := startPrometheus(ctx, Start(), chart.rules)

		By("a healthy cluster")
		healthy := podFor("healthy")
		CreateReady(NodeClass("healthy"), poolFor("healthy"), healthy)
		Bound(healthy)
		Eventually(server.positive).WithArguments(ctx, `plumbline_nodes_joined_total{zone_id_at_boot="true"}`).ShouldNot(BeEmpty())
		Eventually(server.positive).WithArguments(ctx, "plumbline_nodes_blocked").ShouldNot(BeEmpty())
		Consistently(server.firing, "5s").WithArguments(ctx).Should(BeEmpty())

		By("the alerts")
		causeTrouble(ctx)
		for alert, text := range texts {
			Eventually(server.firing).WithArguments(ctx).Should(HaveKeyWithValue(alert, ContainElement(ContainSubstring(text))))
		}
		Expect(lo.Flatten(lo.Values(server.firing(ctx)))).NotTo(ContainElement(ContainSubstring("healthy")))

		By("the dashboard")
		Expect(chart.dashboard.Panels).NotTo(BeEmpty())
		for _, panel := range chart.dashboard.Panels {
			Expect(panel.Targets).NotTo(BeEmpty(), panel.Title)
			for _, target := range panel.Targets {
				expectData(ctx, server, panel.Title, target.Expr, target.LegendFormat)
			}
		}
		for _, variable := range chart.dashboard.Templating.List {
			if variable.Type == "query" {
				parts := labelValues.FindStringSubmatch(variable.Query)
				values, _ := lo.Must2(server.LabelValues(ctx, parts[2], parts[1:2], time.Now().Add(-time.Hour), time.Now()))
				Expect(values).To(ContainElements(model.LabelValue("healthy"), model.LabelValue("looping")))
			}
		}

		By("the count of nodes, which includes the first of each series")
		Eventually(func() int {
			joined := server.positive(ctx, chart.dashboard.query("Nodes joined in the last 10 minutes"))
			return int(lo.SumBy(joined, func(sample *model.Sample) model.SampleValue { return sample.Value }))
		}).Should(Equal(len(Nodes())))
	})
})

// expectData waits until a query has a value above zero, with every label that its legend shows.
func expectData(ctx context.Context, server prometheus, title, query, legend string) {
	GinkgoHelper()
	var series model.Vector
	Eventually(func() model.Vector {
		series = server.positive(ctx, interpolate(query, ".*"))
		return series
	}).ShouldNot(BeEmpty(), "%s has no data: %s", title, query)
	GinkgoWriter.Printf("%s\n%s\n", title, series)
	for _, label := range legendLabel.FindAllStringSubmatch(legend, -1) {
		Expect(series).To(HaveEach(HaveField("Metric", HaveKey(model.LabelName(label[1])))), title)
	}
	if strings.Contains(query, "$nodepool") {
		Expect(server.positive(ctx, interpolate(query, "absent"))).To(BeEmpty(), "%s ignores the choice of pool", title)
	}
}
