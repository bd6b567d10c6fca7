package instance

import (
	"context"

	"github.com/aws/karpenter-provider-aws/pkg/providers/instance"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
)

// WithZoneObserver tells observe the zone name and the AZ ID of each instance that is described. It may be called from
// several goroutines at once.
func WithZoneObserver(inner instance.Provider, observe func(name, id string)) instance.Provider {
	return zoneObserver{inner, observe}
}

type zoneObserver struct {
	instance.Provider
	observe func(name, id string)
}

func (o zoneObserver) Get(ctx context.Context, id string, options ...instance.Options) (*instance.Instance, error) {
	found, err := o.Provider.Get(ctx, id, options...)
	if found != nil {
		o.tell(ctx, found)
	}
	return found, err
}

func (o zoneObserver) List(ctx context.Context) ([]*instance.Instance, error) {
	listed, err := o.Provider.List(ctx)
	for _, found := range listed {
		o.tell(ctx, found)
	}
	return listed, err
}

func (o zoneObserver) tell(ctx context.Context, found *instance.Instance) {
	fallback.Try(ctx, fallback.ZoneIDs, func() { o.observe(found.Zone, found.ZoneID) })
}
