// Package findings holds what `kubectl plumbline check` reports, whether it read files or a cluster.
package findings

import (
	"slices"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/check"
)

// Finding is a finding with the object that it is about, and the place in a file if it came from one.
type Finding struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	check.Finding
	// Cost is what the fix does to nodes. It is known only in a cluster.
	Cost *diagnose.Cost `json:"cost,omitempty"`
}

// OtherPool is a NodePool of another provider, whose instance types and labels are not known here.
type OtherPool struct {
	Name     string `json:"name"`
	Provider string `json:"provider"`
}

// Report is the outcome of one run.
type Report struct {
	// Objects counts Karpenter's objects in files, or the cluster's pools, classes and nodes.
	Objects  int       `json:"objects"`
	Errors   int       `json:"errors"`
	Notes    int       `json:"notes"`
	Findings []Finding `json:"findings"`
	// Silenced counts the findings that were left out by name.
	Silenced int `json:"silenced,omitempty"`
	// PassedOver counts the files that hold nothing of Karpenter's.
	PassedOver int         `json:"passedOver,omitempty"`
	NotChecked []OtherPool `json:"notChecked,omitempty"`

	ignored []string
}

// NewReport returns an empty report that will leave out the findings of the named checks.
func NewReport(ignored []string) *Report { return &Report{Findings: []Finding{}, ignored: ignored} }

// Add records a finding, unless the run or the finding's object ignores its check.
func (r *Report) Add(finding Finding, ignoredByObject []string) {
	if code := string(finding.Code); slices.Contains(r.ignored, code) || slices.Contains(ignoredByObject, code) {
		r.Silenced++
		return
	}
	r.Findings = append(r.Findings, finding)
	if finding.Severity == check.Error {
		r.Errors++
	} else {
		r.Notes++
	}
}
