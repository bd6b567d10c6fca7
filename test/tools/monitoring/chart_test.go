package monitoring_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	. "github.com/plumbline/plumbline/test/environment"
	. "github.com/plumbline/plumbline/test/environment/suite"
)

// dashboard is as much of Grafana's format as holds queries.
type dashboard struct {
	Templating struct {
		List []struct{ Type, Query string }
	}
	Panels []struct {
		Title   string
		Targets []struct{ Expr, LegendFormat string }
	}
}

// shipped is what the chart gives Prometheus and Grafana.
type shipped struct {
	rules     []byte
	alerts    []string
	dashboard dashboard
}

// renderChart turns every alert on, with no time to wait before it fires.
func renderChart(ctx context.Context) shipped {
	chart := filepath.Join(Env().Paths.Root, "charts", "plumbline")
	var alerts map[string]struct{ Alert string }
	lo.Must0(yaml.Unmarshal(lo.Must(os.ReadFile(filepath.Join(chart, "alerts.yaml"))), &alerts))

	var result shipped
	values := []string{"alerts.enabled=true", "dashboard.enabled=true", "karpenter.settings.clusterName=prod",
		"karpenter.controller.image.repository=plumbline", "karpenter.controller.image.tag=v1"}
	for key, rule := range alerts {
		values, result.alerts = append(values, "alerts."+key+".for=0s"), append(result.alerts, rule.Alert)
	}
	objects := lo.Must(Decode(string(lo.Must(Env().Helm(ctx, "template", "karpenter", chart, "--set", strings.Join(values, ","))))))
	byName := lo.KeyBy(objects, (*unstructured.Unstructured).GetName)

	result.rules = lo.Must(yaml.Marshal(byName["karpenter-alerts"].Object["spec"]))
	text, _ := lo.Must2(unstructured.NestedString(byName["karpenter-dashboard"].Object, "data", "plumbline.json"))
	lo.Must0(json.Unmarshal([]byte(text), &result.dashboard))
	return result
}

// interpolate fills in a query as Grafana does, for the last hour and a choice of pools.
func interpolate(query, pools string) string {
	return strings.NewReplacer("$__range", "3600s", "$nodepool", pools).Replace(query)
}

// query returns the first query of a panel.
func (d dashboard) query(title string) string {
	for _, panel := range d.Panels {
		if panel.Title == title {
			return panel.Targets[0].Expr
		}
	}
	panic("the dashboard has no panel " + title)
}
