package filecheck

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/manifest"
	"github.com/plumbline/plumbline/internal/plugin/manifest/admission"
	"github.com/plumbline/plumbline/internal/text"
)

var (
	// wordPlaceholder matches capitals that are left for sed or for a reader. Values such as ON_DEMAND are mistakes instead.
	wordPlaceholder = regexp.MustCompile(`\b[A-Z0-9_]*(REPLACE|CHANGE_?ME|PLACEHOLDER|YOUR_|TODO)[A-Z0-9_]*|YYYYMMDD|[xX]{4,}|^\.\.\.$|` +
		`\b([A-Z0-9]+_)*(NAME|IDS?|ARN|VERSION|REGION|ZONES?|TYPES?|FAMILY|ALIAS)(_[A-Z0-9]+)?\b|^your-[a-z-]+-id$`)
	// neverJudged matches the fields whose values only AWS can judge, so that skipping them loses nothing.
	neverJudged    = regexp.MustCompile(`^spec\.(role|instanceProfile|context|tags[.\[].*|\w+Terms\[[0-9]+\]\.tags([.\[].*)?|securityGroupSelectorTerms\[[0-9]+\]\.name|.*\.kmsKeyID)$`)
	helmExpression = regexp.MustCompile(`^\{\{.*(\.(Values|Release|Chart)\b|\b(include|toYaml|tpl) )`)
	shellVariable  = regexp.MustCompile(`^\$(\w+|\{\w+\})$`)
	// freeText matches the fields in which such a word is as good a value as any.
	freeText = regexp.MustCompile(`\.(labels|annotations|tags|userData|role|instanceProfile)\b|[tT]aints\[[0-9]+\]\.(key|value)$|\]\.key$`)
)

// placeholdersAt returns the placeholders that keep the field at path from being judged.
func placeholdersAt(path string, n *manifest.Node) []string {
	// In a script or someone else's annotation, a variable may be meant to stay, and the rest of the text can still be read.
	prose := path == "spec.userData" || strings.Contains(path, "metadata.annotations") && !strings.Contains(path, "[plumbline/")
	switch {
	case strings.HasPrefix(path, "status"):
		return nil
	case len(n.Variables) == 0 && !freeText.MatchString(path):
		return wordPlaceholder.FindAllString(n.Text(), -1)
	case len(n.Variables) > 0 && prose && strings.TrimSpace(n.Text()) != n.Variables[0] && !manifest.HasPlaceholder(path):
		return nil
	}
	return n.Variables
}

// noteVariables marks the fields that hold a placeholder or are under a condition, and names in one note those that a
// check would have judged.
func (o *object) noteVariables() {
	var fields, all []string
	first, conditional := "", ""
	for path, n := range o.root.All() {
		placeholders := placeholdersAt(path, n)
		if n.Conditional {
			o.unexpanded.Insert(n)
			if conditional != "" && (strings.HasPrefix(path, conditional+".") || strings.HasPrefix(path, conditional+"[")) {
				continue
			}
			conditional, placeholders = path, []string{"under a condition"}
		}
		if len(placeholders) == 0 {
			continue
		}
		if o.unexpanded.Insert(n); neverJudged.MatchString(path) {
			continue
		}
		first, all = cmp.Or(first, path), append(all, placeholders...)
		field, _ := o.root.Printable(path, isFieldName)
		if !n.Private {
			field += fmt.Sprintf(" (%s)", strings.Join(lo.Uniq(placeholders), ", "))
		}
		fields = append(fields, cmp.Or(field, "a field at the top"))
	}
	if len(fields) > 0 {
		o.findings = append(o.findings, check.Finding{
			Severity: check.Note, Code: check.UnexpandedVariable, Field: first,
			Problem: fmt.Sprintf("Skipped fields that hold a variable or a placeholder: %s.", text.Truncate(strings.Join(lo.Uniq(fields), ", "), 600)),
			Fix:     o.fixForVariables(all),
		})
	}
}

