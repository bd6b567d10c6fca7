package pod

import (
	"fmt"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"
)

// This file keeps the hardware that a pod selects by label. It is read off the types that the pod's own terms admit,
// since a pod need not request a GPU or a disk to depend on one.

// hardware is what a pod is taken to need, if every type that it admits has it.
var hardware = []struct {
	name string
	has  func(*machine) bool
}{
	{"a GPU", func(m *machine) bool { return m.hasLabel(awsv1.LabelInstanceGPUName) }},
	{"an accelerator", func(m *machine) bool { return m.hasLabel(awsv1.LabelInstanceAcceleratorName) }},
	{"local disks", func(m *machine) bool { return m.hasLabel(awsv1.LabelInstanceLocalNVME) }},
	{"bare metal", func(m *machine) bool { return strings.Contains(m.Name, ".metal") }},
}

func (m *machine) hasLabel(key string) bool {
	return m.Requirements.Get(key).Operator() == corev1.NodeSelectorOpIn
}

func (m *machine) meets(requirements scheduling.Requirements) bool {
	return m.Requirements.Intersects(requirements) == nil
}

func (m *machine) architecture() string { return m.Requirements.Get(corev1.LabelArchStable).Any() }

func architectures(machines []*machine) []string {
	return lo.UniqMap(machines, func(m *machine, _ int) string { return m.architecture() })
}

// admittedBy returns the machines that pass all of some constraints on labels.
func (p *problem) admittedBy(cs constraints) []*machine {
	return lo.Filter(p.catalog.machines, func(m *machine, _ int) bool {
		return lo.EveryBy(cs, func(c *constraint) bool { return c.admitted == nil || c.admitted[m.index] })
	})
}

// keepingHardware amends the removal of selector c, if the pod could then get a machine that lacks what it now always has.
func (p *problem) keepingHardware(r remedy, c *constraint, s *solution) remedy {
	if r.pod == nil || r.onlyIf != "" || !slices.Contains(c.admitted, false) {
		return r
	}
	before := p.intended(c)
	if len(before) == 0 {
		return r
	}
	after := p.reachWithout(c, edited(p.pod, r.pod))
	for _, h := range hardware {
		if lo.EveryBy(before, h.has) && !lo.EveryBy(after, h.has) {
			r.onlyIf, r.needsOwnPool = "the pod can do without "+h.name, true
			return r
		}
	}
	built := architectures(before)
	if len(built) > 1 || !slices.Contains(c.admitted, true) || lo.Every(built, architectures(after)) {
		return r
	}
	if !slices.Contains(architectures(s.machines), built[0]) {
		r.onlyIf, r.needsOwnPool = "its images run on another architecture", true
		return r
	}
	r.text = sentences(r.text, fmt.Sprintf("Select %s: %s, which it implied.", corev1.LabelArchStable, built[0]))
	r.pod = inTurn(r.pod, func(pod *corev1.Pod) {
		pod.Spec.NodeSelector = lo.Assign(pod.Spec.NodeSelector, map[string]string{corev1.LabelArchStable: built[0]})
	})
	return r
}

// intended returns the machines that the pod's terms admit. If they contradict each other, c speaks for itself. If no
// type has c's value, such as a size of disk, it still asks for a type that has the label.
func (p *problem) intended(c *constraint) []*machine {
	admitted := lo.CoalesceSliceOrEmpty(p.admittedBy(p.constraints.only(kindSelector)), p.admittedBy(constraints{c}))
	if len(admitted) > 0 || c.requirement.Operator() == corev1.NodeSelectorOpDoesNotExist {
		return admitted
	}
	return lo.Filter(p.catalog.machines, func(m *machine, _ int) bool { return m.hasLabel(c.requirement.Key) })
}

// reachWithout returns the machines that the pod, once it has lost selector c, could get from any pool that is open to it.
func (p *problem) reachWithout(c *constraint, pod *corev1.Pod) []*machine {
	admitted := p.admittedBy(p.constraints.only(kindSelector).without(c))
	if name := p.accelerator(); name != "" {
		admitted = lo.Reject(admitted, func(m *machine, _ int) bool { return resources.IsZero(m.Capacity[name]) })
	}
	open := lo.Filter(p.problems(pod, p.pools), func(other *problem, _ int) bool { return other.pool == p.pool || other.mismatch() == 0 })
	return lo.CoalesceSliceOrEmpty(lo.Filter(admitted, func(m *machine, _ int) bool {
		return slices.ContainsFunc(open, func(other *problem) bool { return m.meets(other.pool.offers) })
	}), admitted)
}
