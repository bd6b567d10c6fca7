package pod

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	mebibyte = 1 << 20
	gibibyte = 1 << 30
)

var nouns = map[string]string{
	corev1.LabelTopologyZone:       "zone",
	awsv1.LabelTopologyZoneID:      "zone ID",
	corev1.LabelArchStable:         "architecture",
	corev1.LabelInstanceTypeStable: "instance type",
	karpv1.CapacityTypeLabelKey:    "capacity type",
}

func noun(key string) string { return lo.ValueOr(nouns, key, key) }

func sentences(parts ...string) string { return strings.Join(lo.Compact(parts), " ") }

// MostQuoted is how many bytes of another program's message an explanation passes on.
const MostQuoted = 300

// quoted shortens such a message, for the middle of a sentence.
func quoted(message string) string {
	return text.Truncate(strings.TrimSuffix(message, "."), MostQuoted)
}

func plural(n int, word string) string { return word + lo.Ternary(n == 1, "", "s") }

func sorted(items []string) []string { return slices.Compact(slices.Sorted(slices.Values(items))) }

// describe words a requirement, such as "zone us-east-1a (use1-az1)" or "team=web".
func (z zoneMap) describe(r *scheduling.Requirement) string {
	name, named := nouns[r.Key]
	switch written := r.NodeSelectorRequirement(); {
	case written.Operator == corev1.NodeSelectorOpIn && named:
		return name + " " + z.values(r.Key, written.Values, "or")
	case written.Operator == corev1.NodeSelectorOpIn:
		return r.Key + "=" + z.values(r.Key, written.Values, "or")
	case written.Operator == corev1.NodeSelectorOpNotIn:
		return "any " + noun(r.Key) + " but " + z.values(r.Key, written.Values, "and")
	case written.Operator == corev1.NodeSelectorOpExists:
		return "nodes with the label " + r.Key
	case written.Operator == corev1.NodeSelectorOpDoesNotExist:
		return "nodes without the label " + r.Key
	default:
		return r.Key + lo.Ternary(written.Operator == karpv1.NodeSelectorOpGte, " >= ", " <= ") + written.Values[0]
	}
}

// values lists label values. A zone is given by both its name and its ID.
func (z zoneMap) values(key string, values []string, conjunction string) string {
	return text.Series(lo.Map(sorted(values), func(value string, _ int) string {
		if other := z.counterpart(key, value); other != "" {
			return value + " (" + other + ")"
		}
		return lo.Ternary(value == "", `""`, value)
	}), 4, conjunction)
}

// isExtended reports whether a resource is one that only some nodes have, such as a GPU.
func isExtended(name corev1.ResourceName) bool {
	return name != corev1.ResourceCPU && name != corev1.ResourcePods && !inBytes(name)
}

// isDevice reports whether a resource comes in whole pieces, of which a container has some or none.
func isDevice(name corev1.ResourceName) bool {
	return isExtended(name) && !strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

func lowerFirst(sentence string) string { return strings.ToLower(sentence[:1]) + sentence[1:] }

func inBytes(name corev1.ResourceName) bool {
	return name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage
}

// amount rounds a number of bytes for reading. Other resources are exact.
func amount(name corev1.ResourceName, q resource.Quantity) string {
	value := q.AsApproximateFloat64()
	switch {
	case name == corev1.ResourceCPU && value < 1e6:
		return strconv.FormatFloat(float64(q.MilliValue())/1000, 'f', -1, 64)
	case !inBytes(name) || math.Abs(value) < mebibyte:
		return q.String()
	case math.Abs(value) < gibibyte:
		return fmt.Sprintf("%.0fMi", value/mebibyte)
	default:
		return strconv.FormatFloat(math.Round(value/gibibyte*100)/100, 'f', -1, 64) + "Gi"
	}
}

func minus(a, b resource.Quantity) resource.Quantity {
	a = a.DeepCopy()
	a.Sub(b)
	return a
}

const suitableTypes = "the suitable types"
