package whynode

import (
	"cmp"
	"context"
	"strconv"

	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"github.com/samber/lo"
	cliflag "k8s.io/component-base/cli/flag"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/cluster/running"
	"github.com/plumbline/plumbline/internal/diagnose"
)

const gatesVariable = "FEATURE_GATES"

// withSettings returns ctx with the controller's settings, as far as its Deployment shows them.
func withSettings(ctx context.Context, controller running.Controller) context.Context {
	settings, aws := *options.FromContext(ctx), *awsoptions.FromContext(ctx)
	// With a value that does not parse, the controller does not start.
	settings.FeatureGates, _ = options.ParseFeatureGates(controller.Variables[gatesVariable])
	// The pods that buffers stand for exist only inside the controller.
	settings.FeatureGates.CapacityBuffer = false
	settings.PreferencePolicy = cmp.Or(options.PreferencePolicy(controller.Variables["PREFERENCE_POLICY"]), settings.PreferencePolicy)
	settings.MinValuesPolicy = lo.Ternary(controller.BestEffortMinValues, options.MinValuesPolicyBestEffort, settings.MinValuesPolicy)
	if overhead, err := strconv.ParseFloat(controller.Variables["VM_MEMORY_OVERHEAD_PERCENT"], 64); err == nil {
		aws.VMMemoryOverheadPercent = overhead
	}
	if reserved, err := strconv.Atoi(controller.Variables["RESERVED_ENIS"]); err == nil {
		aws.ReservedENIs = reserved
	}
	return awsoptions.ToContext(options.ToContext(ctx, &settings), &aws)
}

// gate reads one of Karpenter's feature gates that is off by default. It goes by name, as not every version has them all.
func (c *cluster) gate(name string) (on, known bool) {
	value, known := c.controller.Variables[gatesVariable]
	gates := map[string]bool{}
	err := cliflag.NewMapStringBool(&gates).Set(value)
	return gates[name], known && err == nil
}

func (c *cluster) switchedOn(variable string, byDefault bool) bool {
	on, err := strconv.ParseBool(c.controller.Variables[variable])
	return lo.Ternary(err == nil, on, byDefault)
}

// setting is a variable of the controller.
func (c *cluster) setting(variable string) diagnose.Source {
	return diagnose.Source{Kind: "Deployment", Name: cmp.Or(c.controller.Deployment, "karpenter"), Field: "env[" + variable + "]"}
}
