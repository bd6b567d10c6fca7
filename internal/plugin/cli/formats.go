package cli

import (
	"errors"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// format is the value of --output. Every command prints text and JSON.
type format string

const (
	formatText     format = "text"
	formatJSON     format = "json"
	formatMarkdown format = "markdown"
	formatSARIF    format = "sarif"
	formatGitHub   format = "github"
)

// offerFormats lets one command print more than text and JSON. Its own --output hides the root's.
func (a *app) offerFormats(cmd *cobra.Command, more ...format) {
	a.addOutputFlag(cmd, cmd.Flags(), more...)
}

func (a *app) addOutputFlag(cmd *cobra.Command, flags *pflag.FlagSet, more ...format) {
	value := outputFlag{chosen: &a.output}
	for _, f := range append([]format{formatText, formatJSON}, more...) {
		value.offered = append(value.offered, string(f))
	}
	flags.VarP(value, "output", "o", "Output format: "+value.choices())
	lo.Must0(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(value.offered, cobra.ShellCompDirectiveNoFileComp)))
}

// outputFlag accepts only the formats that its command offers.
type outputFlag struct {
	chosen  *format
	offered []string
}

func (f outputFlag) String() string { return string(*f.chosen) }
func (f outputFlag) Type() string   { return "format" }

func (f outputFlag) Set(value string) error {
	if !slices.Contains(f.offered, value) {
		return errors.New("use " + f.choices())
	}
	*f.chosen = format(value)
	return nil
}

func (f outputFlag) choices() string {
	last := len(f.offered) - 1
	return strings.Join(f.offered[:last], ", ") + " or " + f.offered[last]
}
