package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/text"
)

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
		c.object, c.field, c.fact, c.origins = p.podObject(), lo.FirstOrEmpty(fields), f, f.defaulted.origins()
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
	return &constraint{kind: kindRequest, resource: name,
		remedies: func(s *solution) []remedy { return p.roomRemedies(ctx, name, s) },
		admits:   func(m *machine) bool { return m.resized || resources.Cmp(p.room(m, name), need) >= 0 }}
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
	lower := remedy{pod: func(pod *corev1.Pod) { lowerRequest(pod, name, most) }}
	switch {
	case most.Sign() <= 0 && (name == corev1.ResourceCPU || inBytes(name)):
		return nil
	case most.Sign() <= 0:
		most = resource.Quantity{}
		lower.text, lower.lastResort = fmt.Sprintf("Remove the request for %s, if the pod can do without.", name), true
	case len(f.shares) > 1:
		lower.text = fmt.Sprintf("Lower the requests of %s so that they add up to at most %s.", text.Series(lo.Map(f.shares, func(s share, _ int) string { return s.subject() }), 3, "and"), most.String())
	case f.defaulted != nil:
		lower.text = fmt.Sprintf("Give %s a %s request of its own, of at most %s.", f.shares[0].subject(), name, most.String())
	case f.sole || len(f.shares) == 0:
		lower.text = fmt.Sprintf("Lower the request to %s.", most.String())
	default:
		lower.text = fmt.Sprintf("Lower the request of %s to %s.", f.shares[0].subject(), most.String())
	}
	return []remedy{lower}
}

// lowerRequest brings the pod's total down to most. Each container that counts gives up the same part of its request.
func lowerRequest(pod *corev1.Pod, name corev1.ResourceName, most resource.Quantity) {
	most = minus(most, pod.Spec.Overhead[name])
	all := resourcesOf(pod)
	// Once the largest init container is lowered, the next may be too large.
	for range all {
		shares := lo.Reject(sharesOf(pod, name), func(s share, _ int) bool { return s.role == roleOverhead })
		total := sum(shares)
		if total.Cmp(most) <= 0 {
			return
		}
		for _, s := range shares {
			at := map[role]int{roleContainer: len(pod.Spec.InitContainers) + s.index, rolePod: len(all) - 1}
			lowered := most
			if len(shares) > 1 {
				lowered = scaled(name, s.amount, most.AsApproximateFloat64()/total.AsApproximateFloat64())
			}
			setRequest(all[lo.ValueOr(at, s.role, s.index)], name, lowered)
		}
	}
}

// scaled rounds down to a unit that people write.
func scaled(name corev1.ResourceName, q resource.Quantity, factor float64) resource.Quantity {
	switch value := q.AsApproximateFloat64() * factor; {
	case name == corev1.ResourceCPU:
		return *resource.NewMilliQuantity(int64(value*1000), resource.DecimalSI)
	case inBytes(name):
		return *resource.NewQuantity(int64(value/mebibyte)*mebibyte, resource.BinarySI)
	default:
		return *resource.NewQuantity(int64(value), resource.DecimalSI)
	}
}

func setRequest(r *corev1.ResourceRequirements, name corev1.ResourceName, request resource.Quantity) {
	if request.Sign() <= 0 {
		delete(r.Requests, name)
		delete(r.Limits, name)
		return
	}
	// An extended resource's limit must equal its request.
	if resources.Cmp(r.Limits[name], r.Requests[name]) == 0 {
		r.Limits[name] = request
	}
	r.Requests[name] = request
}
