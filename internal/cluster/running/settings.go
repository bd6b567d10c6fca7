package running

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"

	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	cliflag "k8s.io/component-base/cli/flag"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/settings"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/upstream"
)

// The variables of the controller that bear on an answer.
const (
	GatesVariable           = "FEATURE_GATES"
	DRAVariable             = "IGNORE_DRA_REQUESTS"
	overheadVariable        = "VM_MEMORY_OVERHEAD_PERCENT"
	reservedENIsVariable    = "RESERVED_ENIS"
	minValuesVariable       = "MIN_VALUES_POLICY"
	preferenceVariable      = "PREFERENCE_POLICY"
	schedulerConfigVariable = "SCHEDULER_CONFIG"
)

var schedulingVariables = []string{GatesVariable, DRAVariable, overheadVariable, reservedENIsVariable, minValuesVariable, preferenceVariable, schedulerConfigVariable}

// WithSettings returns ctx with the controller's settings in place of upstream's defaults, as far as its pod shows them.
// With a value that does not parse, the controller either does not start or keeps the default.
func (c Controller) WithSettings(ctx context.Context) context.Context {
	settings, aws := *coreoptions.FromContext(ctx), *awsoptions.FromContext(ctx)
	settings.FeatureGates, _ = coreoptions.ParseFeatureGates(c.Variables[GatesVariable])
	// The pods that buffers stand for exist only inside the controller.
	settings.FeatureGates.CapacityBuffer = false
	settings.PreferencePolicy = cmp.Or(coreoptions.PreferencePolicy(c.Variables[preferenceVariable]), settings.PreferencePolicy)
	if c.BestEffortMinValues {
		settings.MinValuesPolicy = coreoptions.MinValuesPolicyBestEffort
	}
	if ignore, err := strconv.ParseBool(c.Variables[DRAVariable]); err == nil {
		settings.IgnoreDRARequests = ignore
	}
	upstream.SetSchedulerConfig(&settings, c.Variables[schedulerConfigVariable])
	if overhead, err := strconv.ParseFloat(c.Variables[overheadVariable], 64); err == nil {
		aws.VMMemoryOverheadPercent = overhead
	}
	if reserved, err := strconv.Atoi(c.Variables[reservedENIsVariable]); err == nil {
		aws.ReservedENIs = reserved
	}
	return awsoptions.ToContext(coreoptions.ToContext(ctx, &settings), &aws)
}

// Gate reads one of Karpenter's feature gates that is off by default. It goes by name, as not every line has them all.
func (c Controller) Gate(name string) (on, known bool) {
	gates := map[string]bool{}
	err := cliflag.NewMapStringBool(&gates).Set(c.Variables[GatesVariable])
	return gates[name], err == nil && c.Deployment != "" && !c.hides(GatesVariable)
}

// hides tells whether a ConfigMap or a Secret may set a variable.
func (c Controller) hides(variable string) bool {
	return slices.Contains(c.hidden, variable) || c.hasEnvFrom && !lo.HasKey(c.Variables, variable)
}

// Assumed names the settings for which WithSettings has only the defaults, or returns "".
func (c Controller) Assumed() string {
	if c.Deployment == "" {
		return "the controller's settings; the defaults were assumed"
	}
	if hidden := lo.Filter(schedulingVariables, func(name string, _ int) bool { return c.hides(name) }); len(hidden) > 0 {
		return fmt.Sprintf("the controller's %s, which a ConfigMap or a Secret may set; the defaults were assumed", text.Series(hidden, len(hidden), "and"))
	}
	return ""
}

// Disclosable returns the controller's variables, arguments included, cut down to what this package reads. Each value
// is a switch, a number or a Kubernetes name. It returns false for any other container.
func Disclosable(container corev1.Container) ([]corev1.EnvVar, bool) {
	if _, isKarpenter := containerOf(corev1.PodSpec{Containers: []corev1.Container{container}}); !isKarpenter {
		return nil, false
	}
	c, kept := describe(container), []corev1.EnvVar{{Name: serviceVariable}}
	for _, name := range slices.Sorted(maps.Keys(disclosable)) {
		switch value, set := c.Variables[name]; {
		case slices.Contains(c.hidden, name):
			kept = append(kept, corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{}})
		case set && disclosable[name](value):
			kept = append(kept, corev1.EnvVar{Name: name, Value: value})
		}
	}
	return kept, true
}

var (
	isGates  = regexp.MustCompile(`^(\s*[A-Z]\w*\s*=\s*(?i:true|false)\s*,?)*$`).MatchString
	isSwitch = regexp.MustCompile(`^(?i:true|false|[01]|Strict|BestEffort|Respect|Ignore)$`).MatchString
	isNumber = regexp.MustCompile(`^[0-9.]{1,8}$`).MatchString
	isName   = regexp.MustCompile(`^[a-z0-9.-]+$`).MatchString

	disclosable = map[string]func(string) bool{
		GatesVariable: isGates, settings.GatesVariable: isGates,
		DRAVariable: isSwitch, minValuesVariable: isSwitch, preferenceVariable: isSwitch, noElectionVariable: isSwitch,
		overheadVariable: isNumber, reservedENIsVariable: isNumber, portVariable: isNumber,
		leaseNameVariable: isName, leaseNamespaceVariable: isName,
		schedulerConfigVariable: func(value string) bool { return upstream.SetSchedulerConfig(&coreoptions.Options{}, value) },
	}
)
