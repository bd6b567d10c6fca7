package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"

	"github.com/samber/lo"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/text"
)

// header starts every JSON document. Within one version, fields are only ever added.
type header struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// ControllerProblem says why Karpenter is not at work.
	ControllerProblem string `json:"controllerProblem,omitempty"`
}

func (a *app) newHeader(kind string) header {
	return header{APIVersion: apis.OutputVersion, Kind: kind, ControllerProblem: a.problem()}
}

func (a *app) printJSON(document any) error {
	var encoded, safe strings.Builder
	encoder := json.NewEncoder(&encoded)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(document); err != nil {
		return err
	}
	// JSON allows DEL, C1 controls and direction marks unescaped, and terminals obey them.
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsPrint(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := fmt.Fprint(a.Out, safe.String())
	return err
}

// layOut aligns columns, with every cell escaped.
func layOut(rows [][]string) string {
	var out strings.Builder
	columns := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		lo.Must(fmt.Fprintln(columns, strings.Join(lo.Map(row, func(cell string, _ int) string { return text.Escape(cell) }), "\t")))
	}
	lo.Must0(columns.Flush()) // A Builder cannot fail.
	return out.String()
}

// style is an ANSI graphic rendition.
type style string

const (
	bold   style = "1"
	red    style = "1;31"
	green  style = "32"
	yellow style = "33"
)

// paint escapes s, and colours it if the output is a terminal that wants colour.
func (a *app) paint(s style, value string) string {
	value = text.Escape(value)
	if !printers.AllowsColorOutput(a.Out) {
		return value
	}
	return "\x1b[" + string(s) + "m" + value + "\x1b[0m"
}

func (a *app) printTable(rows [][]string) error {
	_, err := fmt.Fprint(a.Out, layOut(rows))
	return err
}
