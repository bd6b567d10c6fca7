// Package bill publishes what each pool costs, and the least that its pods could cost in it.
package bill

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
)

const (
	// A new leader has pods waiting for it, and has yet to fetch its prices.
	firstWait = 20 * time.Second
	interval  = 2 * time.Minute
)

var (
	billGauge = prometheus.NewDesc("plumbline_bill_dollars_per_hour",
		"What a pool's instances cost, at the prices that the controller decides by.", []string{"nodepool"}, nil)
	floorGauge = prometheus.NewDesc("plumbline_bill_floor_dollars_per_hour",
		"A lower bound on what the pods on a pool's nodes could cost in that pool.", []string{"nodepool"}, nil)
	unpricedGauge = prometheus.NewDesc("plumbline_bill_unpriced_nodes",
		"Instances that the bill leaves out, as the controller has no price for them.", []string{"nodepool"}, nil)
)

// TypesFor is a cloud provider's GetInstanceTypes.
type TypesFor func(context.Context, *karpv1.NodePool) ([]*cloudprovider.InstanceType, error)

// Gauges work on a goroutine of their own and read only caches, so no launch waits for them.
type Gauges struct {
	kube  client.Reader
	types TypesFor
	// latest is by pool, and is replaced whole. It is empty on a standby, and after a failure.
	latest atomic.Pointer[map[string]figures]
}

// NewGauges returns the gauges.
func NewGauges(kube client.Reader, types TypesFor) *Gauges {
	return &Gauges{kube: kube, types: types}
}

// Register has the leader work the figures out at intervals.
func (g *Gauges) Register(_ context.Context, m manager.Manager) error {
	return errors.Join(metrics.Registry.Register(g), m.Add(manager.RunnableFunc(func(ctx context.Context) error {
		select {
		case <-ctx.Done():
		case <-time.After(firstWait):
		}
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if err := g.refresh(ctx); err != nil && ctx.Err() == nil {
				m.GetLogger().Error(err, "failed working out the bill")
			}
		}, interval)
		return nil
	})))
}

func (g *Gauges) refresh(ctx context.Context) (err error) {
	var measured map[string]figures
	defer func() {
		// A gauge is not worth the process.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		g.latest.Store(&measured)
	}()
	measured, err = g.measure(ctx)
	return err
}

// Describe implements prometheus.Collector.
func (*Gauges) Describe(out chan<- *prometheus.Desc) {
	out <- billGauge
	out <- floorGauge
	out <- unpricedGauge
}

// Collect implements prometheus.Collector.
func (g *Gauges) Collect(out chan<- prometheus.Metric) {
	for pool, f := range lo.FromPtr(g.latest.Load()) {
		out <- prometheus.MustNewConstMetric(billGauge, prometheus.GaugeValue, f.bill, pool)
		out <- prometheus.MustNewConstMetric(floorGauge, prometheus.GaugeValue, f.floor, pool)
		out <- prometheus.MustNewConstMetric(unpricedGauge, prometheus.GaugeValue, float64(f.unpriced), pool)
	}
}