// fixForVariables names a tool only if it can fill these placeholders in.
func (o *object) fixForVariables(placeholders []string) string {
	switch {
	case o.draft != nil && o.draft.Tool == manifest.Terraform:
		return "To check them too, have Terraform write the manifest out, and pass that with -f."
	case slices.ContainsFunc(placeholders, helmExpression.MatchString):
		return "To check them too, render them first, as in: helm template DIR | kubectl plumbline check -f -"
	case lo.EveryBy(placeholders, shellVariable.MatchString):
		return "To check them too, fill them in first, as in: envsubst < FILE | kubectl plumbline check -f -"
	}
	return "To check them too, fill them in first, and pass the result with -f -."
}

func hasVariableKey(n *manifest.Node) bool {
	return n != nil && slices.ContainsFunc(lo.Keys(n.Fields), manifest.HasPlaceholder)
}

// mayBeSupplied reports whether an error is for a missing field that a variable key or an else branch may bring, or a name that a chart may.
func (o *object) mayBeSupplied(err *field.Error) bool {
	if err.Type != field.ErrorTypeRequired {
		return false
	}
	parent, _ := o.root.Find(err.Field)
	_, key := splitPath(err.Field)
	return hasVariableKey(parent) || parent.MayGet(key) || err.Field == "metadata.name" && o.draft != nil && o.draft.Tool == manifest.Helm
}

// isUnexpanded reports whether path leads to, or through, a field that holds a variable.
func (o *object) isUnexpanded(path string) bool {
	n, _ := o.root.Find(path)
	return o.unexpanded.Has(n)
}

// isVariableKey reports whether an unknown key may become a field once it is filled in. A stray line of a script has
// variables too, so there the whole key must be one.
func (o *object) isVariableKey(path string) bool {
	n, _ := o.root.Find(path)
	if n.Private {
		return slices.Contains(n.Variables, o.strayAt(path).name)
	}
	return o.unexpanded.Has(n) && manifest.HasPlaceholder(path)
}

// turnsOnUnknown reports whether a rule's verdict on n may change once the variables are filled in. A variable may be of
// any type, or null, which takes its field away.
func (o *object) turnsOnUnknown(rule admission.Rule, n *manifest.Node) bool {
	if o.unexpanded.Has(n) || slices.ContainsFunc(rule.Names.UnsortedList(), n.MayGet) || slices.ContainsFunc(n.Items, func(item *manifest.Node) bool { return o.turnsOnUnknown(rule, item) }) {
		return true
	}
	for key, child := range n.Fields {
		switch {
		// A condition's else branch may bring any field, as a variable key may.
		case child.Conditional, manifest.HasPlaceholder(key):
			return true
		case rule.Values.Has(key):
			if o.turnsOnUnknown(rule, child) {
				return true
			}
		// A map's own keys have no names in a rule, which may count them or compare them.
		case (rule.Names.Has(key) || !admission.IsFieldName(key)) && o.mayBeNull(child):
			return true
		}
	}
	return false
}

// mayBeNull is false for a text such as nodes-${NAME}, which is there whatever the variable holds.
func (o *object) mayBeNull(n *manifest.Node) bool {
	return o.unexpanded.Has(n) && n.Text() == strings.Join(n.Variables, "")
}

// withoutVariablesInMetadata makes the metadata valid wherever it holds a variable.
func (o *object) withoutVariablesInMetadata(n *manifest.Node) (any, bool) {
	metadata := o.root.Field("metadata")
	if n == metadata && o.unexpanded.Has(n) {
		return map[string]any{"name": "x"}, true
	}
	if n == metadata.Field("labels") || n == metadata.Field("annotations") {
		fields, _ := n.Value(nil).(map[string]any)
		return lo.OmitBy(fields, func(key string, _ any) bool { return o.unexpanded.Has(n.Fields[key]) }), n.Fields != nil || o.unexpanded.Has(n)
	}
	return "x", o.unexpanded.Has(n)
}
