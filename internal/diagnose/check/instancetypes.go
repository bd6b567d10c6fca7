package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/aws/karpenter-provider-aws/pkg/providers/amifamily"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

const (
	NoInstanceType Code = "NoInstanceType"
	NoImage        Code = "NoImage"
)

var instanceTypeRule = rule{pool: instanceTypes, docs: docs{
	NoInstanceType: "A pool's requirements leave no instance type",
	NoImage:        "The class has no image for any instance type that the pool allows",
}}

// mostConstraints is the CRD's 100 requirements and 100 labels. The search for conflicts grows fast with their number.
const mostConstraints = 200

var (
	// accountKeys have values that depend on what the class's selectors find in AWS.
	accountKeys = sets.New(corev1.LabelTopologyZone, awsv1.LabelTopologyZoneID, corev1.LabelTopologyRegion,
		awsv1.LabelCapacityReservationID, awsv1.LabelCapacityReservationType, awsv1.LabelCapacityReservationInterruptible)

	// growingKeys gain values as EC2 gains types. Each has the form that a future value would take.
	growingKeys = map[string]*regexp.Regexp{
		corev1.LabelInstanceTypeStable:     regexp.MustCompile(`^[a-z][a-z0-9-]*[0-9][a-z0-9-]*\.(nano|micro|small|medium|large|[0-9]*xlarge|metal[a-z0-9-]*)$`),
		awsv1.LabelInstanceFamily:          regexp.MustCompile(`^[a-z][a-z0-9-]*[0-9][a-z0-9-]*$`),
		awsv1.LabelInstanceGeneration:      regexp.MustCompile(`^[0-9]+$`),
		awsv1.LabelInstanceGPUName:         regexp.MustCompile(`^[a-z0-9-]+$`),
		awsv1.LabelInstanceAcceleratorName: regexp.MustCompile(`^[a-z0-9-]+$`),
	}
)

// instanceTypes reports requirements that no instance type satisfies, or none that the class has an image for.
func instanceTypes(p *poolPass) []Finding {
	constraints, facts := p.constraints, p.facts
	if len(constraints) > mostConstraints {
		return nil
	}
	if conflict := smallestConflict(constraints, consistent); len(conflict) > 0 {
		if accountKeys.Has(conflict[0].parsed.Key) && len(currentSubnets(facts.Class)) > 0 && !p.zonesVerified {
			return nil // already reported as a zone problem
		}
		return []Finding{{
			Severity: Error, Code: NoInstanceType, Field: conflict[0].field,
			Problem: fmt.Sprintf("No node can satisfy all of these: %s.", describeConstraints(conflict)),
			Fix:     "Keep one of them. Requirements on one key must all hold, so alternatives belong in one list of values.",
		}}
	}
	types := lo.Filter(facts.InstanceTypes, func(it *cloudprovider.InstanceType, _ int) bool {
		return it.Requirements.Get(corev1.LabelTopologyZone).Len() > 0
	})
	if len(types) == 0 {
		p.satisfiable = true
		return nil
	}
	judged := lo.Filter(constraints, func(c constraint, _ int) bool { return canJudge(c, facts, p.zonesVerified) })
	p.newer = newerTypes(facts)
	if conflict := smallestConflict(judged, func(subset []constraint) bool { return p.leavesAnyTypes(subset, types) }); len(conflict) > 0 {
		return []Finding{noInstanceType(conflict, types, p.newer, facts)}
	}
	merged := merge(judged)
	allowed := lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return it.Requirements.Intersects(merged) == nil })
	newer := newerAllowed(p.newer, types, judged)
	p.launchable, p.newerLaunchable = withImage(allowed, facts.Class), withImage(newer, facts.Class)
	if len(p.launchable)+len(p.newerLaunchable) == 0 {
		return []Finding{noImage(slices.Concat(allowed, newer), facts.Class)}
	}
	p.imageless = lo.Without(allowed, p.launchable...)
	p.satisfiable = true
	return nil
}

// canJudge tells whether the types can be held against a constraint. Until zones are verified, the types' zones and
// reservations may not be the account's.
func canJudge(c constraint, facts Facts, zonesVerified bool) bool {
	switch key := c.parsed.Key; {
	case key == corev1.LabelWindowsBuild:
		return facts.Class != nil
	case key == karpv1.CapacityTypeLabelKey && c.parsed.Has(karpv1.CapacityTypeReserved), accountKeys.Has(key):
		return zonesVerified
	}
	return true
}

