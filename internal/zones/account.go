package zones

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var info = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "plumbline_zone_info",
	Help: "Always 1. Maps each zone name to its AZ ID, for joining with metrics that have a zone label.",
}, []string{"zone", "zone_id"})

// Account is the Map that the controller has learned from EC2. It never forgets a zone, since an account's mapping
// does not change. It is safe for concurrent use.
type Account struct {
	mu    sync.RWMutex
	known Map
}

// NewAccount returns an Account that knows no zone yet.
func NewAccount() *Account { return &Account{known: Map{}} }

// Learn notes a pair that EC2 has reported.
func (a *Account) Learn(name, id string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	before := len(a.known)
	if a.known.Learn(name, id); len(a.known) > before {
		info.WithLabelValues(name, id).Set(1)
	}
}

// ID returns the ID of the named zone, or "".
func (a *Account) ID(name string) string {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.known.ID(name)
}

// Map returns a copy of what is known.
func (a *Account) Map() Map {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return maps.Clone(a.known)
}
