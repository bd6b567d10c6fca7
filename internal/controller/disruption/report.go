package disruption

import (
	"time"

	"github.com/patrickmn/go-cache"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/client-go/util/flowcontrol"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	disruptionevents "sigs.k8s.io/karpenter/pkg/controllers/disruption/events"
	"sigs.k8s.io/karpenter/pkg/events"
)

// The values of the metrics' labels.
const (
	byProof      = "proof"
	bySimulation = "simulation"

	fallbackDevices    = "devices"
	fallbackError      = "error"
	fallbackValidation = "validation"
)

var (
	judged = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "plumbline_consolidation_candidates_total",
		Help: "Candidates that single-node consolidation has judged, by a proof that they stay or by a simulation.",
	}, []string{"judged_by"})
	fallbacks = promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{
		Name: "plumbline_consolidation_fallbacks_total",
		Help: "Times that consolidation went without its shortcuts, as the official controller does.",
	}, []string{"reason"})
)

const (
	// A node has two events, and client-go drops everybody's once a thousand are queued.
	reportBurst, reportsPerSecond = 250, 1
	// An event lasts for an hour.
	reportAgainAfter = 45 * time.Minute
)

// reporter publishes Unconsolidatable for nodes that are proven to stay. Upstream's are paced by its simulations, where
// a thousand proofs take a second. So nodes over the limit wait for a later pass.
type reporter struct {
	recorder events.Recorder
	limit    flowcontrol.PassiveRateLimiter
	reported *cache.Cache
}

func newReporter(recorder events.Recorder) *reporter {
	return &reporter{recorder, flowcontrol.NewTokenBucketPassiveRateLimiter(reportsPerSecond, reportBurst), cache.New(reportAgainAfter, reportAgainAfter)}
}

func (r *reporter) report(candidate *disruption.Candidate, reason string) {
	if _, lately := r.reported.Get(candidate.ProviderID()); !lately && r.limit.TryAccept() {
		r.reported.SetDefault(candidate.ProviderID(), nil)
		r.recorder.Publish(disruptionevents.Unconsolidatable(candidate.Node, candidate.NodeClaim, reason)...)
	}
}