// consistent reports whether each key that must be present has a value left.
func consistent(constraints []constraint) bool {
	merged := merge(constraints)
	return !slices.ContainsFunc(constraints, func(c constraint) bool {
		return c.Operator != corev1.NodeSelectorOpNotIn && c.Operator != corev1.NodeSelectorOpDoesNotExist && merged.Get(c.parsed.Key).Len() == 0
	})
}

func leavesTypes(requirements scheduling.Requirements, types []*cloudprovider.InstanceType, ignoreMinValues bool) bool {
	fits := func(it *cloudprovider.InstanceType) bool { return it.Requirements.Intersects(requirements) == nil }
	if ignoreMinValues || !requirements.HasMinValues() {
		return slices.ContainsFunc(types, fits)
	}
	left := lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return fits(it) })
	_, _, err := cloudprovider.InstanceTypes(left).SatisfiesMinValues(requirements)
	return len(left) > 0 && err == nil
}

func noInstanceType(conflict []constraint, types, listed []*cloudprovider.InstanceType, facts Facts) Finding {
	subject := "No instance type"
	if leavesTypes(merge(conflict), types, true) {
		subject = "No large enough set of instance types"
	}
	if facts.Class != nil {
		subject += " of EC2NodeClass " + facts.Class.Name
	}
	finding := Finding{
		Severity: Error, Code: NoInstanceType, Field: conflict[0].field,
		Problem: fmt.Sprintf("%s satisfies all of these: %s.", subject, describeConstraints(conflict)),
		Fix:     "Widen or remove one of them.",
	}
	if len(conflict) == 1 {
		finding.Problem = fmt.Sprintf("%s satisfies %s.", subject, conflict[0])
		finding.Fix, finding.Patch = correction(conflict[0], valuesOf(conflict[0].parsed.Key, types))
	}
	if newer := possiblyNewer(conflict, slices.Concat(types, listed)); facts.Recorded && len(newer) > 0 {
		finding.Severity, finding.Patch = Note, ""
		finding.Problem = strings.Replace(finding.Problem, " satisfies", " in the catalogue satisfies", 1)
		finding.Fix = fmt.Sprintf("The catalogue has no %s. If EC2 has, pass --instance-types to check against your region.", list(newer))
	}
	return finding
}

// correction words the fix for a constraint that no type satisfies even alone.
func correction(c constraint, offered sets.Set[string]) (fix, jsonPatch string) {
	fix = "Correct it or remove it"
	if c.Operator == corev1.NodeSelectorOpIn && len(c.Values) == 1 {
		if meant := meantValue(c.parsed.Key, c.Values[0], offered); meant != "" && meant != c.Values[0] {
			fix, jsonPatch = fmt.Sprintf("Write %s, if that is what was meant", meant), c.patchValues([]string{meant})
		}
	}
	if len(offered) > 0 && len(offered) <= 6 {
		fix += "; the values on offer are " + quotedList(sets.List(offered))
	}
	return fix + ".", jsonPatch
}

func valuesOf(key string, types []*cloudprovider.InstanceType) sets.Set[string] {
	values := sets.New[string]()
	for _, it := range types {
		values.Insert(it.Requirements.Get(key).Values()...)
	}
	return values
}

// withImage returns the types that one of the class's images can boot, or all of them if its images are not known.
// The scheduler ignores images, so it makes claims for the other types too, and those fail to launch.
func withImage(types []*cloudprovider.InstanceType, class *awsv1.EC2NodeClass) []*cloudprovider.InstanceType {
	if class == nil {
		return types
	}
	if amis := currentImages(class); len(amis) > 0 {
		bootable := lo.Keyify(slices.Concat(lo.Values(amifamily.MapToInstanceTypes(types, amis))...))
		return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool { return lo.HasKey(bootable, it) })
	}
	architectures := lo.Map(selectedImages(class), func(i image, _ int) string { return i.arch })
	if len(architectures) == 0 || slices.Contains(architectures, "") {
		return types
	}
	return lo.Filter(types, func(it *cloudprovider.InstanceType, _ int) bool {
		return slices.ContainsFunc(architectures, it.Requirements.Get(corev1.LabelArchStable).Has)
	})
}

func noImage(allowed []*cloudprovider.InstanceType, class *awsv1.EC2NodeClass) Finding {
	example := lo.MinBy(allowed, func(a, b *cloudprovider.InstanceType) bool { return a.Name < b.Name })
	return Finding{
		Severity: Error, Code: NoImage, Field: refField + ".name",
		Problem: fmt.Sprintf("EC2NodeClass %s has no image for any instance type that this pool allows, such as %s (%s).",
			class.Name, example.Name, example.Requirements.Get(corev1.LabelArchStable).Any()),
		Fix: "Add an image for that architecture and accelerator to the class's spec.amiSelectorTerms, or allow types that its images suit.",
	}
}
