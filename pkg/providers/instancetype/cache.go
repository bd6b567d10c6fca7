package instancetype

import (
	"context"
	"fmt"
	"sync"
	"time"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/instancetype"
	"github.com/patrickmn/go-cache"
	"github.com/samber/lo"
	"k8s.io/utils/clock"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/scheduling/fallback"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// maxAge is the longest that a list is reused. A stamp catches every change but one: upstream's own five-minute cache
// can renew the price of a single type out of step with the rest.
const maxAge = 15 * time.Second

// Refusals counts, for each instance type, the times that EC2 has refused it and that a refusal has lapsed.
type Refusals interface {
	SeqNum(ec2types.InstanceType) uint64
}

// Reservations knows the room that is left in capacity reservations.
type Reservations interface {
	GetAvailableInstanceCount(id string) int
}

// WithCache remembers each class's instance types for as long as upstream's answer would be the same. Upstream assembles
// the whole catalogue for each launch and each drift check. Pass the operator's UnavailableOfferingsCache and
// CapacityReservationProvider.
func WithCache(inner instancetype.Provider, refusals Refusals, reservations Reservations, clock clock.PassiveClock) instancetype.Provider {
	return &memo{Provider: inner, refusals: refusals, reservations: reservations, clock: clock, classes: cache.New(time.Minute, time.Minute)}
}

type memo struct {
	instancetype.Provider
	refusals     Refusals
	reservations Reservations
	clock        clock.PassiveClock

	mu sync.Mutex
	// classes holds a *listing by UID.
	classes *cache.Cache
}

type listing struct {
	// mu makes the launches of a burst wait for one List, and not each make their own.
	mu    sync.Mutex
	types []*cloudprovider.InstanceType
	stamp stamp
	made  time.Time
}

// A stamp changes whenever upstream's answer would.
type stamp struct {
	classVersion string
	// refusals is a sum of counters that only grow.
	refusals uint64
	room     string
	// These belong to one type. Upstream gives the same pointers until it rebuilds its caches, as it does for new
	// prices, types, zonal shifts and placement groups.
	overhead *cloudprovider.InstanceTypeOverhead
	offering *cloudprovider.Offering
}

func (m *memo) List(ctx context.Context, class instancetype.NodeClass) (types []*cloudprovider.InstanceType, err error) {
	if fallback.Try(ctx, fallback.Catalogue, func() { types, err = m.list(ctx, class) }) {
		return types, err
	}
	return m.Provider.List(ctx, class)
}

func (m *memo) list(ctx context.Context, class instancetype.NodeClass) ([]*cloudprovider.InstanceType, error) {
	last := m.listingOf(class)
	last.mu.Lock()
	defer last.mu.Unlock()
	// The stamp is taken first, so that a change during List is seen by the next call.
	now, known := m.stamp(ctx, class, last.types)
	if !known || now != last.stamp || m.clock.Since(last.made) > maxAge {
		types, err := m.Provider.List(ctx, class)
		if err != nil {
			return nil, err
		}
		last.types, last.stamp, last.made = types, now, m.clock.Now()
	}
	return copies(prune.Claimed(ctx, last.types)), nil
}

func (m *memo) listingOf(class instancetype.NodeClass) *listing {
	m.mu.Lock()
	defer m.mu.Unlock()
	found, ok := m.classes.Get(string(class.GetUID()))
	if !ok {
		found = &listing{}
	}
	m.classes.SetDefault(string(class.GetUID()), found)
	return found.(*listing)
}

func (m *memo) stamp(ctx context.Context, class instancetype.NodeClass, types []*cloudprovider.InstanceType) (_ stamp, known bool) {
	if len(types) == 0 || class.GetResourceVersion() == "" {
		return stamp{}, false
	}
	s := stamp{
		classVersion: class.GetResourceVersion(),
		refusals:     lo.SumBy(types, func(it *cloudprovider.InstanceType) uint64 { return m.refusals.SeqNum(ec2types.InstanceType(it.Name)) }),
		room: fmt.Sprint(lo.Map(class.CapacityReservations(), func(r awsv1.CapacityReservation, _ int) int {
			return m.reservations.GetAvailableInstanceCount(r.ID)
		})),
	}
	sample, err := m.Get(ctx, class, ec2types.InstanceType(types[len(types)-1].Name))
	if err != nil || len(sample.Offerings) == 0 {
		return stamp{}, false
	}
	s.overhead, s.offering = sample.Overhead, sample.Offerings[0]
	return s, true
}

// copies shares what upstream's List shares. Callers sort the slice, and replace the fields of its elements.
func copies(types []*cloudprovider.InstanceType) []*cloudprovider.InstanceType {
	return lo.Map(types, func(it *cloudprovider.InstanceType, _ int) *cloudprovider.InstanceType {
		return upstream.CopyInstanceType(it)
	})
}
