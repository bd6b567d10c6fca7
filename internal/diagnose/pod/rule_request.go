package pod

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const kindRequest kind = "request"

var requestRule = rule{
	kind: kindRequest, side: sideAsked, step: stepResources, cost: costOfChange, constraints: (*problem).requestConstraints,
	findFirst: (*problem).findForgottenUnit, reblame: (*finding).blameSize, cause: always(CauseResources),
	specify: func(p *problem, ctx context.Context, f *finding) {
		if c := f.culprit; c.rule.kind == kindRequest {
			short := p.shortfall(ctx, c.resource, f.unblocked)
			c.origins, f.estimate = append(c.origins, p.origins(short)...), p.estimate(ctx, short)
		}
	},
	detail: func(p *problem, ctx context.Context, _ Cause, f *finding) string {
		return p.shortfall(ctx, f.culprit.resource, f.unblocked).sentences(p.zones)
	},
}

// requestConstraints has one constraint for each resource that the pod requests. Before them come those for resources
// that it does not request, but which some type runs out of before the pod is added, such as slots for pods.
func (p *problem) requestConstraints(ctx context.Context) constraints {
	requests := lo.OmitBy(resources.Ceiling(p.pod).Requests, func(_ corev1.ResourceName, q resource.Quantity) bool { return q.IsZero() })
	p.exhausted = lo.Map(p.catalog.machines, func(m *machine, _ int) []corev1.ResourceName { return p.exhaustedOn(m) })
	var cs constraints
	for _, name := range lo.Without(slices.Compact(slices.Sorted(slices.Values(lo.Flatten(p.exhausted)))), lo.Keys(requests)...) {
		c := p.roomConstraint(ctx, name)
		c.object, c.fact, c.impose = p.pool.object(), roomFact{resource: name}, func(*trial) {}
		cs = append(cs, c)
	}
	for _, name := range sortedKeys(requests) {
		f := requestFact{resource: name, total: requests[name], shares: sharesOf(p.pod, name), defaulted: p.defaultOf(ctx, p.pod, name),
			sole: len(containersOf(p.pod)) == 1}
		c := p.roomConstraint(ctx, name)
		fields := lo.Uniq(lo.Map(f.shares, func(s share, _ int) string { return s.field(name) }))
		c.object, c.field, c.fact, c.origins = diagnose.Pod(p.pod), lo.FirstOrEmpty(fields), f, f.defaulted.origins()
		for _, field := range lo.Drop(fields, 1) {
			c.origins = append(c.origins, origin{c.object, field, f})
		}
		c.impose = func(t *trial) { t.pod.Spec.Containers[0].Resources.Requests[name] = f.total }
		c.remedies = func(s *solution) []remedy {
			return slices.Concat(p.requestCorrections(f), p.roomRemedies(ctx, name, s), p.lowering(f, s))
		}
		cs = append(cs, c)
	}
	return cs
}

func (p *problem) roomConstraint(ctx context.Context, name corev1.ResourceName) *constraint {
	need := p.need(name)
	c := &constraint{resource: name,
		remedies: func(s *solution) []remedy { return p.roomRemedies(ctx, name, s) },
		admits:   func(m *machine) bool { return m.resized || resources.Cmp(p.room(m, name), need) >= 0 }}
	if isExtended(name) {
		c.ownCost = costOfWrongKind
	}
	return c
}

// need is what the pod takes of a resource. It takes one of the node's pods.
func (p *problem) need(name corev1.ResourceName) resource.Quantity {
	return resources.RequestsForPods(p.pod)[name]
}

// room is what a new node leaves for pods other than DaemonSets'.
func (p *problem) room(m *machine, name corev1.ResourceName) resource.Quantity {
	return minus(m.allocatable[name], p.pool.daemons.byMachine[m.index].requests[name])
}

// exhaustedOn returns the resources of which a type has too little for even the smallest pod.
func (p *problem) exhaustedOn(m *machine) (names []corev1.ResourceName) {
	if m.resized {
		return nil
	}
	daemons := p.pool.daemons.byMachine[m.index].requests
	for name, allocatable := range m.allocatable {
		if order := allocatable.Cmp(daemons[name]); order < 0 || (order == 0 && name == corev1.ResourcePods) {
			names = append(names, name)
		}
	}
	for name, request := range daemons {
		if !request.IsZero() && !lo.HasKey(m.allocatable, name) {
			names = append(names, name)
		}
	}
	return names
}

