package pod

import (
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// kind orders constraints from those that are taken as given to those that are blamed first.
type kind int

const (
	kindVolume kind = iota
	kindPoolLabel
	kindPoolRequirement
	kindSelector
	kindRequest
	kindHostPort
	kindMinValues
	kindTaint
	kindAvoider
	kindPodAffinity
	kindSpread
	kindDomain
	kindSubnets
	kindAMI
	kindLimit
	kindObstacle
)

// The costs rank pools by how far they are from taking the pod. A taint says "not for you", so a tainted pool is
// further than one that is full or too small. But it is nearer than one with the wrong kind of machine.
const (
	costOfWaiting   = 2
	costOfReadiness = 3
	costOfChange    = 6
	costOfTaint     = 7
	costOfWrongKind = 8
)

// A constraint can be switched on and off between trials.
type constraint struct {
	// object and field are where it is written, and fact what it says.
	object Object
	field  string
	fact   fact
	// origins are other places that bear on the fact, such as the LimitRange that set a request.
	origins []origin
	kind    kind
	// impose adds the constraint to a trial.
	impose func(*trial)
	// admits, if set, rules out instance types that cannot pass while the constraint is on. It only saves time.
	admits func(*machine) bool
	// remedies, if set, proposes changes that lift the constraint, given what the scheduler finds without it.
	remedies func(*solution) []remedy

	// requirement is set for a constraint on a label, resource for a request or limit, and obstacle for one of those.
	requirement *scheduling.Requirement
	resource    corev1.ResourceName
	obstacle    Obstacle

	// admitted caches admits by machine index.
	admitted []bool
}

type origin struct {
	object Object
	field  string
	fact   fact
}

// sameAs recognises a constraint after an edit, which may have moved its field.
func (c *constraint) sameAs(other *constraint) bool {
	return c.kind == other.kind && c.resource == other.resource && c.obstacle == other.obstacle &&
		lo.FromPtr(c.requirement).Key == lo.FromPtr(other.requirement).Key
}

// permanent reports whether the constraint is an obstacle that will not pass.
func (c *constraint) permanent() bool {
	return c.kind == kindObstacle && c.obstacle.meaning().waiting == WaitingWillNotHelp
}

func (c *constraint) cost() int {
	switch {
	case c.kind == kindTaint:
		return costOfTaint
	case c.kind == kindSelector, c.kind == kindRequest && isExtended(c.resource):
		return costOfWrongKind
	case c.permanent():
		return costOfChange - 1
	case c.kind >= kindAvoider:
		return costOfWaiting
	}
	return costOfChange
}

// onLabel completes a constraint that narrows a label. Zones get no admits, since a trial may add zones to a type.
func (c *constraint) onLabel(r *scheduling.Requirement) *constraint {
	c.requirement = r
	if !isZoneKey(r.Key) {
		only := scheduling.NewRequirements(r)
		c.admits = func(m *machine) bool { return m.Requirements.Intersects(only) == nil }
	}
	return c
}

type constraints []*constraint

func (cs constraints) without(dropped ...*constraint) constraints { return lo.Without(cs, dropped...) }

func (cs constraints) only(kinds ...kind) constraints {
	return lo.Filter(cs, func(c *constraint, _ int) bool { return slices.Contains(kinds, c.kind) })
}

func (cs constraints) except(kinds ...kind) constraints { return cs.without(cs.only(kinds...)...) }

func (cs constraints) has(kinds ...kind) bool { return len(cs.only(kinds...)) > 0 }

func (cs constraints) requirements() []*scheduling.Requirement {
	return lo.FilterMap(cs, func(c *constraint, _ int) (*scheduling.Requirement, bool) { return c.requirement, c.requirement != nil })
}
