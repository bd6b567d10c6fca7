package check

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"

	"github.com/plumbline/plumbline/internal/text"
)

const DeadValue Code = "DeadValue"

var deadValueRule = rule{pool: deadValues, docs: docs{DeadValue: "A value in a requirement can never match"}}

// mostExplained bounds the search for causes in one pool. A sentence has no room for more.
const mostExplained = 24

var (
	// People list a range of sizes without minding which of them each family comes in.
	sizeKeys = sets.New(awsv1.LabelInstanceSize, awsv1.LabelInstanceCPU, awsv1.LabelInstanceMemory, awsv1.LabelInstanceGPUCount)

	// nameKeys have names for values, so that a value can be told to belong under another of them.
	nameKeys = []string{
		corev1.LabelInstanceTypeStable, awsv1.LabelInstanceFamily, awsv1.LabelInstanceCategory, awsv1.LabelInstanceSize, corev1.LabelArchStable,
		corev1.LabelOSStable, karpv1.CapacityTypeLabelKey, awsv1.LabelInstanceCPUManufacturer, awsv1.LabelInstanceGPUName,
	}
	usualNames = map[string]string{"x86_64": "amd64", "x86-64": "amd64", "x86": "amd64", "aarch64": "arm64", "arm": "arm64", "graviton": "aws"}
	sizeForm   = regexp.MustCompile(`^([0-9]+xlarge|metal-[0-9]+xl)$`)
)

// valueJudge finds the values in a pool's requirements that make no difference, in a pool that can launch something.
type valueJudge struct {
	facts Facts
	// judged are the constraints that instance types alone can be held against.
	judged []constraint
	// launchable are the types that the pool and its class allow, and every is all that are known.
	launchable, every []*cloudprovider.InstanceType
	// newer are the types beyond the catalogue that the pool may launch, and recorded leaves those out of every.
	newer, recorded []*cloudprovider.InstanceType
	// imageless would be launchable if the class had an image for them. lostToImages are the values that only they have.
	imageless    []*cloudprovider.InstanceType
	lostToImages []lostValue
	explained    int
}

type lostValue struct{ field, value string }

func deadValues(p *poolPass) []Finding {
	if len(p.launchable) == 0 {
		return nil
	}
	recorded := slices.Concat(p.facts.InstanceTypes, p.facts.AllInstanceTypes)
	j := &valueJudge{
		facts: p.facts, launchable: p.launchable, imageless: p.imageless, newer: p.newerLaunchable, recorded: recorded, every: slices.Concat(recorded, p.newer),
		judged: lo.Filter(p.constraints, func(c constraint, _ int) bool { return canJudge(c, p.facts, false) }),
	}
	var findings []Finding
	for _, c := range p.constraints {
		// Custom keys say nothing of instance types, and zones have checks of their own.
		if _, describesTypes := p.launchable[0].Requirements[c.parsed.Key]; !describesTypes || c.isLabel || accountKeys.Has(c.parsed.Key) {
			continue
		}
		switch {
		case c.Operator == corev1.NodeSelectorOpIn && len(c.Values) > 1:
			findings = append(findings, j.neverAllowed(c, p.constraints)...)
		case c.Operator == corev1.NodeSelectorOpNotIn && slices.Contains(nameKeys, c.parsed.Key):
			findings = append(findings, j.neverExcluded(c)...)
		}
	}
	return append(findings, j.withoutImage()...)
}

// withoutImage reports in one finding all the values that the class's images cancel, since they have one cause.
func (j *valueJudge) withoutImage() []Finding {
	if len(j.lostToImages) == 0 {
		return nil
	}
	has, lacks := "has no image that suits their accelerators or architecture", "an image for them"
	have, need := valuesOf(corev1.LabelArchStable, j.launchable), valuesOf(corev1.LabelArchStable, j.imageless)
	if need = need.Difference(have); need.Len() == 1 && have.Len() == 1 {
		inImageNames := strings.NewReplacer(karpv1.ArchitectureAmd64, "x86_64")
		present, missing := inImageNames.Replace(sets.List(have)[0]), inImageNames.Replace(sets.List(need)[0])
		has, lacks = fmt.Sprintf("has only %s images, so the %s types get none", present, missing), "an "+missing+" image"
	}
	values := lo.UniqMap(j.lostToImages, func(lost lostValue, _ int) string { return lost.value })
	return []Finding{{
		Severity: Note, Code: DeadValue, Field: j.lostToImages[0].field,
		Problem: fmt.Sprintf("The requirements allow %s, which can never match: EC2NodeClass %s %s.", list(values), j.facts.Class.Name, has),
		Fix:     fmt.Sprintf("Add %s to the class's spec.amiSelectorTerms, or remove those values.", lacks),
	}}
}

