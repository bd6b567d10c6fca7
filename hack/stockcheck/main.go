// Command stockcheck runs a `go test` command, given as its arguments, against the official controller. It succeeds
// only if every spec labelled parity passes and every spec labelled ours fails.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2/types"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "stockcheck:", err)
		os.Exit(1)
	}
}

func run(command []string) error {
	dir, err := os.MkdirTemp("", "stockcheck-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()

	fmt.Println("Running the suites against the official controller. Our specs fail by timing out, so this is slow.")
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "PLUMBLINE_TEST_STOCK=true", "PLUMBLINE_TEST_REPORTS="+dir)
	output, _ := cmd.CombinedOutput() // It is meant to fail.

	paths, _ := filepath.Glob(filepath.Join(dir, "*.json"))
	if suites := strings.Count("\n"+string(output), "\nok  \t") + strings.Count("\n"+string(output), "\nFAIL\t"); suites == 0 || suites != len(paths) {
		return fmt.Errorf("%d of %d suites reported:\n%s", len(paths), suites, output)
	}
	var problems []error
	for _, path := range paths {
		problems = append(problems, check(path))
	}
	return errors.Join(problems...)
}

func check(path string) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var reports []types.Report
	if err := json.Unmarshal(content, &reports); err != nil {
		return err
	}
	var problems []error
	for _, spec := range reports[0].SpecReports {
		ours := slices.Contains(spec.Labels(), "ours")
		// A failure while setting up would say nothing about the feature.
		asLabelled := spec.State == types.SpecStateSkipped && spec.Failure.FailureNodeType != types.NodeTypeBeforeSuite && spec.Failure.Message != "" ||
			ours && spec.State == types.SpecStateFailed && spec.Failure.FailureNodeType == types.NodeTypeIt ||
			!ours && spec.State == types.SpecStatePassed
		if !asLabelled {
			problems = append(problems, fmt.Errorf("%v %q %s on stock: %s", spec.Labels(), spec.FullText(), spec.State, spec.Failure.Message))
		}
		if spec.LeafNodeType == types.NodeTypeIt {
			fmt.Printf("%-7s %-8s %s\n", spec.State, strings.Join(spec.Labels(), ","), spec.FullText())
		}
	}
	return errors.Join(problems...)
}
