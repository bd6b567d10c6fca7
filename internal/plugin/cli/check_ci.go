package cli

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/owenrumney/go-sarif/v3/pkg/report/v210/sarif"
	"github.com/samber/lo"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/text"
	"github.com/plumbline/plumbline/internal/version"
)

// printSARIF prints a SARIF 2.1.0 log with one rule for each check.
func (a *app) printSARIF(report *findings.Report) error {
	driver := sarif.NewToolComponent().WithName("Plumbline").WithVersion(version.Get().Plumbline)
	names := check.Names()
	for _, name := range names {
		driver.AddRule(sarif.NewRule(name).WithName(name).WithDescription(check.Docs()[name] + "."))
	}
	run := sarif.NewRun().WithTool(sarif.NewTool().WithDriver(driver))
	for _, f := range report.Findings {
		place := sarif.NewPhysicalLocation().WithArtifactLocation(sarif.NewSimpleArtifactLocation(fileURI(f.File))).
			WithRegion(sarif.NewRegion().WithStartLine(max(f.Line, 1)))
		run.AddResult(sarif.NewRuleResult(string(f.Code)).WithRuleIndex(slices.Index(names, string(f.Code))).WithLevel(string(f.Severity)).
			WithMessage(sarif.NewTextMessage(sarifLinks.Replace(oneLine(f)))).AddLocation(sarif.NewLocationWithPhysicalLocation(place)))
	}
	log := sarif.NewReport()
	log.AddRun(run)
	return a.printJSON(log)
}

// SARIF reads [text](target) in a message as a link, and a manifest must not be able to put one there.
var sarifLinks = strings.NewReplacer("](", "] (")

func fileURI(file string) string {
	if file = fromWorkingDirectory(file); filepath.IsAbs(file) {
		return (&url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(file), "/")}).String()
	}
	return (&url.URL{Path: filepath.ToSlash(file)}).String()
}

// fromWorkingDirectory makes a path relative where it can, since CI systems look files up from the checkout's root.
func fromWorkingDirectory(file string) string {
	if dir, err := os.Getwd(); err == nil && filepath.IsAbs(file) {
		if relative, err := filepath.Rel(dir, file); err == nil && filepath.IsLocal(relative) {
			return relative
		}
	}
	return file
}

// GitHub's runner undoes these escapes. Without them, a name in a manifest could end a command and start another.
var (
	githubMessage  = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	githubProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

// printGitHub prints workflow commands, which GitHub Actions shows as annotations on a pull request.
func (a *app) printGitHub(report *findings.Report) error {
	var out strings.Builder
	for _, f := range report.Findings {
		place := ""
		if f.File != manifest.StdinName {
			place = fmt.Sprintf("file=%s,line=%d,", githubProperty.Replace(text.Escape(filepath.ToSlash(fromWorkingDirectory(f.File)))), max(f.Line, 1))
		}
		fmt.Fprintf(&out, "::%s %stitle=%s::%s\n", lo.Ternary(f.Severity == check.Error, "error", "notice"), place, f.Code, githubMessage.Replace(oneLine(f)))
	}
	// The runner also obeys its older form of command, ##[name], anywhere in a line.
	_, err := fmt.Fprint(a.Out, out.String(), strings.ReplaceAll(summary(report), "##[", "# #["))
	return err
}

func oneLine(f findings.Finding) string { return subject(f) + f.Message(2000) }
