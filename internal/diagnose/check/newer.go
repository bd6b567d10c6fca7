package check

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/pricing"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

var (
	// typeName has the category, generation, options and size, as in m, 7, gd and large.
	typeName = regexp.MustCompile(`^([a-z]+)(?:-[0-9]+tb)?([0-9]+)([^.]*)\.(.+)$`)

	// keysInName have values that a type's name gives away.
	keysInName = []string{corev1.LabelInstanceTypeStable, awsv1.LabelInstanceFamily, awsv1.LabelInstanceCategory, awsv1.LabelInstanceGeneration, awsv1.LabelInstanceSize}

	processorKeys   = []string{corev1.LabelArchStable, awsv1.LabelInstanceCPUManufacturer}
	acceleratorKeys = []string{
		awsv1.LabelInstanceGPUName, awsv1.LabelInstanceGPUManufacturer, awsv1.LabelInstanceGPUCount, awsv1.LabelInstanceGPUMemory,
		awsv1.LabelInstanceAcceleratorName, awsv1.LabelInstanceAcceleratorManufacturer, awsv1.LabelInstanceAcceleratorCount,
	}
)

// newerTypes returns the types that upstream's price list names and a recorded catalogue lacks. Each has only the
// requirements that follow from its name, so it meets any requirement on another key.
func newerTypes(facts Facts) []*cloudprovider.InstanceType {
	if !facts.Recorded {
		return nil
	}
	listed := sets.New[string]()
	for _, prices := range pricing.InitialOnDemandPricesAWS {
		for name := range prices {
			listed.Insert(string(name))
		}
	}
	known := relatives{latest: map[string]*cloudprovider.InstanceType{}, accelerated: map[string]bool{}, cpus: map[string][]string{}, memories: map[string][]string{}}
	for _, it := range lo.UniqBy(slices.Concat(facts.InstanceTypes, facts.AllInstanceTypes), func(it *cloudprovider.InstanceType) string { return it.Name }) {
		listed.Delete(it.Name)
		known.add(it)
	}
	var types []*cloudprovider.InstanceType
	for _, name := range sets.List(listed) {
		// Karpenter launches no Mac hosts.
		if parts := typeName.FindStringSubmatch(name); parts != nil && !strings.HasPrefix(name, "mac") {
			types = append(types, &cloudprovider.InstanceType{Name: name, Requirements: known.requirementsOf(parts)})
		}
	}
	return types
}

// relatives is what known types tell of others with similar names.
type relatives struct {
	// latest has the newest type of each series, and accelerated says of each category whether it has a GPU or the like.
	latest      map[string]*cloudprovider.InstanceType
	accelerated map[string]bool
	// cpus has the values seen for each size, and memories those for each category and size.
	cpus, memories map[string][]string
}

func (r relatives) add(it *cloudprovider.InstanceType) {
	parts := typeName.FindStringSubmatch(it.Name)
	if parts == nil {
		return
	}
	category, size := parts[1], parts[4]
	if other := r.latest[series(parts)]; other == nil || other.Name < it.Name {
		r.latest[series(parts)] = it
	}
	devices := it.Requirements.Get(awsv1.LabelInstanceGPUCount).Len() + it.Requirements.Get(awsv1.LabelInstanceAcceleratorCount).Len()
	r.accelerated[category] = r.accelerated[category] || devices > 0
	if !strings.HasPrefix(size, "metal") {
		r.cpus[size] = lo.Union(r.cpus[size], it.Requirements.Get(awsv1.LabelInstanceCPU).Values())
		r.memories[category+size] = append(r.memories[category+size], it.Requirements.Get(awsv1.LabelInstanceMemory).Values()...)
	}
}

func (r relatives) requirementsOf(nameParts []string) scheduling.Requirements {
	name, category, generation, options, size := nameParts[0], nameParts[1], nameParts[2], nameParts[3], nameParts[4]
	requirements := scheduling.NewRequirements()
	among := func(key string, values ...string) {
		if len(values) > 0 {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpIn, values...))
		}
	}
	for i, value := range []string{name, strings.TrimSuffix(name, "."+size), category, generation, size} {
		among(keysInName[i], value)
	}
	among(awsv1.LabelInstanceCPU, r.cpus[size]...)
	// Only these categories keep one ratio of memory to CPUs from generation to generation.
	if slices.Contains([]string{"c", "m", "r"}, category) {
		among(awsv1.LabelInstanceMemory, r.memories[category+size]...)
	}
	if relative := r.latest[series(nameParts)]; relative != nil && options != "" {
		maps.Copy(requirements, lo.PickByKeys(relative.Requirements, processorKeys))
	}
	if accelerated, seen := r.accelerated[category]; seen && !accelerated {
		for _, key := range acceleratorKeys {
			requirements.Add(scheduling.NewRequirement(key, corev1.NodeSelectorOpDoesNotExist))
		}
	}
	return requirements
}

// series is the category and the first letter of the options, which stands for the processor.
func series(nameParts []string) string {
	return nameParts[1] + "-" + nameParts[3][:min(1, len(nameParts[3]))]
}

// newerAllowed returns the newer types that the constraints may allow. What a name does not tell must be possible for
// some known type, or else a newer one would excuse any mistake.
func newerAllowed(newer, known []*cloudprovider.InstanceType, constraints []constraint) []*cloudprovider.InstanceType {
	others := lo.Reject(constraints, func(c constraint, _ int) bool { return slices.Contains(keysInName, c.parsed.Key) })
	if len(newer) == 0 || !leavesTypes(merge(others), known, true) {
		return nil
	}
	merged := merge(constraints)
	return lo.Filter(newer, func(it *cloudprovider.InstanceType, _ int) bool { return it.Requirements.Intersects(merged) == nil })
}

// leavesAnyTypes is leavesTypes for known and newer types together.
func (p *poolPass) leavesAnyTypes(constraints []constraint, known []*cloudprovider.InstanceType) bool {
	ignore := p.facts.IgnoreMinValues
	if leavesTypes(merge(constraints), known, ignore) {
		return true
	}
	// A name does not tell how many values of other keys the newer types have, so known types answer for those.
	inName, others := lo.FilterReject(constraints, func(c constraint, _ int) bool { return slices.Contains(keysInName, c.parsed.Key) })
	merged := merge(constraints)
	newer := newerAllowed(p.newer, known, constraints)
	allowed := lo.Filter(known, func(it *cloudprovider.InstanceType, _ int) bool { return it.Requirements.Intersects(merged) == nil })
	return len(newer) > 0 && leavesTypes(merge(others), known, ignore) && leavesTypes(merge(inName), slices.Concat(allowed, newer), ignore)
}

// possiblyNewer returns the values in a conflict that no known type has, but a later one could.
func possiblyNewer(conflict []constraint, types []*cloudprovider.InstanceType) []string {
	var newer []string
	for _, c := range conflict {
		key := c.parsed.Key
		known := valuesOf(key, types)
		switch {
		case c.Operator == corev1.NodeSelectorOpIn:
			newer = append(newer, lo.Filter(c.Values, func(value string, _ int) bool { return !known.Has(value) && couldBeNew(key, value) })...)
		case key == awsv1.LabelInstanceGeneration && strings.HasPrefix(string(c.Operator), "Gt") && !slices.ContainsFunc(known.UnsortedList(), c.parsed.Has):
			newer = append(newer, "generation so high")
		}
	}
	return newer
}

// couldBeNew reports whether a value has the form that a future instance type's would have.
func couldBeNew(key, value string) bool {
	form := growingKeys[key]
	return form != nil && form.MatchString(value)
}
