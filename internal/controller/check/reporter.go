package check

import (
	"cmp"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
	"sigs.k8s.io/karpenter/pkg/metrics"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/upstream"
)

const (
	// One apply changes a pool and its class a moment apart. What is wrong only in between is not reported.
	settleTime = 3 * time.Second
	// The API server keeps an event for an hour. With a recheck every ten minutes, it is renewed in time.
	eventLifetime = 45 * time.Minute
	// client-go drops an object's events after a burst of 25, and upstream's share that allowance.
	eventsPerObject = 5
	messageLimit    = 500
)

var problems = upstream.NewGauge(prometheus.GaugeOpts{
	Namespace: "plumbline",
	Name:      "configuration_problems",
	Help:      "Problems found in a NodePool or EC2NodeClass. A series exists only while its problem does.",
}, "kind", "name", "code", "severity")

// reportedElsewhere holds, by kind, the annotation whose bad values get an event from the feature that reads it. That event
// knows more, such as the valid AZ IDs, so here they are only counted.
var reportedElsewhere = map[string]string{
	"NodePool":     "metadata.annotations[" + apis.TemplateSyncAnnotation + "]",
	"EC2NodeClass": "metadata.annotations[" + apis.ZoneIDsAnnotation + "]",
}

func problemEvent(object client.Object, finding check.Finding) events.Event {
	event := apis.ConfigurationProblem(object, finding.Message(messageLimit), eventLifetime)
	if finding.Severity != check.Error {
		event.Type = corev1.EventTypeNormal
	}
	// An edit that leaves the problem in place gets the event again.
	event.DedupeValues = append(event.DedupeValues, strconv.FormatInt(object.GetGeneration(), 10))
	return event
}

// reporter publishes the findings for one kind.
type reporter struct {
	kind     string
	clock    clock.PassiveClock
	recorder events.Recorder
	series   *metrics.Store

	mu     sync.Mutex
	latest map[string]observation
}

type observation struct {
	findings []check.Finding
	since    time.Time
}

func newReporter(kind string, clk clock.PassiveClock, recorder events.Recorder) *reporter {
	return &reporter{kind: kind, clock: clk, recorder: recorder, series: metrics.NewStore(), latest: map[string]observation{}}
}

// report publishes findings once they have settled, and returns when to check the object again.
func (r *reporter) report(object client.Object, findings []check.Finding) time.Duration {
	ignored := check.Ignored(object.GetAnnotations())
	findings = lo.Reject(findings, func(f check.Finding, _ int) bool { return slices.Contains(ignored, string(f.Code)) })
	if wait := settleTime - r.observe(object.GetName(), findings); wait > 0 {
		return wait
	}
	type series struct {
		code     check.Code
		severity check.Severity
	}
	counts := lo.CountValuesBy(findings, func(f check.Finding) series { return series{f.Code, f.Severity} })
	r.series.Update(object.GetName(), lo.MapToSlice(counts, func(s series, count int) *metrics.StoreMetric {
		return &metrics.StoreMetric{GaugeMetric: problems, Value: float64(count), Labels: prometheus.Labels{
			"kind": r.kind, "name": object.GetName(), "code": string(s.code), "severity": string(s.severity),
		}}
	}))
	findings = lo.Reject(findings, func(f check.Finding, _ int) bool {
		return f.Code == check.Annotation && f.Field == reportedElsewhere[r.kind]
	})
	errorsFirst := slices.SortedStableFunc(slices.Values(findings), func(a, b check.Finding) int { return cmp.Compare(a.Severity, b.Severity) })
	for _, finding := range lo.Slice(errorsFirst, 0, eventsPerObject) {
		r.recorder.Publish(problemEvent(object, finding))
	}
	return recheckInterval
}

// observe returns for how long the object has had exactly these findings.
func (r *reporter) observe(name string, findings []check.Finding) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.latest[name].findings, findings) {
		r.latest[name] = observation{findings, r.clock.Now()}
	}
	return r.clock.Since(r.latest[name].since)
}

func (r *reporter) forget(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.latest, name)
	r.series.Delete(name)
}
