package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/onsi/ginkgo/v2/types"
	"github.com/samber/lo"
)

// spec is one of upstream's, with the test binary that holds it.
type spec struct{ suite, name string }

// focus is the flag that selects this spec alone. Ginkgo puts the suite's name before the spec's.
func (s spec) focus() string { return `-ginkgo.focus=^\S+ ` + regexp.QuoteMeta(s.name) + "$" }

func listSpecs(ctx context.Context, suites []string) ([]spec, error) {
	dir, err := os.MkdirTemp("", "upstream-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	var specs []spec
	for _, suite := range suites {
		report := filepath.Join(dir, "report.json")
		cmd := exec.CommandContext(ctx, suite, "-ginkgo.dry-run", "-ginkgo.seed=1", "-ginkgo.json-report="+report)
		cmd.Env = []string{"HOME=" + dir}
		if output, err := cmd.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("listing the specs of %s: %w\n%s", suite, err, output)
		}
		reports, err := readReport(report)
		if err != nil {
			return nil, err
		}
		for _, r := range reports.WithLeafNodeType(types.NodeTypeIt) {
			specs = append(specs, spec{suite, r.FullText()})
		}
	}
	return specs, nil
}

func readReport(path string) (types.SpecReports, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var reports []types.Report
	err = json.Unmarshal(content, &reports)
	return lo.FirstOrEmpty(reports).SpecReports, err
}

// longWaits matches the specs that wait out one of Karpenter's timeouts, of ten minutes or more.
var longWaits = regexp.MustCompile(`registration timeout|never registers|never initialized|^Reboot |^Repair |when repairing`)

// longestFirst keeps a long wait from starting when the other clusters are about to fall idle.
func longestFirst(specs []spec) []spec {
	return slices.Concat(lo.FilterReject(specs, func(s spec, _ int) bool { return longWaits.MatchString(s.name) }))
}
