package check

import (
	"regexp"
	"strconv"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
)

// unit is what the values of a numeric key count, and how many of that each suffix stands for.
type unit struct {
	name     string
	suffixes map[string]float64
}

var (
	// People write 32G and 32GB for a machine with 32 GiB.
	mebibytes = unit{"MiB", map[string]float64{"m": 1, "g": 1 << 10, "t": 1 << 20}}
	megabits  = unit{"Mbps", map[string]float64{"m": 1, "g": 1000}}
	units     = map[string]unit{
		awsv1.LabelInstanceMemory: mebibytes, awsv1.LabelInstanceGPUMemory: mebibytes,
		awsv1.LabelInstanceNetworkBandwidth: megabits, awsv1.LabelInstanceEBSBandwidth: megabits,
		awsv1.LabelInstanceLocalNVME:                 {"GB", map[string]float64{"g": 1, "t": 1000}},
		awsv1.LabelInstanceCPU:                       {"vCPUs", map[string]float64{"m": 0.001, "v": 1, "c": 1}},
		awsv1.LabelInstanceCPUSustainedClockSpeedMhz: {"MHz", map[string]float64{"m": 1, "g": 1000}},
	}
	quantity = regexp.MustCompile(`^([0-9]{1,9}(?:\.[0-9]+)?) ?([a-z]?)[a-z]*$`)
)

// Unit returns what a key's values count, such as MiB, or "".
func Unit(key string) string { return units[key].name }

// WithoutUnit returns a value such as 32Gi as the whole number that the key takes, or "".
func WithoutUnit(key, value string) string {
	parts := quantity.FindStringSubmatch(strings.ToLower(value))
	if parts == nil {
		return ""
	}
	amount, _ := strconv.ParseFloat(parts[1], 64) // the pattern admits only numbers
	if amount *= units[key].suffixes[parts[2]]; amount < 1 || amount != float64(int64(amount)) {
		return ""
	}
	return strconv.FormatInt(int64(amount), 10)
}
