package running

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	cliflag "k8s.io/component-base/cli/flag"
	coreoptions "sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/plumbline/plumbline/internal/text"
)

// schedulingGates are the feature gates that change what the plugin's simulations find.
var schedulingGates = []string{"NodeOverlay", "ReservedCapacity", "SpotToSpotConsolidation"}

// With returns the controller with some variables set anew. The gates that FEATURE_GATES does not name stay as they are.
// It fails for a setting whose effect [Controller.WithSettings] would not show.
func (c Controller) With(variables map[string]string) (Controller, error) {
	today := c.Variables[GatesVariable]
	c.Variables = lo.Assign(c.Variables, variables)
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		if !slices.Contains(schedulingVariables, name) || !disclosable[name](variables[name]) {
			return c, fmt.Errorf("the effect of %s=%s cannot be simulated", name, text.Quote(variables[name]))
		}
	}
	if changed, set := variables[GatesVariable]; set {
		gates, added := map[string]bool{}, map[string]bool{}
		// With gates that do not parse, the controller does not run.
		_ = cliflag.NewMapStringBool(&gates).Set(today)
		_ = cliflag.NewMapStringBool(&added).Set(changed)
		if unknown := lo.Without(slices.Sorted(maps.Keys(added)), schedulingGates...); len(unknown) > 0 {
			return c, fmt.Errorf("the effect of the feature gate %s cannot be simulated", unknown[0])
		}
		maps.Copy(gates, added)
		pairs := lo.Map(slices.Sorted(maps.Keys(gates)), func(name string, _ int) string { return fmt.Sprintf("%s=%t", name, gates[name]) })
		c.Variables[GatesVariable] = strings.Join(pairs, ",")
	}
	if policy, set := variables[minValuesVariable]; set {
		c.BestEffortMinValues = policy == string(coreoptions.MinValuesPolicyBestEffort)
	}
	return c, nil
}

// Spelled tells whether the Deployment shows a variable's value, so that setting it there loses nothing.
func (c Controller) Spelled(variable string) bool { return c.Deployment != "" && !c.hides(variable) }