func (p *problem) roomiest(s *solution, name corev1.ResourceName) *machine {
	return lo.MaxBy(s.machines, func(a, b *machine) bool { return resources.Cmp(p.room(a, name), p.room(b, name)) > 0 })
}

// forgottenUnit returns a number of CPUs that was probably meant as millicores.
func (f requestFact) forgottenUnit() (int64, bool) {
	const fewest, mostOnAnyUsualType = 100, 400
	s, found := lo.Find(f.shares, func(s share) bool {
		n := s.amount.Value()
		return f.resource == corev1.ResourceCPU && s.amount.MilliValue() == n*1000 && n >= fewest && (n%50 == 0 || n > mostOnAnyUsualType)
	})
	return s.amount.Value(), found
}

// requestCorrections mend a forgotten unit, or a resource's misspelled name.
func (p *problem) requestCorrections(f requestFact) []remedy {
	rewrite := func(advice string, edit func(corev1.ResourceList)) []remedy {
		return []remedy{{text: advice, likely: true, pod: func(pod *corev1.Pod) {
			for _, r := range resourcesOf(pod) {
				edit(r.Requests)
				edit(r.Limits)
			}
		}}}
	}
	if cpus, ok := f.forgottenUnit(); ok {
		return rewrite(fmt.Sprintf("Write cpu: %dm, which was probably meant: %d is that many whole CPUs.", cpus, cpus), func(amounts corev1.ResourceList) {
			if _, forgotten := (requestFact{resource: f.resource, shares: []share{{amount: amounts[f.resource]}}}).forgottenUnit(); forgotten {
				amounts[f.resource] = *resource.NewMilliQuantity(amounts.Cpu().Value(), resource.DecimalSI)
			}
		})
	}
	known := lo.Map(lo.Keys(p.catalog.machines[0].Capacity), func(name corev1.ResourceName, _ int) string { return string(name) })
	if meant := meantBy(string(f.resource), known); meant != "" {
		return rewrite(fmt.Sprintf("Write %s for %s.", meant, f.resource), func(amounts corev1.ResourceList) {
			if request, ok := amounts[f.resource]; ok {
				amounts[corev1.ResourceName(meant)] = request
				delete(amounts, f.resource)
			}
		})
	}
	return nil
}

// lowering proposes the largest request that fits.
func (p *problem) lowering(f requestFact, s *solution) []remedy {
	name := f.resource
	most := p.room(p.roomiest(s, name), name)
	if inBytes(name) {
		most = *resource.NewQuantity(most.Value()/mebibyte*mebibyte, resource.BinarySI)
	}
	// The harm grows with the part that the pod loses, up to that of a last resort.
	lost := 1 - max(most.AsApproximateFloat64(), 0)/f.total.AsApproximateFloat64()
	lower := remedy{givesUp: adjusts + (lastResort-adjusts)*Harm(lost), pod: func(pod *corev1.Pod) { lowerRequest(pod, name, most) }}
	switch {
	case most.Sign() <= 0 && (name == corev1.ResourceCPU || inBytes(name)):
		return nil
	case most.Sign() <= 0:
		most = resource.Quantity{}
		lower.text, lower.onlyIf = fmt.Sprintf("Remove the request for %s.", name), "the pod can do without"
	case isDevice(name) && most.Value() < int64(len(f.shares)):
		subjects := lo.Map(f.shares, func(s share, _ int) string { return s.subject() })
		lower.givesUp, lower.text = lastResort, fmt.Sprintf("Let only %s hold the %s: %s then runs without one.",
			text.Series(subjects[:most.Value()], 3, "and"), name, text.Series(subjects[most.Value():], 3, "and"))
	case len(f.shares) > 1:
		lower.text = fmt.Sprintf("Lower the requests of %s so that they add up to at most %s.", text.Series(lo.Map(f.shares, func(s share, _ int) string { return s.subject() }), 3, "and"), most.String())
	case f.defaulted != nil:
		lower.text = fmt.Sprintf("Give %s a %s request of its own, of at most %s.", f.shares[0].subject(), name, most.String())
	case f.sole || len(f.shares) == 0:
		lower.text = fmt.Sprintf("Lower the request to %s.", most.String())
	default:
		lower.text = fmt.Sprintf("Lower the request of %s to %s.", f.shares[0].subject(), most.String())
	}
	return []remedy{f.weighCut(lower, lost)}
}

