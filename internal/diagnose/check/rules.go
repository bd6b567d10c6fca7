// Package check finds mistakes in NodePools and EC2NodeClasses that the API server accepts and Karpenter does not
// report. It makes no calls: the controller, `kubectl plumbline check` and `check -f` pass in what each of them knows,
// and a rule that needs more than it was given stays silent.
package check

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/nodetemplate"
	"github.com/plumbline/plumbline/internal/text"
)

// rules run in this order, which is that of an object's findings.
var rules = []rule{
	selectorRule,
	imageFamilyRule,
	imageSourceRule,
	diskRule,
	classRefRule,
	invalidRule,
	misspelledKeyRule,
	zoneRule,
	instanceTypeRule,
	labelNarrowsRule,
	deadValueRule,
	unregisteredTaintRule,
	standInRule,
	userDataRule,
	bootstrapRule,
	limitRule,
	budgetRule,
	annotationRule,
	rolloutRule,
	misplacedRule,
	nodeDivergedRule,
	storageTopologyRule,
	fileRule,
	controllerRule,
}

// A rule is one check, or a few that the same search tells apart. It has a function for each kind that it applies to.
type rule struct {
	docs         docs
	pool         finder[*poolPass]
	class        finder[*classPass]
	node         finder[nodetemplate.Subject]
	storageClass finder[storagePass]
}

type finder[Pass any] func(Pass) []Finding

// run gives the pass to each rule that has a function for its kind.
func run[Pass any](pass Pass, forKind func(rule) finder[Pass]) (findings []Finding) {
	for _, r := range rules {
		if find := forKind(r); find != nil {
			findings = append(findings, find(pass)...)
		}
	}
	return findings
}

// docs says in one line what each check finds. docs/checks.md has the details.
type docs map[Code]string

// Docs returns the line of every check, by its name.
func Docs() map[string]string {
	all := map[string]string{}
	for _, r := range rules {
		for code, doc := range r.docs {
			all[string(code)] = doc
		}
	}
	return all
}

// Names returns the name of every check, sorted.
func Names() []string { return slices.Sorted(maps.Keys(Docs())) }

// ParseNames reads the names of checks, in any case, separated by commas or spaces. It returns those that it knows
// even if the error names one that it does not.
func ParseNames(value string) ([]string, error) { return parseNames(value, Names()) }

func parseNames(value string, known []string) (names []string, err error) {
	for _, word := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		switch nearest := text.Nearest(word, known); {
		case strings.EqualFold(nearest, word):
			names = append(names, nearest)
		case nearest != "":
			err = fmt.Errorf("no check is named %s; the nearest is %s", text.Quote(word), nearest)
		default:
			err = fmt.Errorf("no check is named %s; a name stands in brackets after each finding", text.Quote(word))
		}
	}
	return names, err
}

// Ignored returns the checks that an object's annotations silence.
func Ignored(annotations map[string]string) []string {
	names, _ := ParseNames(annotations[apis.IgnoreChecksAnnotation]) // the check named Annotation reports a bad name
	return names
}
