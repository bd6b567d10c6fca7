package check

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/hbollon/go-edlib"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/text"
)

const MisspelledKey Code = "MisspelledKey"

var misspelledKeyRule = rule{pool: misspelledKeys, docs: docs{MisspelledKey: "A requirement's key nearly matches a well-known one"}}

var (
	// No user owns these domains, so a well-known name under the wrong one of them is a mistake and not a custom label.
	platformDomain = regexp.MustCompile(`(^|\.)(kubernetes\.io|k8s\.io|k8s\.aws|amazonaws\.com)$|^karpenter\.`)

	// Managed node groups set this one, and people copy it to Karpenter's nodes on purpose.
	deliberateKeys = sets.New("eks.amazonaws.com/capacityType")

	synonyms = map[string]string{"architecture": "arch", "availabilityzone": "zone", "az": "zone", "availabilityzoneid": "zoneid", "azid": "zoneid"}

	// resourceKeys gives the key for each name of a resource, as splitKey spells it. A requirement cannot name a resource.
	resourceKeys = map[string]string{
		"cpu": awsv1.LabelInstanceCPU, "cpus": awsv1.LabelInstanceCPU, "vcpu": awsv1.LabelInstanceCPU, "vcpus": awsv1.LabelInstanceCPU,
		"cores": awsv1.LabelInstanceCPU, "cpucount": awsv1.LabelInstanceCPU, "cpucores": awsv1.LabelInstanceCPU,
		"memory": awsv1.LabelInstanceMemory, "mem": awsv1.LabelInstanceMemory, "ram": awsv1.LabelInstanceMemory,
		"gpu": awsv1.LabelInstanceGPUCount, "gpus": awsv1.LabelInstanceGPUCount, "neuron": awsv1.LabelInstanceAcceleratorCount,
		"ephemeralstorage": awsv1.LabelInstanceLocalNVME, "nvme": awsv1.LabelInstanceLocalNVME,
	}
	deviceDomains = []string{"nvidia.com", "amd.com", "aws.amazon.com"}
	wholeNumber   = regexp.MustCompile(`^[0-9]+$`)
)

func misspelledKeys(p *poolPass) []Finding {
	var findings []Finding
	for i, c := range p.pool.Spec.Template.Spec.Requirements {
		field := requirementField(i)
		if karpv1.WellKnownLabels.Has(c.Key) || karpv1.NormalizedLabels[c.Key] != "" || deliberateKeys.Has(c.Key) {
			continue
		}
		meant, severity := meantKeys(p, c)
		if len(meant) == 0 {
			continue
		}
		finding := Finding{
			Severity: severity, Code: MisspelledKey, Field: field + ".key",
			Problem: fmt.Sprintf("%s has the key %s, which Karpenter takes for a custom label: it restricts nothing, and nodes get a made-up value.", field, c.Key),
			Fix:     fmt.Sprintf("Write %s, if that is what was meant.", strings.Join(lo.Map(meant, withUnit), " or ")),
		}
		// Under a key with a unit, a value such as 32Gi would have to change too.
		if len(meant) == 1 && (Unit(meant[0]) == "" || lo.EveryBy(c.Values, wholeNumber.MatchString)) {
			finding.Patch = patch(set(field+".key", meant[0]))
		}
		findings = append(findings, finding)
	}
	return findings
}

func withUnit(key string, _ int) string {
	if unit := Unit(key); unit != "" {
		return key + " (in " + unit + ")"
	}
	return key
}

// meantKeys returns the well-known keys, one of which a requirement's key was probably meant to be.
func meantKeys(p *poolPass, r karpv1.NodeSelectorRequirementWithMinValues) ([]string, Severity) {
	if meant, severity := nearestWellKnown(r.Key); meant != "" {
		return []string{meant}, severity
	}
	domain, name := splitKey(r.Key)
	property := strings.TrimPrefix(name, "instance")
	if domain == awsapis.Group {
		// The API server refuses the key, so the only question is what to offer.
		if keys := keysAbout(property); len(keys) > 0 {
			return keys, Error
		}
	}
	if domain != "" && !platformDomain.MatchString(domain) && !slices.Contains(deviceDomains, domain) {
		return nil, ""
	}
	if key := propertyKey(property); key != "" && p.meansProperty(r, key) {
		return []string{key}, Note
	}
	return nil, ""
}