// newerMayHave reports whether a type beyond the catalogue could give a node the value.
func (j *valueJudge) newerMayHave(key, value string) bool {
	return slices.ContainsFunc(j.newer, func(it *cloudprovider.InstanceType) bool {
		return it.Requirements.Has(key) && it.Requirements.Get(key).Has(value)
	})
}

// neverAllowed reports the values of an In that no node of the pool can have.
func (j *valueJudge) neverAllowed(c constraint, constraints []constraint) []Finding {
	key := c.parsed.Key
	if slices.ContainsFunc(constraints, func(other constraint) bool { return other.isLabel && other.parsed.Key == key }) {
		return nil // reported as a label that narrows the pool
	}
	onTypes, admitted, known := valuesOf(key, j.launchable), merge(constraints).Get(key), valuesOf(key, j.every)
	imageless := valuesOf(key, j.imageless)
	var dead, kept, corrections []string
	causes := map[string]string{}
	for _, value := range lo.Uniq(c.Values) {
		switch {
		// Reservations come and go, and a pool that allows them is ready for the next.
		case value == karpv1.CapacityTypeReserved, admitted.Has(value) && (onTypes.Has(value) || j.newerMayHave(key, value)):
		case admitted.Has(value) && imageless.Has(value):
			j.lostToImages = append(j.lostToImages, lostValue{c.field, value})
		case known.Has(value):
			causes[value] = j.excludedBy(c, value)
		default:
			causes[value] = j.unknown(key, value)
			if len(dead) >= mostExplained {
				break
			}
			if meant := meantValue(key, value, known); meant != "" {
				kept, corrections = append(kept, meant), append(corrections, meant+" for "+value)
			}
		}
		if causes[value] != "" {
			dead = append(dead, value)
		} else {
			kept = append(kept, value)
		}
	}
	if len(dead) == 0 {
		return nil
	}
	finding := Finding{
		Severity: Note, Code: DeadValue, Field: c.field, Fix: fixForDead(dead, corrections, known), Patch: c.patchValues(kept),
		Problem: fmt.Sprintf("%s allows values of %s that can never match: %s.", c.field, c.Key, byCause(dead, causes)),
	}
	return []Finding{j.sparingNewer(finding, key, dead, known)}
}

// sparingNewer keeps a finding from removing, or calling impossible, what may only be newer than the catalogue.
func (j *valueJudge) sparingNewer(finding Finding, key string, dead []string, known sets.Set[string]) Finding {
	recorded := valuesOf(key, j.recorded)
	newer := lo.Filter(dead, func(value string, _ int) bool { return !recorded.Has(value) && couldBeNew(key, value) })
	if !j.facts.Recorded || len(newer) == 0 {
		return finding
	}
	finding.Patch, finding.Fix = "", strings.Replace(finding.Fix, "remove the others", "check the others", 1)
	if len(newer) == len(dead) && !known.HasAny(dead...) {
		finding.Problem = strings.Replace(finding.Problem, "can never match", "match no known type", 1)
		finding.Fix = "Check the spelling. A type that is newer than the catalogue needs no change."
	}
	return finding
}

func fixForDead(dead, corrections []string, known sets.Set[string]) string {
	fix := "Remove " + lo.Ternary(len(dead) == 1, "it", "them")
	switch {
	case len(corrections) == len(dead):
		fix = "Write " + list(corrections) + "."
	case len(corrections) > 0:
		fix = "Write " + list(corrections) + ", and remove the others."
	case known.HasAny(dead...):
		fix += ", or widen the rest: a node must meet every requirement and label at once."
	default:
		fix += ", or correct the spelling."
	}
	return fix
}

