// Package settings holds Plumbline's own variables. Karpenter parses its flags and variables itself.
package settings

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

const (
	// GatesVariable holds the switches of the features.
	GatesVariable     = "PLUMBLINE_FEATURE_GATES"
	budgetVariable    = "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET"
	retentionVariable = "PLUMBLINE_LAUNCH_TEMPLATE_RETENTION"

	// A tenth of the regional quota of 5,000, which every cluster and Auto Scaling group in the account shares.
	defaultTemplateBudget    = 500
	defaultTemplateRetention = time.Hour
)

// Settings are fixed for the life of the process. Constructors are given the ones they need.
type Settings struct {
	Gates Gates
	// TemplateBudget is the most zonal launch templates that may exist at once.
	TemplateBudget int
	// TemplateRetention is how long an unused launch template may be kept for a later launch.
	TemplateRetention time.Duration
}

// FromEnvironment reads and validates the PLUMBLINE_ variables.
func FromEnvironment() (Settings, error) {
	gates, err := ParseGates(os.Getenv(GatesVariable))
	if err != nil {
		return Settings{}, err
	}
	budget := defaultTemplateBudget
	if value := strings.TrimSpace(os.Getenv(budgetVariable)); value != "" {
		if budget, err = strconv.Atoi(value); err != nil || budget < 0 {
			return Settings{}, fmt.Errorf("invalid %s %q: give a whole number of launch templates, 0 or more", budgetVariable, value)
		}
	}
	retention := defaultTemplateRetention
	if value := strings.TrimSpace(os.Getenv(retentionVariable)); value != "" {
		if retention, err = time.ParseDuration(value); err != nil || retention < 0 {
			return Settings{}, fmt.Errorf("invalid %s %q: give a duration such as 30m or 6h", retentionVariable, value)
		}
	}
	return Settings{Gates: gates, TemplateBudget: budget, TemplateRetention: retention}, nil
}