// propertyKey returns the key for a resource, or for a property of an instance type such as family, or "".
func propertyKey(property string) string {
	if key := resourceKeys[property]; key != "" {
		return key
	}
	key, _ := lo.Find(sets.List(karpv1.WellKnownLabels), func(key string) bool { return lo.T2(splitKey(key)).B == "instance"+property })
	return key
}

// keysAbout returns the keys for a property that was cut short, such as gpu, or that has a wrong last word.
func keysAbout(property string) []string {
	if key := propertyKey(property); key != "" && strings.TrimSuffix(property, "s") != "gpu" {
		return []string{key}
	}
	for _, subject := range []string{"gpu", "accelerator", "network", "ebs", "local"} {
		if strings.HasPrefix(property, subject) {
			return lo.Filter(sets.List(karpv1.WellKnownLabels), func(key string, _ int) bool { return strings.HasPrefix(key, awsapis.Group+"/instance-"+subject) })
		}
	}
	return nil
}

// meansProperty tells by its values whether a requirement is about machines. "memory In [high]" is a custom label.
func (p *poolPass) meansProperty(r karpv1.NodeSelectorRequirementWithMinValues, key string) bool {
	switch r.Operator {
	case corev1.NodeSelectorOpDoesNotExist:
		return false
	case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn, corev1.NodeSelectorOpExists:
		// Beside a requirement that does choose such machines, it is a label that describes them.
		choosers := []string{key, corev1.LabelInstanceTypeStable}
		if key == awsv1.LabelInstanceGPUCount {
			choosers = slices.Concat(keysInName[:3], acceleratorKeys)
		}
		if len(withKeys(p.constraints, choosers...)) > 0 {
			return false
		}
		if r.Operator == corev1.NodeSelectorOpExists {
			return strings.Contains(r.Key, "/") // a bare name with Exists lets pods choose a label's value
		}
		known := valuesOf(key, p.facts.InstanceTypes)
		// A word such as large or default is as natural in a custom label.
		return lo.EveryBy(r.Values, func(value string) bool {
			return (known.Has(value) || Unit(key) != "" && quantity.MatchString(strings.ToLower(value))) && (strings.ContainsAny(value, "0123456789") || key == awsv1.LabelInstanceCategory)
		})
	}
	return true
}

// nearestWellKnown returns the well-known key that key was probably meant to be, if any. A bare name such as "zone"
// is only a note, since it is also a natural custom label.
func nearestWellKnown(key string) (meant string, severity Severity) {
	domain, name := splitKey(key)
	best := 0
	for _, candidate := range sets.List(karpv1.WellKnownLabels) {
		wantDomain, wantName := splitKey(candidate)
		edits := edlib.OSADamerauLevenshteinDistance(name, wantName)
		rank := 100*edits + edlib.OSADamerauLevenshteinDistance(domain, wantDomain)
		// One letter turns a GPU into a CPU, and a pool that takes that advice admits types with no GPU.
		otherDevice := strings.Contains(name, "gpu") && strings.Contains(wantName, "cpu") || strings.Contains(name, "cpu") && strings.Contains(wantName, "gpu")
		if otherDevice || candidate == karpv1.NodePoolLabelKey || meant != "" && rank >= best {
			continue
		}
		switch {
		case domain == "" && edits == 0:
			meant, severity, best = candidate, Note, rank
		case text.Near(name, wantName) && nearDomain(domain, wantDomain):
			meant, severity, best = candidate, Error, rank
		}
	}
	return meant, severity
}

func nearDomain(domain, want string) bool {
	return platformDomain.MatchString(domain) || edlib.OSADamerauLevenshteinDistance(domain, want) <= 2
}

// splitKey returns a key's domain, and its name without case or separators.
func splitKey(key string) (domain, name string) {
	domain, name, found := strings.Cut(strings.ToLower(key), "/")
	if !found {
		domain, name = "", domain
	}
	name = text.Fold(name)
	return domain, cmp.Or(synonyms[name], name)
}
