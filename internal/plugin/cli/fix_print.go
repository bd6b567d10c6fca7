package cli

import (
	"fmt"
	"strings"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/fixes"
	"github.com/plumbline/plumbline/internal/text"
)

// printFix writes a fix after a label of up to six characters, with its effect and its commands under it.
func (a *app) printFix(out *strings.Builder, label string, fix diagnose.Fix) {
	line := func(label, value string) { fmt.Fprintf(out, "  %-7s%s\n", label, value) }
	line(label, text.Escape(fix.Text))
	switch summary := fixes.Summary(fix); {
	case fix.Unrehearsed != "":
		line("", a.paint(yellow, summary))
	case summary != "":
		line("", text.Escape(summary))
	}
	for _, command := range fixes.Commands(fix) {
		line("", "  "+text.Escape(command))
	}
}
