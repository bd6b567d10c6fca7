package settings_test

import (
	"testing"
	"time"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/settings"
)

func TestGatesDefaultToTrue(t *testing.T) {
	NewWithT(t).Expect(settings.ParseGates(" FastPath = false , Explain=true,")).To(Equal(
		settings.Gates{ZoneIDAtBoot: true, ZoneIDTopology: true, TemplateSync: true, Explain: true, DisruptionReports: true, Packing: true, Rollouts: true}))
}

func TestTheFiveOldestGatesTurnOffEverythingThatIsNotNamed(t *testing.T) {
	const off = "ZoneIDAtBoot=false,ZoneIDTopology=false,TemplateSync=false,Explain=false,FastPath=false"
	for value, want := range map[string]settings.Gates{off: {}, off + ",Packing=true": {Packing: true}, off + ",Rollouts=true": {Rollouts: true}} {
		NewWithT(t).Expect(settings.ParseGates(value)).To(Equal(want), value)
	}
}

func TestDisruptionReportsFollowExplainUnlessNamed(t *testing.T) {
	for value, want := range map[string]bool{"Explain=false": false, "Explain=false,DisruptionReports=true": true, "DisruptionReports=false": false} {
		NewWithT(t).Expect(settings.ParseGates(value)).To(HaveField("DisruptionReports", want), value)
	}
}

func TestConsolidationFollowsFastPathUnlessNamed(t *testing.T) {
	for value, want := range map[string]bool{"": true, "FastPath=false": false, "FastPath=false,ConsolidationFastPath=true": true, "ConsolidationFastPath=false": false} {
		NewWithT(t).Expect(settings.ParseGates(value)).To(HaveField("ConsolidationFastPath", want), value)
	}
}

func TestBadGatesListTheValidOnes(t *testing.T) {
	for _, value := range []string{"ZoneIdAtBoot=true", "Explain", "Explain=maybe", "Explain=true;FastPath=false", "NodeRepair=true"} {
		_, err := settings.ParseGates(value)
		NewWithT(t).Expect(err).To(MatchError(And(
			ContainSubstring(value),
			ContainSubstring("Explain, FastPath, Packing, Rollouts, TemplateSync, ZoneIDAtBoot, ZoneIDTopology"))))
	}
}

func TestTemplateBudget(t *testing.T) {
	g := NewWithT(t)
	for value, want := range map[string]int{"": 500, "0": 0, " 40 ": 40} {
		t.Setenv("PLUMBLINE_LAUNCH_TEMPLATE_BUDGET", value)
		g.Expect(settings.FromEnvironment()).To(HaveField("TemplateBudget", want))
	}
	for _, value := range []string{"-1", "many", "1.5"} {
		t.Setenv("PLUMBLINE_LAUNCH_TEMPLATE_BUDGET", value)
		_, err := settings.FromEnvironment()
		g.Expect(err).To(MatchError(ContainSubstring("PLUMBLINE_LAUNCH_TEMPLATE_BUDGET")))
	}
}

func TestTemplateRetention(t *testing.T) {
	g := NewWithT(t)
	for value, want := range map[string]time.Duration{"": time.Hour, "0": 0, " 6h ": 6 * time.Hour} {
		t.Setenv("PLUMBLINE_LAUNCH_TEMPLATE_RETENTION", value)
		g.Expect(settings.FromEnvironment()).To(HaveField("TemplateRetention", want))
	}
	for _, value := range []string{"-1m", "60", "1d"} {
		t.Setenv("PLUMBLINE_LAUNCH_TEMPLATE_RETENTION", value)
		g.Expect(settings.FromEnvironment()).Error().To(MatchError(ContainSubstring("PLUMBLINE_LAUNCH_TEMPLATE_RETENTION")))
	}
}
