package check_test

import (
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/plumbline/plumbline/internal/diagnose/check"
)

func TestBudgetsThatDoNotDoWhatTheySeemTo(t *testing.T) {
	const (
		always = `{nodes: 10%}, `
		night  = `schedule: "0 1 * * *", duration: 4h`
	)
	note := func(phrases ...string) types.GomegaMatcher { return oneNote(check.Budget, phrases...) }
	for budgets, want := range map[string]types.GomegaMatcher{
		always:         BeEmpty(),
		`{nodes: "0"}`: BeEmpty(),
		always + `{nodes: "5"}, {nodes: "0", schedule: "0 9 * * mon-fri", duration: 8h}`:   BeEmpty(),
		always + `{nodes: "0", schedule: "0 0 20 12 *", duration: 336h}`:                   BeEmpty(),
		always + `{nodes: "0", schedule: "* * * 12 *", duration: 1m}`:                      BeEmpty(),
		`{nodes: "2", ` + night + `}, {nodes: "0", schedule: "0 5 * * *", duration: 20h}`:  BeEmpty(),
		`{nodes: 100%, reasons: [Empty]}, {nodes: "1", reasons: [Drifted, Underutilized]}`: BeEmpty(),
		`{nodes: "1", reasons: [Drifted, Underutilized]}`:                                  BeEmpty(),

		`{nodes: "2", ` + night + `}`:                            note("for 20 hours a day", "UTC", `"0" nodes`),
		`{nodes: "0", schedule: "0 9 * * 1-5", duration: 8h}`:    note("for 128 hours a week", `{nodes: "10%"}`),
		`{nodes: "0", schedule: "@monthly", duration: 24h}`:      note("for 354 days a year"),
		`{nodes: "1", schedule: "0 22 * * *", duration: 23h30m}`: note("for 30 minutes a day"),
		`{nodes: "1", reasons: [Drifted]}`:                       note("applies to Underutilized nodes at any time"),
		``:                                                       note("Drifted and Underutilized nodes at any time"),

		`{nodes: "0"}, {nodes: "2", ` + night + `}`:                                                                        note("budgets[1], of 2, has no effect", "budgets[0], of 0"),
		always + `{nodes: 100%, reasons: [Empty]}`:                                                                         note("budgets[1], of 100%, has no effect"),
		`{nodes: "1"}, {nodes: 30%, ` + night + `}`:                                                                        note("has no effect"),
		always + `{nodes: "0", reasons: []}`:                                                                               note("applies to none"),
		always + `{nodes: "0", schedule: "@daily", duration: 0m}`:                                                          note("never active"),
		always + `{nodes: "0", schedule: "0 * * * *", duration: 8h}`:                                                       note("always active"),
		always + `{nodes: "0", schedule: "0 0 30 2 *", duration: 1h}`:                                                      note("never comes"),
		always + `{nodes: "0", schedule: "0 0 * * *", duration: 12h}, {nodes: "0", schedule: "0 11 * * *", duration: 13h}`: note("never disrupted"),

		always + `{nodes: "0", schedule: "0 9 * * 7", duration: 1h}`:                    oneError(check.Budget, "no disruption"),
		always + `{nodes: "0", schedule: "0 0 9 * * *", duration: 1h}`:                  oneError(check.Budget, "five fields"),
		always + `{nodes: "0", schedule: "CRON_TZ=Asia/Tokyo 0 9 * * *", duration: 1h}`: oneError(check.Budget, "no time zone"),
	} {
		t.Run(budgets, func(t *testing.T) {
			p := pool()
			lo.Must0(yaml.Unmarshal([]byte("{consolidateAfter: 1m, budgets: ["+budgets+"]}"), &p.Spec.Disruption))
			NewWithT(t).Expect(checkAndMend(t, p, check.Facts{})).To(want)
		})
	}
}

func TestAReasonThatThePolicyNeverUsesNeedsNoBudget(t *testing.T) {
	for _, policy := range []string{"consolidateAfter: Never", "consolidateAfter: 1m, consolidationPolicy: WhenEmpty"} {
		p := pool()
		lo.Must0(yaml.Unmarshal([]byte(`{`+policy+`, budgets: [{nodes: "1", reasons: [Drifted]}]}`), &p.Spec.Disruption))
		NewWithT(t).Expect(check.NodePool(ctx, p, check.Facts{})).To(BeEmpty())
	}
}
