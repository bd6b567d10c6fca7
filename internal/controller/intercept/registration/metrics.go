package registration

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var fallbacks = promauto.With(metrics.Registry).NewCounter(prometheus.CounterOpts{
	Name: "plumbline_registration_fallbacks_total",
	Help: "Nodes registered as the official controller would, because their missing taints could not be checked or added.",
})
