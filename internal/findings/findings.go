// Package findings holds what `kubectl plumbline check` reports, whether it read files or a cluster.
package findings

import "github.com/plumbline/plumbline/pkg/check"

// Finding is a finding with the object that it is about, and the place in a file if it came from one.
type Finding struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
	check.Finding
}
