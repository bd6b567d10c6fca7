package environment

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/test/environment/process"
)

// Variables are environment variables for the controller.
type Variables map[string]string

// Controller is a running controller.
type Controller struct {
	*process.Process
	// MetricsURL and ProbeURL are the roots of its two servers.
	MetricsURL, ProbeURL string
}

// StartController runs a controller with the official chart's settings and service account, and waits until it is
// ready. Leader election is off, so that a successor need not wait for the lease; the variables can turn it on.
func (e *Environment) StartController(ctx context.Context, binary Binary, variables ...Variables) (*Controller, error) {
	path := e.Paths.Binary(binary)
	if err := mustExist(path, "controllers"); err != nil {
		return nil, err
	}
	return e.StartCommand(ctx, exec.Command(path), variables...)
}

// StartCommand is StartController for a controller that is started in some other way.
func (e *Environment) StartCommand(ctx context.Context, cmd *exec.Cmd, variables ...Variables) (*Controller, error) {
	ports, err := process.FreePorts(2)
	if err != nil {
		return nil, err
	}
	controller, err := e.startProcess(ctx, cmd, ports, lo.Assign(e.ChartVariables(), e.localVariables(ports), lo.Assign(variables...)))
	if err != nil || e.rolledOut == nil {
		return controller, err
	}
	e.route(e.rolledOut, ports)
	return controller, e.holdLease(ctx, e.rolledOut, controller)
}

// localVariables aim a controller at this environment, and give it the ports for its metrics and its probes.
func (e *Environment) localVariables(ports []int) Variables {
	return Variables{
		"KUBECONFIG":                  e.chart.kubeconfig,
		"SYSTEM_NAMESPACE":            ControllerNamespace,
		"LEADER_ELECTION_NAMESPACE":   ControllerNamespace,
		"DISABLE_LEADER_ELECTION":     "true",
		"METRICS_PORT":                strconv.Itoa(ports[0]),
		"HEALTH_PROBE_PORT":           strconv.Itoa(ports[1]),
		"AWS_ENDPOINT_URL":            e.AWS.URL(),
		"AWS_REGION":                  e.AWS.Region(),
		"AWS_ACCESS_KEY_ID":           "dummy",
		"AWS_SECRET_ACCESS_KEY":       "dummy",
		"AWS_EC2_METADATA_DISABLED":   "true",
		"AWS_CONFIG_FILE":             os.DevNull,
		"AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	}
}

// IsLocalVariable is true of the variables that aim a controller at this environment, whatever its pod says.
func IsLocalVariable(name string) bool {
	// AWS_FEATURE_GATES is Karpenter's. The rest with that prefix are the SDK's.
	isSDKs := strings.HasPrefix(name, "AWS_") && name != "AWS_FEATURE_GATES"
	return isSDKs || slices.Contains([]string{"KUBECONFIG", "SYSTEM_NAMESPACE", "LEADER_ELECTION_NAMESPACE", "DISABLE_LEADER_ELECTION"}, name)
}

func (e *Environment) logPath(ports []int) string {
	return filepath.Join(e.Dir, fmt.Sprintf("controller-%d.log", ports[0]))
}

func loopbackURL(port int) string { return fmt.Sprintf("http://127.0.0.1:%d", port) }

func (e *Environment) startProcess(ctx context.Context, cmd *exec.Cmd, ports []int, variables Variables) (*Controller, error) {
	cmd.Env = lo.MapToSlice(variables, func(name, value string) string { return name + "=" + value })
	running, err := process.Start(cmd, e.logPath(ports))
	if err != nil {
		return nil, err
	}
	c := &Controller{running, loopbackURL(ports[0]), loopbackURL(ports[1])}
	e.mu.Lock()
	e.controllers = append(e.controllers, c)
	e.mu.Unlock()
	return c, running.WaitUntil(ctx, func(ctx context.Context) error {
		_, err := Fetch(ctx, c.ProbeURL+"/readyz")
		return err
	})
}

// Controllers returns those started since the last Reset, killed or not.
func (e *Environment) Controllers() []*Controller {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.controllers
}

// Fetch returns the body of a successful GET.
func Fetch(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

// Sample is one series of a counter or a gauge, or the count of a histogram.
type Sample struct {
	Labels map[string]string
	Value  float64
	// Sum is that of a histogram's observations.
	Sum float64
}

// Metrics are the text of one scrape.
type Metrics []byte

// Scrape reads all metrics at one moment.
func (c *Controller) Scrape(ctx context.Context) (Metrics, error) {
	return Fetch(ctx, c.MetricsURL+"/metrics")
}

// Samples returns the series of one metric.
func (m Metrics) Samples(name string) []Sample {
	// Karpenter has tens of thousands of series for instance types, which take long to parse.
	var wanted bytes.Buffer
	for line := range bytes.Lines(m) {
		if bytes.Contains(line, []byte(name)) {
			wanted.Write(line)
		}
	}
	parser := expfmt.NewTextParser(model.UTF8Validation)
	families := lo.Must(parser.TextToMetricFamilies(&wanted))
	return lo.Map(families[name].GetMetric(), func(metric *dto.Metric, _ int) Sample {
		return Sample{
			Labels: lo.SliceToMap(metric.GetLabel(), func(pair *dto.LabelPair) (string, string) { return pair.GetName(), pair.GetValue() }),
			Value:  metric.GetCounter().GetValue() + metric.GetGauge().GetValue() + float64(metric.GetHistogram().GetSampleCount()),
			Sum:    metric.GetHistogram().GetSampleSum(),
		}
	})
}

// Sum adds up the series of a metric that have the given labels, written as name, value, name, value.
func (m Metrics) Sum(name string, labels ...string) float64 {
	return lo.SumBy(m.Samples(name), func(sample Sample) float64 {
		matches := lo.EveryBy(lo.Chunk(labels, 2), func(pair []string) bool { return sample.Labels[pair[0]] == pair[1] })
		return lo.Ternary(matches, sample.Value, 0)
	})
}

// Samples scrapes one metric.
func (c *Controller) Samples(ctx context.Context, name string) ([]Sample, error) {
	metrics, err := c.Scrape(ctx)
	if err != nil {
		return nil, err
	}
	return metrics.Samples(name), nil
}

// Metric scrapes one metric, and returns its Sum.
func (c *Controller) Metric(ctx context.Context, name string, labels ...string) (float64, error) {
	metrics, err := c.Scrape(ctx)
	if err != nil {
		return 0, err
	}
	return metrics.Sum(name, labels...), nil
}
