package holds

import (
	"fmt"
	"slices"
	"strconv"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

// This file widens a pool's requirements to more instance types.

type requirement = karpv1.NodeSelectorRequirementWithMinValues

var (
	// sizeKeys pick a size or a family. A requirement on any other label, such as a GPU's name, says what the pool is for.
	sizeKeys = []string{corev1.LabelInstanceTypeStable, awsv1.LabelInstanceFamily, awsv1.LabelInstanceSize, awsv1.LabelInstanceCategory,
		awsv1.LabelInstanceGeneration, awsv1.LabelInstanceCPU, awsv1.LabelInstanceMemory}
	widenedKeys = append(slices.Clip(sizeKeys), awsv1.LabelInstanceGPUCount, awsv1.LabelInstanceCPUManufacturer, corev1.LabelArchStable)
)

const armCost = "Every image that may run there must be built for arm64."

// leastSize keeps out the sizes that have no room for a real cluster's agents. Memory is in MiB.
var leastSize = map[string]int{awsv1.LabelInstanceCPU: 2, awsv1.LabelInstanceMemory: 4096}

// A widening is a kind of instance type that a pool might take, and those of the kind that it does not allow.
type widening struct {
	harm   harm
	choice Choice
	types  []*cloudprovider.InstanceType
}

func labelOf(it *cloudprovider.InstanceType, key string) string {
	if r := it.Requirements[key]; r != nil && r.Len() == 1 {
		return r.Values()[0]
	}
	return ""
}

func numberOf(it *cloudprovider.InstanceType, key string) int {
	number, _ := strconv.Atoi(labelOf(it, key)) // A type without the label has none of it.
	return number
}

// allowed returns the types that the pool's requirements let in.
func (p *pool) allowed() []*cloudprovider.InstanceType {
	requirements := apis.Requirements(p.NodePool)
	return lo.Filter(p.types, func(it *cloudprovider.InstanceType, _ int) bool {
		return it.Requirements.Intersects(requirements) == nil
	})
}

// wideningsOf has the other sizes of a type's family, then like families, and then those on arm64.
func (s *Search) wideningsOf(p *pool, own *cloudprovider.InstanceType) []widening {
	if p.widenings[own.Name] != nil {
		return p.widenings[own.Name]
	}
	allowed := p.allowed()
	categories := lo.Map(allowed, func(it *cloudprovider.InstanceType, _ int) string { return labelOf(it, awsv1.LabelInstanceCategory) })
	categories = lo.Uniq(append(categories, "c", "m", "r"))
	kept := scheduling.NewNodeSelectorRequirementsWithMinValues(lo.Reject(p.Spec.Template.Spec.Requirements, func(r requirement, _ int) bool {
		return slices.Contains(widenedKeys, normalized(r.Key))
	})...)
	all := []widening{{harm: otherSizes}, {harm: otherFamilies}, {harm: otherFamilies, choice: Arm64}}
	for _, it := range lo.Without(p.types, allowed...) {
		if !standsInFor(own, it, categories) || it.Requirements.Intersects(kept) != nil || !hasImage(s.fleet.ClassOf(p.NodePool), it) {
			continue
		}
		switch architecture := labelOf(it, corev1.LabelArchStable); {
		case labelOf(it, awsv1.LabelInstanceFamily) == labelOf(own, awsv1.LabelInstanceFamily):
			all[0].types, all[1].types = append(all[0].types, it), append(all[1].types, it)
		case architecture == labelOf(own, corev1.LabelArchStable):
			all[1].types = append(all[1].types, it)
		case architecture == karpv1.ArchitectureArm64:
			all[2].types = append(all[2].types, it)
		}
	}
	p.widenings[own.Name] = all
	return all
}

// standsInFor tells whether a workload would find on another type all that it has on its own, size and architecture
// aside. It is no older, it has the same accelerators, it has disks if that has, and its CPU is not rationed.
func standsInFor(own, it *cloudprovider.InstanceType, categories []string) bool {
	same := func(key string) bool { return labelOf(it, key) == labelOf(own, key) }
	for key, least := range leastSize {
		if numberOf(it, key) < min(least, numberOf(own, key)) {
			return false
		}
	}
	if !same(awsv1.LabelInstanceGPUName) || !same(awsv1.LabelInstanceAcceleratorName) {
		return false
	}
	// Bare metal has no hypervisor.
	if (labelOf(it, awsv1.LabelInstanceHypervisor) == "") != (labelOf(own, awsv1.LabelInstanceHypervisor) == "") {
		return false
	}
	category := labelOf(it, awsv1.LabelInstanceCategory)
	rationed := category == "t" && !same(awsv1.LabelInstanceCategory) || labelOf(it, awsv1.LabelInstanceCapabilityFlex) == "true" && !same(awsv1.LabelInstanceCapabilityFlex)
	return !rationed && slices.Contains(categories, category) && numberOf(it, awsv1.LabelInstanceGeneration) >= numberOf(own, awsv1.LabelInstanceGeneration) &&
		(numberOf(own, awsv1.LabelInstanceLocalNVME) == 0 || numberOf(it, awsv1.LabelInstanceLocalNVME) > 0)
}

func hasImage(class *awsv1.EC2NodeClass, it *cloudprovider.InstanceType) bool {
	return class != nil && slices.ContainsFunc(class.Status.AMIs, func(image awsv1.AMI) bool {
		return it.Requirements.IsCompatible(scheduling.NewNodeSelectorRequirements(image.DeepCopy().Requirements...), scheduling.AllowUndefinedWellKnownLabels)
	})
}

// typeLifts let in a whole kind of type, for the scheduler to pick from. Each is then narrowed to the types that it picked.
func (s *Search) typeLifts(n *node, p *pool) (lifts []lift) {
	for _, w := range s.wideningsOf(p, n.instanceType) {
		if len(w.types) == 0 || !n.running() && w.choice != "" {
			continue
		}
		broad, isNew := allowing(n, p, w), lo.Keyify(typeNames(w.types))
		broad.advice = ""
		broad.narrow = func(step Step) (lesser []lift) {
			// More than one is for the rules that count types.
			for _, most := range []int{1, 3, 15, 30} {
				if names := step.cheapest(p.Name, most, func(name string) bool { return lo.HasKey(isNew, name) }); len(names) > 0 {
					picked := lo.Map(names, func(name string, _ int) *cloudprovider.InstanceType { return p.byName[name] })
					lesser = append(lesser, allowing(n, p, widening{w.harm, w.choice, picked}))
				}
			}
			return lesser
		}
		lifts = append(lifts, broad)
	}
	return lifts
}

// allowing is the lift that has a pool take all the types of a widening.
func allowing(n *node, p *pool, w widening) lift {
	values := map[string][]string{}
	for _, key := range widenedKeys {
		values[key] = lo.Compact(lo.Uniq(lo.Map(w.types, func(it *cloudprovider.InstanceType, _ int) string { return labelOf(it, key) })))
	}
	names, outcome := text.Series(typeNames(w.types), 3, "and"), "would hold the node's pods"
	if n.running() {
		outcome += " for less"
	}
	l := admitting(p, values, fmt.Sprintf("NodePool %s does not allow %s, which %s", p.Name, names, outcome))
	l.harm, l.choice, l.advice = w.harm, w.choice, fmt.Sprintf("Allow %s in NodePool %s.", names, p.Name)
	if w.choice == Arm64 {
		l.cost = armCost
	}
	return l
}

// admitting is the lift that has a pool's requirements admit some values of labels. Its message goes on from opening.
func admitting(p *pool, values map[string][]string, opening string) lift {
	l := lift{apply: func(d *draft) { admit(edit(d, p.NodePool), values) }}
	var words []string
	for i, r := range p.Spec.Template.Spec.Requirements {
		if len(refusedBy(r, values)) == 0 {
			continue
		}
		if words = append(words, nodecause.Requirement(r)); len(words) == 1 {
			l.cause.Source = nodecause.OfPool(p.NodePool, fmt.Sprintf("spec.template.spec.requirements[%d]", i))
		}
	}
	l.cause.Cause, l.cause.Message = nodecause.PoolRequirement, fmt.Sprintf("%s: it requires %s.", opening, text.Series(words, 3, "and"))
	return l
}

func refusedBy(r requirement, values map[string][]string) []string {
	parsed := scheduling.NewRequirement(r.Key, r.Operator, slices.Clone(r.Values)...)
	return lo.Reject(values[parsed.Key], func(value string, _ int) bool { return parsed.Has(value) })
}

// admit widens each requirement by the least that lets the values in.
func admit(pool *karpv1.NodePool, values map[string][]string) {
	var widened []requirement
	for _, r := range pool.Spec.Template.Spec.Requirements {
		if refused := refusedBy(r, values); len(refused) > 0 {
			r = widen(r, refused)
		}
		if r.Operator == corev1.NodeSelectorOpNotIn && len(r.Values) == 0 {
			if r.MinValues == nil {
				continue
			}
			r.Operator = corev1.NodeSelectorOpExists
		}
		widened = append(widened, r)
	}
	pool.Spec.Template.Spec.Requirements = widened
}

func widen(r requirement, refused []string) requirement {
	numbers := lo.Map(refused, func(value string, _ int) int {
		number, _ := strconv.Atoi(value) // Only the bounds use it, and only a number can meet one.
		return number
	})
	bounds := map[corev1.NodeSelectorOperator]int{"Gt": max(slices.Min(numbers)-1, 0), "Gte": slices.Min(numbers), "Lt": slices.Max(numbers) + 1, "Lte": slices.Max(numbers)}
	switch {
	case r.Operator == corev1.NodeSelectorOpIn:
		r.Values = slices.Concat(r.Values, refused)
	case r.Operator == corev1.NodeSelectorOpNotIn:
		r.Values = lo.Without(r.Values, refused...)
	case lo.HasKey(bounds, r.Operator):
		r.Values = []string{strconv.Itoa(bounds[r.Operator])}
	}
	return r
}

// exclude takes values out of the pool's own list of them, or else adds a requirement against them.
func exclude(pool *karpv1.NodePool, key string, values []string) {
	requirements := pool.Spec.Template.Spec.Requirements
	for i, r := range requirements {
		if left := lo.Without(r.Values, values...); r.Key == key && r.Operator == corev1.NodeSelectorOpIn && len(left) >= max(lo.FromPtr(r.MinValues), 1) {
			requirements[i].Values = left
			return
		}
	}
	pool.Spec.Template.Spec.Requirements = append(requirements, requirement{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: values})
}
