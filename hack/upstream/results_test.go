package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/onsi/ginkgo/v2/types"
	. "github.com/onsi/gomega"
)

func TestASpecPassesOnlyIfItsSuiteSaysSo(t *testing.T) {
	it := func(name string, state types.SpecState) types.SpecReport {
		return types.SpecReport{LeafNodeType: types.NodeTypeIt, LeafNodeText: name, State: state}
	}
	brokenSetup := types.SpecReport{LeafNodeType: types.NodeTypeBeforeSuite, State: types.SpecStatePanicked}
	for name, c := range map[string]struct {
		reports types.SpecReports
		want    types.SpecState
	}{
		"others are out of focus":  {types.SpecReports{it("ours", types.SpecStatePassed), it("other", types.SpecStateSkipped)}, types.SpecStatePassed},
		"it skips itself":          {types.SpecReports{it("ours", types.SpecStateSkipped)}, types.SpecStateSkipped},
		"the suite did not set up": {types.SpecReports{brokenSetup, it("ours", types.SpecStateSkipped)}, types.SpecStatePanicked},
		"there is no report":       {nil, types.SpecStateFailed},
	} {
		NewWithT(t).Expect(resultOf(spec{name: "ours"}, c.reports).State).To(Equal(c.want), name)
	}
}

func TestAFocusSelectsOneSpec(t *testing.T) {
	focus := regexp.MustCompile(strings.TrimPrefix(spec{name: "Drift Taints (a+b)"}.focus(), "-ginkgo.focus="))
	for text, want := range map[string]bool{"Suite Drift Taints (a+b)": true, "Suite Static Drift Taints (a+b)": false, "Suite Drift Taints (a+b) too": false} {
		NewWithT(t).Expect(focus.MatchString(text)).To(Equal(want), text)
	}
}

func TestTheSummaryFailsUntilEverySpecIsSettled(t *testing.T) {
	g := NewWithT(t)
	dir, specs := results(t.TempDir()), []spec{{name: "a"}, {name: "b"}, {name: "c"}}
	g.Expect(dir.save(specs[0], result{State: types.SpecStatePassed})).To(Succeed())
	g.Expect(dir.save(specs[1], result{State: types.SpecStateFailed, Message: "timed out"})).To(Succeed())
	var out strings.Builder
	g.Expect(dir.summarize(&out, specs)).To(MatchError(ContainSubstring("2 specs have yet to pass")))
	g.Expect(out.String()).To(And(ContainSubstring("failed: b\n  timed out"), ContainSubstring("1 passed, 1 failed, 0 skipped themselves and 1 were not run")))
	g.Expect(dir.summarize(&out, specs[:1])).To(Succeed())
}
