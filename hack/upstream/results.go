package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2/types"
)

// result is how one spec ended. The zero value is a spec that has not been run.
type result struct {
	Name    string          `json:"name"`
	State   types.SpecState `json:"state"`
	Seconds float64         `json:"seconds"`
	// Message says why it failed or was skipped.
	Message string `json:"message,omitempty"`
}

// settled reports whether another run would have nothing to add. Only upstream's own code skips a spec.
func (r result) settled() bool { return r.State.Is(types.SpecStatePassed | types.SpecStateSkipped) }

// resultOf finds one spec in the report of a run that was focused on it. A failure around it counts as its own.
func resultOf(s spec, reports types.SpecReports) result {
	r := result{Name: s.name, State: types.SpecStateFailed, Message: "the suite did not report it"}
	for _, report := range reports {
		if report.Failed() || report.LeafNodeType == types.NodeTypeIt && report.FullText() == s.name {
			r.State, r.Seconds, r.Message = report.State, report.RunTime.Seconds(), report.Failure.Message
		}
		if report.Failed() {
			break
		}
	}
	return r
}

// results is a folder with a few files for each spec.
type results string

func (dir results) path(s spec, extension string) string {
	return filepath.Join(string(dir), fmt.Sprintf("%.6x%s", sha256.Sum256([]byte(s.name)), extension))
}

// of takes a result that cannot be read for none, so that its spec runs again.
func (dir results) of(s spec) (r result) {
	content, err := os.ReadFile(dir.path(s, ".json"))
	if err != nil || json.Unmarshal(content, &r) != nil {
		return result{}
	}
	return r
}

func (dir results) save(s spec, r result) error {
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return os.WriteFile(dir.path(s, ".json"), append(content, '\n'), 0o600)
}

// summarize lists the specs that did not pass, and fails unless upstream skipped all of those.
func (dir results) summarize(out io.Writer, specs []spec) error {
	var passed, skipped, failed, notRun int
	for _, s := range specs {
		r := dir.of(s)
		switch r.State {
		case types.SpecStatePassed:
			passed++
			continue
		case types.SpecStateInvalid:
			notRun++
			continue
		case types.SpecStateSkipped:
			skipped++
		default:
			failed++
		}
		reason, _, _ := strings.Cut(r.Message, "\n")
		_, _ = fmt.Fprintf(out, "\n%s: %s\n  %s\n  %s\n", r.State, s.name, reason, dir.path(s, ".log"))
	}
	_, _ = fmt.Fprintf(out, "\nOf %d specs, %d passed, %d failed, %d skipped themselves and %d were not run.\n", len(specs), passed, failed, skipped, notRun)
	if failed+notRun > 0 {
		return fmt.Errorf("%d specs have yet to pass: run it again to take only those", failed+notRun)
	}
	return nil
}
