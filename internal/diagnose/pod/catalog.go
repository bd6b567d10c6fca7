package pod

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unsafe"

	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/upstream"
)

// catalog is a pool's instance types, with the reason for each offering that cannot be launched.
type catalog struct {
	machines  []*machine
	obstacles sets.Set[Obstacle]
	// samples has one offering of each capacity type, to copy when a trial adds a zone.
	samples map[string]*cloudprovider.Offering
	// names is filled by recorded.
	names *recordedNames
	// err is why there are no types. The scheduler skips such a pool.
	err error
}

// A machine is an instance type, with what the search needs to know of it.
type machine struct {
	*cloudprovider.InstanceType
	index       int
	allocatable corev1.ResourceList
	hasAMI      bool
	// blocked has the obstacle of each offering that has one.
	blocked map[*cloudprovider.Offering]Obstacle
	// pattern is equal for types that are sold in the same zones, in the same ways, with the same obstacles.
	pattern int
	// resized is set if an offering changes the type's resources.
	resized bool
}

// sizeKey is the identity of a type's resources. Pools of one class share them.
type sizeKey struct {
	capacity unsafe.Pointer
	overhead *cloudprovider.InstanceTypeOverhead
}

func (e *Explainer) catalogOf(ctx context.Context, p *pool) *catalog {
	if c, ok := e.catalogs[p.Name]; ok {
		return c
	}
	c := &catalog{obstacles: sets.New[Obstacle](), samples: map[string]*cloudprovider.Offering{}}
	// The provider may narrow its answer to what the pool allows, but the search asks what it could allow.
	open := p.DeepCopy()
	open.Spec.Template.Labels, open.Spec.Template.Spec.Requirements = nil, nil
	var types []*cloudprovider.InstanceType
	if p.class != nil {
		types, c.err = e.cluster.InstanceTypes(ctx, open)
	}
	if c.err == nil && len(types) == 0 {
		c.err = errors.New("there are none")
	}
	if c.err == nil {
		e.fill(ctx, c, p, types)
	}
	if ctx.Err() == nil {
		e.catalogs[p.Name] = c
	}
	return c
}

func (e *Explainer) fill(ctx context.Context, c *catalog, p *pool, types []*cloudprovider.InstanceType) {
	bootable := sets.New(withAMI(types, p)...)
	reachable := zoneNames(subnetZones(p.class))
	type sale struct {
		zone, capacityType string
		obstacle           Obstacle
	}
	sales, patterns := numbering[sale]{}, numbering[string]{}
	types = slices.SortedFunc(slices.Values(types), func(a, b *cloudprovider.InstanceType) int { return strings.Compare(a.Name, b.Name) })
	for i, it := range types {
		m := &machine{InstanceType: it, index: i, allocatable: e.allocatable(it), hasAMI: bootable.Has(it)}
		var pattern []rune
		for _, o := range it.Offerings {
			s := sale{zone: o.Zone()}
			if !slices.Contains(reachable, s.zone) {
				continue
			}
			s.capacityType = o.CapacityType()
			c.samples[s.capacityType] = o
			if !upstream.IsLaunchable(o) {
				s.obstacle = e.obstacle(ctx, p, it, o)
				m.block(o, s.obstacle)
				c.obstacles.Insert(s.obstacle)
			}
			m.resized = m.resized || len(o.CapacityOverride) > 0 || o.OverheadOverride != nil
			pattern = append(pattern, rune(sales.id(s))) //nolint:gosec // at most zones times obstacles
		}
		slices.Sort(pattern)
		m.pattern = patterns.id(string(pattern) + m.distinctions())
		c.machines = append(c.machines, m)
	}
}

func (m *machine) block(o *cloudprovider.Offering, obstacle Obstacle) {
	if m.blocked == nil {
		m.blocked = map[*cloudprovider.Offering]Obstacle{}
	}
	m.blocked[o] = obstacle
}

// distinctions returns what the scheduler reads of a type besides its labels, size and offerings. A trial tests one type
// on behalf of all that are alike, so types that differ in this must not count as alike.
func (m *machine) distinctions() string {
	if m.resized || m.Requirements.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeReserved) {
		return m.Name
	}
	if limits := upstream.VolumeLimits(m.InstanceType); len(limits) > 0 {
		return fmt.Sprint(limits)
	}
	return ""
}

func (e *Explainer) obstacle(ctx context.Context, p *pool, it *cloudprovider.InstanceType, o *cloudprovider.Offering) Obstacle {
	switch {
	case upstream.IsFullReservation(o):
		return Obstacle{Kind: obstacleReservationFull}
	case !it.Requirements.Get(corev1.LabelTopologyZone).Has(o.Zone()):
		return Obstacle{Kind: obstacleNotOffered}
	case e.cluster.Obstacle == nil:
		return Obstacle{Kind: ObstacleIncompatible}
	}
	return e.cluster.Obstacle(ctx, p.class, it, o)
}

// allocatable is computed on a copy, because the type itself would keep a copy for each pool.
func (e *Explainer) allocatable(it *cloudprovider.InstanceType) corev1.ResourceList {
	key := sizeKey{reflect.ValueOf(it.Capacity).UnsafePointer(), it.Overhead}
	if _, ok := e.allocatables[key]; !ok {
		e.allocatables[key] = (&cloudprovider.InstanceType{Capacity: it.Capacity, Overhead: it.Overhead}).Allocatable()
	}
	return e.allocatables[key]
}

// withAMI returns the types that the class has an AMI for. A class with no AMIs at all is not Ready, which says more.
func withAMI(types []*cloudprovider.InstanceType, p *pool) []*cloudprovider.InstanceType {
	if len(p.class.Status.AMIs) == 0 {
		return types
	}
	return lo.Flatten(lo.Values(amifamily.MapToInstanceTypes(types, p.class.Status.AMIs)))
}

// numbering numbers values in the order in which it sees them.
type numbering[T comparable] map[T]int

func (n numbering[T]) id(value T) int {
	id, ok := n[value]
	if !ok {
		id = len(n)
		n[value] = id
	}
	return id
}

// price is the highest that is known, which is the on-demand price if there is one.
func (m *machine) price() float64 {
	const unpriced = 1e9
	price := 0.0
	for _, o := range m.Offerings {
		price = max(price, o.Price)
	}
	return lo.Ternary(price > 0, price, unpriced)
}
