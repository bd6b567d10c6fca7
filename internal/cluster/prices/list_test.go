package prices

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
)

func series(metric, instanceType, capacityType string, value any) string {
	return fmt.Sprintf("%s{capacity_type=%q,instance_type=%q,zone=\"eu-west-1a\"} %v\n", metric, capacityType, instanceType, value)
}

var metrics = "# TYPE " + priceMetric + " gauge\nkarpenter_pods_state{name=\"a\"} 1\n" +
	series(priceMetric, "m5.large", "on-demand", 0.107) + series(priceMetric, "m5.large", "spot", 0.04) + series(availableMetric, "m5.large", "spot", 0)

func priceIn(list *List, capacityType, zone string) []any {
	hourly, source := list.Price(Offering{"m5.large", capacityType, zone})
	return []any{hourly, source}
}

func TestAPriceIsGivenOnlyWhereItIsTrue(t *testing.T) {
	g, unknown := NewWithT(t), []any{0.0, Source("")}
	g.Expect(priceIn(nil, "on-demand", "us-east-1a")).To(Equal([]any{0.096, Static}))
	for _, zone := range []string{"eu-west-1a", "cn-north-1a", ""} {
		g.Expect(priceIn(nil, "on-demand", zone)).To(Equal(unknown), zone)
	}
	g.Expect(priceIn(nil, "spot", "us-east-1a")).To(Equal(unknown))

	for _, saved := range []string{metrics, "\ufeff" + strings.ReplaceAll(metrics, "\n", "\r\n"), strings.TrimSpace(metrics)} {
		list := lo.Must(Parse(Given, strings.NewReader(saved)))
		g.Expect(priceIn(list, "spot", "eu-west-1a")).To(Equal([]any{0.04, Given}))
		g.Expect(priceIn(list, "spot", "eu-west-1b")).To(Equal(unknown))
		g.Expect(priceIn(list, "on-demand", "eu-west-1b")).To(Equal([]any{0.107, Given}))
		g.Expect(list.Rows()).To(HaveExactElements(HaveField("Available", true), HaveField("Available", false)))
	}
	beforeRefresh := lo.Must(Parse(Given, strings.NewReader(strings.ReplaceAll(metrics, "0.04", "0.107"))))
	g.Expect(priceIn(beforeRefresh, "spot", "eu-west-1a")).To(Equal(unknown))
}

func TestTextWithoutSoundPricesIsRefused(t *testing.T) {
	for content, want := range map[string]string{
		"": "only the leader",
		metrics + series(availableMetric, "r5.large", "spot", 1): "cut short",
		"<html>Sign in</html>":                         "only the leader",
		metrics + priceMetric + "{a":                   "not in Prometheus's text format",
		strings.Repeat("x", 2<<20):                     "over 1 MiB",
		series(priceMetric, "m5.large", "spot", "NaN"): "needs instance_type",
		series(priceMetric, "", "spot", 1):             "needs instance_type",
	} {
		_, err := Parse(Given, strings.NewReader(content))
		NewWithT(t).Expect(err).To(MatchError(ContainSubstring(want)))
	}
}

func TestPricesFromAURL(t *testing.T) {
	g := NewWithT(t)
	mux := http.NewServeMux()
	mux.HandleFunc("/metrics", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, metrics) })
	server := httptest.NewServer(mux)
	defer server.Close()
	g.Expect(lo.Must(Open(t.Context(), server.URL+"/metrics")).Types()).To(ConsistOf("m5.large"))
	g.Expect(Open(t.Context(), server.URL)).Error().To(MatchError(ContainSubstring("404")))
}
