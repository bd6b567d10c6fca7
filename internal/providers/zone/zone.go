// Package zone knows this account's mapping between zone names and AZ IDs. It learns it from the subnets and the
// instances that Karpenter describes anyway, because Karpenter's IAM policy does not allow describing zones.
package zone

import (
	"context"
	"maps"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"
	"github.com/aws/karpenter-provider-aws/pkg/providers/subnet"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/samber/lo"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

var info = promauto.With(metrics.Registry).NewGaugeVec(prometheus.GaugeOpts{
	Name: "plumbline_zone_info",
	Help: "Always 1. Maps each zone name to its AZ ID, for joining with metrics that have a zone label.",
}, []string{"zone", "zone_id"})

// Provider never forgets a zone: an account's mapping does not change. Its zero value is ready, and safe for
// concurrent use.
type Provider struct {
	mu  sync.RWMutex
	ids map[string]string
}

// ID returns the ID of the named zone, if it is known.
func (p *Provider) ID(name string) (string, bool) {
	p.mu.RLock()
	defer p.mu.RUnlock()
	id, known := p.ids[name]
	return id, known
}

// IDs returns the known IDs, by zone name.
func (p *Provider) IDs() map[string]string {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return maps.Clone(p.ids)
}

func (p *Provider) learn(name, id string) {
	if _, known := p.ID(name); known || name == "" || id == "" {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ids = lo.Assign(p.ids, map[string]string{name: id})
	info.WithLabelValues(name, id).Set(1)
}

// Subnets decorates a subnet provider, to learn from what it lists.
func (p *Provider) Subnets(inner subnet.Provider) subnet.Provider { return subnets{inner, p} }

// Instances decorates an instance provider, to learn from what it describes.
func (p *Provider) Instances(inner instance.Provider) instance.Provider { return instances{inner, p} }

type subnets struct {
	subnet.Provider
	zones *Provider
}

func (s subnets) List(ctx context.Context, class *awsv1.EC2NodeClass) ([]ec2types.Subnet, error) {
	listed, err := s.Provider.List(ctx, class)
	for _, subnet := range listed {
		s.zones.learn(lo.FromPtr(subnet.AvailabilityZone), lo.FromPtr(subnet.AvailabilityZoneId))
	}
	return listed, err
}

type instances struct {
	instance.Provider
	zones *Provider
}

func (i instances) Get(ctx context.Context, id string, options ...instance.Options) (*instance.Instance, error) {
	found, err := i.Provider.Get(ctx, id, options...)
	if found != nil {
		i.zones.learn(found.Zone, found.ZoneID)
	}
	return found, err
}

func (i instances) List(ctx context.Context) ([]*instance.Instance, error) {
	listed, err := i.Provider.List(ctx)
	for _, found := range listed {
		i.zones.learn(found.Zone, found.ZoneID)
	}
	return listed, err
}
