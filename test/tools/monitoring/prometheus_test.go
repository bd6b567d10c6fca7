package monitoring_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/api"
	promv1 "github.com/prometheus/client_golang/api/prometheus/v1"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"

	. "github.com/plumbline/plumbline/test/environment"
	"github.com/plumbline/plumbline/test/environment/process"
	"github.com/plumbline/plumbline/test/tools"
)

// prometheus is a real server.
type prometheus struct{ promv1.API }

// startPrometheus scrapes a controller, and evaluates a file of rules, until the spec ends.
func startPrometheus(ctx context.Context, controller *Controller, rules []byte) prometheus {
	GinkgoHelper()
	dir := GinkgoT().TempDir()
	config := fmt.Appendf(nil, `
global: {scrape_interval: 5s, scrape_timeout: 5s, evaluation_interval: 2s}
rule_files: [rules.yaml]
scrape_configs: [{job_name: karpenter, static_configs: [{targets: [%q]}]}]`, strings.TrimPrefix(controller.MetricsURL, "http://"))
	Expect(os.WriteFile(filepath.Join(dir, "prometheus.yml"), config, 0o600)).To(Succeed())
	Expect(os.WriteFile(filepath.Join(dir, "rules.yaml"), rules, 0o600)).To(Succeed())

	address := fmt.Sprint("127.0.0.1:", lo.Must(process.FreePorts(1))[0])
	cmd := exec.Command(tools.Path("prometheus"), "--web.listen-address", address)
	cmd.Dir = dir
	server := lo.Must(process.Start(cmd, filepath.Join(dir, "log")))
	DeferCleanup(server.Kill)
	Expect(server.WaitUntil(ctx, func(ctx context.Context) error {
		_, err := Fetch(ctx, "http://"+address+"/-/ready")
		return err
	})).To(Succeed())
	return prometheus{promv1.NewAPI(lo.Must(api.NewClient(api.Config{Address: "http://" + address})))}
}

// positive returns the series of a query that are above zero now. A zero or a NaN would not show that it can see anything.
func (p prometheus) positive(ctx context.Context, query string) model.Vector {
	GinkgoHelper()
	result, _, err := p.Query(ctx, query, time.Now())
	Expect(err).NotTo(HaveOccurred(), query)
	return lo.Filter(result.(model.Vector), func(sample *model.Sample, _ int) bool { return sample.Value > 0 })
}

// firing returns the summary and the description of each alert that fires, by its name.
func (p prometheus) firing(ctx context.Context) map[string][]string {
	texts := map[string][]string{}
	for _, alert := range lo.Must(p.Alerts(ctx)).Alerts {
		if name := string(alert.Labels[model.AlertNameLabel]); alert.State == promv1.AlertStateFiring {
			texts[name] = append(texts[name], fmt.Sprint(alert.Annotations["summary"], " | ", alert.Annotations["description"]))
		}
	}
	return texts
}
