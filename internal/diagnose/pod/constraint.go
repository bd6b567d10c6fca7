package pod

import (
	"cmp"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
)

// A constraint can be switched on and off between trials.
type constraint struct {
	// object and field are where it is written, and fact what it says.
	object diagnose.Object
	field  string
	fact   fact
	// origins are other places that bear on the fact, such as the LimitRange that set a request.
	origins []origin
	rule    *rule
	// ownCost, if set, takes the place of the rule's.
	ownCost int
	// impose adds the constraint to a trial.
	impose func(*trial)
	// lift, if set, takes it out of a trial that would otherwise have it.
	lift func(*trial)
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
	object diagnose.Object
	field  string
	fact   fact
}

// sameAs recognises a constraint after an edit, which may have moved its field.
func (c *constraint) sameAs(other *constraint) bool {
	return c.rule == other.rule && c.resource == other.resource && c.obstacle == other.obstacle &&
		lo.FromPtr(c.requirement).Key == lo.FromPtr(other.requirement).Key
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

func (c *constraint) cost() int { return cmp.Or(c.ownCost, c.rule.cost) }

type constraints []*constraint

func (cs constraints) where(test func(*rule) bool) constraints {
	return lo.Filter(cs, func(c *constraint, _ int) bool { return test(c.rule) })
}

func (cs constraints) choices() constraints { return cs.where(func(r *rule) bool { return r.choice }) }

func (cs constraints) on(s side) constraints {
	return cs.where(func(r *rule) bool { return r.side == s })
}

func (cs constraints) without(dropped ...*constraint) constraints { return lo.Without(cs, dropped...) }

// unlike leaves out the constraints that are the same as any of another problem's.
func (cs constraints) unlike(others constraints) constraints {
	return lo.Reject(cs, func(c *constraint, _ int) bool { return slices.ContainsFunc(others, c.sameAs) })
}

func (cs constraints) only(kinds ...kind) constraints {
	return cs.where(func(r *rule) bool { return slices.Contains(kinds, r.kind) })
}

func (cs constraints) except(kinds ...kind) constraints { return cs.without(cs.only(kinds...)...) }

func (cs constraints) has(kinds ...kind) bool { return len(cs.only(kinds...)) > 0 }

func (cs constraints) requirements() []*scheduling.Requirement {
	return lo.FilterMap(cs, func(c *constraint, _ int) (*scheduling.Requirement, bool) { return c.requirement, c.requirement != nil })
}

// A fact is what a constraint says. It holds values, which are worded only once the answer is known.
type fact interface {
	statement(zoneMap) string
}
