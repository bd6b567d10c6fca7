package admission

import (
	"regexp"
	"strings"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

var (
	presenceTest = regexp.MustCompile(`\bhas\(([\w.]+)\.\w+\)`)
	selection    = regexp.MustCompile(`\.(\w+)`)
	pathStep     = regexp.MustCompile(`\[[^\]]*\]|[^.\[]+`)
)

// Rule says what a CEL rule can turn on.
type Rule struct {
	// Names are the fields that it mentions, at any depth, and Values those of which it needs more than their presence.
	Names, Values sets.Set[string]
	// EachMember says that every member of a list or a map must pass, so that no further one can mend a failure.
	EachMember bool
}

// RuleOf describes the rule that gave an error of [Schema.ValidateRules].
func (s *Schema) RuleOf(err *field.Error) Rule {
	source := ""
	for _, rule := range s.at(err.Field).XValidations {
		// A rule with no fixed message could be any error's.
		if rule.MessageExpression != "" || strings.Contains(err.Detail, strings.TrimSpace(rule.Message)) {
			source += rule.Rule + "\n"
		}
	}
	return Rule{
		Names: selected(source), Values: selected(presenceTest.ReplaceAllString(source, "$1")),
		EachMember: strings.HasPrefix(source, "self.all(") || strings.HasPrefix(source, "!self.exists("),
	}
}

func (s *Schema) at(path string) *structural.Structural {
	here := s.structure
	for _, step := range pathStep.FindAllString(path, -1) {
		switch {
		case here.Items != nil:
			here = here.Items
		case here.AdditionalProperties != nil && here.AdditionalProperties.Structural != nil:
			here = here.AdditionalProperties.Structural
		default:
			here = new(here.Properties[step])
		}
	}
	return here
}

func selected(source string) sets.Set[string] {
	names := sets.New[string]()
	for _, match := range selection.FindAllStringSubmatch(source, -1) {
		names.Insert(match[1])
	}
	return names
}
