package check

import (
	"strings"

	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/text"
)

// Severity keeps what is certainly wrong apart from what may be meant.
type Severity string

const (
	// Error is something that cannot do what it says.
	Error Severity = "error"
	// Note is something that may be intended, or that could not be judged.
	Note Severity = "note"
)

// Code is the name of a check. Codes are metric labels, so they are added but never renamed.
type Code string

// Finding is one problem in one object. It may quote the user's text, but never user data.
type Finding struct {
	Severity Severity `json:"severity"`
	Code     Code     `json:"code"`
	// Field is a path such as spec.subnetSelectorTerms[1].id or metadata.labels[team]. It is empty for the whole object.
	Field string `json:"field,omitempty"`
	// Problem and Fix are sentences. Problem names the field and the value.
	Problem string `json:"problem"`
	Fix     string `json:"fix,omitempty"`
	// Patch is a JSON patch (RFC 6902) of the object that carries out the fix, or its first alternative. It is empty
	// where the fix needs a choice, another object, or user data.
	Patch string `json:"patch,omitempty"`
}

// Message is the problem and then the fix, safe to print, in at most limit bytes. The problem is cut before the fix is.
func (f Finding) Message(limit int) string {
	fix := text.Line(f.Fix, limit/2)
	return strings.TrimSpace(text.Line(f.Problem, limit-len(fix)-1) + " " + fix)
}

// list joins items for a sentence, and counts those beyond the first few.
func list(items []string) string { return text.List(items, 6) }

func quotedList(items []string) string {
	return list(lo.Map(items, func(item string, _ int) string { return text.Quote(item) }))
}