// excludedBy says why no node can have a value that some instance type has. It returns "" if that is not worth saying.
func (j *valueJudge) excludedBy(c constraint, value string) string {
	key := c.parsed.Key
	if j.explained++; j.explained > mostExplained {
		return lo.Ternary(sizeKeys.Has(key), "", "excluded by the rest of the pool")
	}
	having := lo.Filter(j.every, func(it *cloudprovider.InstanceType, _ int) bool {
		return it.Requirements.Has(key) && it.Requirements.Get(key).Has(value)
	})
	if !slices.Contains(keysInName, key) {
		having = lo.Intersect(j.recorded, having) // of the newer ones, too little is known to name a cause
	}
	conflict := smallestConflict(j.judged, func(subset []constraint) bool {
		merged := merge(subset)
		return merged.Get(key).Has(value) && leavesTypes(merged, having, true)
	})
	switch {
	case sizeKeys.Has(key) && !slices.ContainsFunc(conflict, func(other constraint) bool { return sizeKeys.Has(other.parsed.Key) }):
		return ""
	// Nearly every pool starts from the example with the categories c, m and r, and naming exact machines refines that.
	case key == awsv1.LabelInstanceCategory && len(withKeys(conflict, corev1.LabelInstanceTypeStable, awsv1.LabelInstanceFamily)) > 0:
		return ""
	case len(conflict) > 0:
		return "excluded by " + strings.Join(lo.Map(conflict, func(other constraint, _ int) string { return other.String() }), " with ")
	case j.facts.Class != nil:
		return fmt.Sprintf("ruled out by the AMI family, images, zones or settings of EC2NodeClass %s", j.facts.Class.Name)
	}
	return ""
}

// neverExcluded reports the values of a NotIn that look like typos. It leaves alone those that an older or a newer
// instance type could have.
func (j *valueJudge) neverExcluded(c constraint) []Finding {
	key := c.parsed.Key
	known := valuesOf(key, j.every)
	var dead, corrected []string
	causes := map[string]string{}
	for _, value := range lo.Uniq(c.Values) {
		meant := ""
		if !known.Has(value) && value != karpv1.CapacityTypeReserved && len(dead) < mostExplained {
			form := growingKeys[key]
			if meant = meantValue(key, value, known); meant != "" || j.otherKey(key, value) != "" || form != nil && !form.MatchString(value) {
				dead, causes[value] = append(dead, value), j.unknown(key, value)+lo.Ternary(meant == "", "", ", though "+meant+" is")
			}
		}
		corrected = append(corrected, lo.CoalesceOrEmpty(meant, value))
	}
	if len(dead) == 0 {
		return nil
	}
	return []Finding{{
		Severity: Note, Code: DeadValue, Field: c.field, Fix: "Correct the value or the key, or those machines stay allowed.",
		Problem: fmt.Sprintf("%s has values of %s that exclude nothing: %s.", c.field, c.Key, byCause(dead, causes)),
		Patch:   lo.Ternary(lo.Some(corrected, dead), "", c.patchValues(corrected)),
	}}
}

func (j *valueJudge) unknown(key, value string) string {
	if other := j.otherKey(key, value); other != "" {
		return "found only under " + other
	}
	_, name, _ := strings.Cut(key, "/")
	return fmt.Sprintf("no %s %s", strings.ReplaceAll(name, "-", " "), lo.Ternary(j.facts.Recorded, "in the catalogue", "on offer in this region"))
}

// otherKey returns the key that has the value, if it is not key.
func (j *valueJudge) otherKey(key, value string) string {
	// GPUs and families share names, such as t4g, and a retired family may be today's GPU.
	if couldBeNew(key, value) || j.explained > mostExplained {
		return ""
	}
	j.explained++
	other, _ := lo.Find(nameKeys, func(other string) bool {
		return slices.ContainsFunc(j.recorded, func(it *cloudprovider.InstanceType) bool { return it.Requirements.Get(other).Has(value) })
	})
	return other
}

// meantValue returns the known value that an unknown one is a typo of, or "". Names of real machines differ by a letter,
// so one that has their form is not corrected.
func meantValue(key, value string, known sets.Set[string]) string {
	if number := WithoutUnit(key, value); known.Has(number) {
		return number
	}
	if couldBeNew(key, value) || sizeForm.MatchString(value) || !slices.Contains(nameKeys, key) {
		return ""
	}
	if usual := usualNames[strings.ToLower(value)]; known.Has(usual) {
		return usual
	}
	return text.Nearest(value, sets.List(known))
}

// byCause words values, in order, each group followed by the cause that it shares.
func byCause(values []string, causes map[string]string) string {
	groups := lo.PartitionBy(values, func(value string) string { return causes[value] })
	return strings.Join(lo.Map(groups, func(group []string, _ int) string {
		return fmt.Sprintf("%s %s %s", list(group), lo.Ternary(len(group) == 1, "is", "are"), causes[group[0]])
	}), "; ")
}
