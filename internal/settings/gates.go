package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	cliflag "k8s.io/component-base/cli/flag"
)

// Gates switches Plumbline's features. With all of them false, the controller is stock.
type Gates struct {
	ZoneIDAtBoot          bool
	ZoneIDTopology        bool
	TemplateSync          bool
	Explain               bool
	FastPath              bool
	DisruptionReports     bool
	ConsolidationFastPath bool
	// Packing and Rollouts change decisions, and only in the pools that opt in.
	Packing  bool
	Rollouts bool
}

func (g *Gates) byName() map[string]*bool {
	return map[string]*bool{
		"ZoneIDAtBoot":          &g.ZoneIDAtBoot,
		"ZoneIDTopology":        &g.ZoneIDTopology,
		"TemplateSync":          &g.TemplateSync,
		"Explain":               &g.Explain,
		"FastPath":              &g.FastPath,
		"DisruptionReports":     &g.DisruptionReports,
		"ConsolidationFastPath": &g.ConsolidationFastPath,
		"Packing":               &g.Packing,
		"Rollouts":              &g.Rollouts,
	}
}

// GateNames lists the valid gates.
func GateNames() []string {
	return slices.Sorted(maps.Keys(new(Gates).byName()))
}

// ParseGates reads Karpenter's "A=true,B=false" form. A gate that is not named is true, but DisruptionReports then
// follows Explain, ConsolidationFastPath follows FastPath, and Packing and Rollouts are false if all the others are. So a
// list that turns off the five oldest gates gives the official controller's behaviour.
func ParseGates(value string) (Gates, error) {
	invalid := func(cause error) (Gates, error) {
		return Gates{}, fmt.Errorf("invalid %s %q: %w; write Gate=true or Gate=false, separated by commas; the valid gates are %s",
			GatesVariable, value, cause, strings.Join(GateNames(), ", "))
	}
	given := map[string]bool{}
	if err := cliflag.NewMapStringBool(&given).Set(value); err != nil {
		return invalid(err)
	}
	var gates Gates
	fields := gates.byName()
	for _, field := range fields {
		*field = true
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		field, known := fields[name]
		if !known {
			return invalid(fmt.Errorf("there is no gate %q", name))
		}
		*field = given[name]
	}
	if _, named := given["DisruptionReports"]; !named {
		gates.DisruptionReports = gates.Explain
	}
	if _, named := given["ConsolidationFastPath"]; !named {
		gates.ConsolidationFastPath = gates.FastPath
	}
	if gates == (Gates{Packing: gates.Packing, Rollouts: gates.Rollouts}) {
		gates.Packing, gates.Rollouts = given["Packing"], given["Rollouts"]
	}
	return gates, nil
}