// deepestCut is the part of a request that a pod may be expected to do without.
const deepestCut = 0.2

// weighCut keeps a deep cut from being offered plainly. A LimitRange's default is not what the pod's author asked for.
func (f requestFact) weighCut(lower remedy, lost float64) remedy {
	switch {
	case lost <= deepestCut || lower.onlyIf != "" || lower.givesUp >= lastResort || f.defaulted != nil:
	case isDevice(f.resource):
		lower.text = sentences(lower.text, fmt.Sprintf("The pod must then work with %.0f%% fewer.", 100*lost))
	default:
		lower.onlyIf = fmt.Sprintf("the pod can work with %.0f%% less %s", math.Floor(100*lost), f.resource)
	}
	return lower
}

type requestFact struct {
	resource corev1.ResourceName
	total    resource.Quantity
	shares   []share
	// sole is set if the pod has one container.
	sole      bool
	defaulted *defaultFact
}

func (f requestFact) statement(zoneMap) string {
	subject, notes := "the pod", []string{}
	if len(f.shares) == 1 && !f.sole {
		subject = f.shares[0].subject()
	}
	if len(f.shares) > 1 {
		notes = append(notes, text.Series(lo.Map(f.shares, func(s share, _ int) string { return amount(f.resource, s.amount) + " for " + s.subject() }), 3, "and"))
	}
	if f.defaulted != nil {
		notes = append(notes, lo.Ternary(len(f.shares) > 1, "with ", "")+f.defaulted.phrase())
	}
	statement := fmt.Sprintf("%s requests %s %s", subject, amount(f.resource, f.total), f.resource)
	if len(notes) > 0 {
		statement += " (" + strings.Join(notes, ", ") + ")"
	}
	return statement
}

// A roomFact is that a node must not run out of a resource which the pod does not request.
type roomFact struct{ resource corev1.ResourceName }

func (f roomFact) statement(zoneMap) string {
	if f.resource == corev1.ResourcePods {
		return "a node must have a pod slot left after its DaemonSets"
	}
	return fmt.Sprintf("a node must have enough %s for its reservations and DaemonSets", f.resource)
}

// findForgottenUnit blames a request such as "cpu: 500" alone. A few giant types have that many CPUs, and the search
// would otherwise blame whatever rules those out.
func (p *problem) findForgottenUnit(ctx context.Context) *finding {
	request, found := lo.Find(p.constraints, func(c *constraint) bool {
		f, _ := c.fact.(requestFact)
		_, forgotten := f.forgottenUnit()
		return forgotten
	})
	if !found {
		return nil
	}
	lasting := lo.Filter(p.constraints, func(c *constraint, _ int) bool {
		neverEnough := c.rule.kind == kindLimit && c.resource == request.resource && resources.Cmp(p.pool.Spec.Limits[c.resource], p.need(c.resource)) < 0
		return slices.Contains([]kind{kindVolume, kindPoolLabel, kindPoolRequirement, kindSelector, kindRequest}, c.rule.kind) || c.permanent() || neverEnough
	})
	if p.passes(ctx, lasting) || !p.passes(ctx, lasting.without(request)) {
		return nil
	}
	f := &finding{conflict: constraints{request}, culprit: request, remaining: p.correctionOf(ctx, p.constraints.without(request))}
	if f.unblocked = p.solve(ctx, p.constraints.without(f.remaining...).without(request)); f.unblocked == nil {
		return nil
	}
	f.ways = map[*constraint]*solution{request: f.unblocked}
	return f
}

// blameSize moves the blame to a request that only types which are never sold could meet, unless someone named those.
func (f *finding) blameSize() {
	request, large := lo.Find(f.conflict.only(kindRequest), func(c *constraint) bool { return f.ways[c] != nil && !isExtended(c.resource) })
	named := slices.ContainsFunc(f.conflict.requirements(), func(r *scheduling.Requirement) bool {
		return r.Key == corev1.LabelInstanceTypeStable || r.Key == awsv1.LabelInstanceFamily
	})
	if f.culprit.permanent() && large && !named {
		f.culprit, f.unblocked = request, f.ways[request]
	}
}
