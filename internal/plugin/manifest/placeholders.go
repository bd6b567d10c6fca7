package manifest

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

var (
	// placeholder matches a value that a later step fills in. Each form stays on one line.
	placeholder = regexp.MustCompile(strings.Join([]string{
		`\$?\{\{[^{\n].*?\}\}`,                        // Helm, Jinja, GitHub Actions
		`\$\$?\{ *[A-Za-z_]([^{}\n]|\{[^{}\n]*\})*\}`, // a shell, Flux, Terraform
		`\$\([A-Za-z_][^()\n]*\)`,                     // Kustomize, Azure Pipelines
		`\$[A-Za-z_]\w*`,                              // envsubst
		`<%=.*?%>`,                                    // ERB
		`\(\([A-Za-z_][\w.-]*\)\)`,                    // Concourse
		`#?\{[A-Za-z_][\w.]*\}#?`,                     // Python, Octopus
		// The rest are left for sed, or for a reader to fill in.
		`<<? ?[A-Za-z][\w .:/-]*>>?`, `%%?[A-Za-z_]\w*%%?`, `@@?[A-Z_][A-Z0-9_]*@@?`, `__[A-Za-z]\w*__`,
	}, "|"))

	// surePlaceholder matches the forms that are not also ordinary text, as the address in "Ann <ann>" is.
	surePlaceholder = regexp.MustCompile(`^(\$[${(A-Z]|\{\{|<[%<]|\(\(|__)`)

	// statement matches a condition, a loop or a comment of a template language.
	statement = regexp.MustCompile(`\{\{-?\s*(/\*|(if|else|end|range|with|define)\b|\$\w+ *:?=)|(\{%|%\{|<%)[-~]?\s*(if|else|for|set|end\w*)\b`)

	// placeholderLine matches a placeholder with a line to itself, which stands for any number of fields or items.
	placeholderLine = regexp.MustCompile(`(?m)^[ \t]*(` + placeholder.String() + `)[ \t]*\r?$`)

	// commentedValue matches the values of ytt and of Azure's tokens, which YAML takes for comments.
	commentedValue = regexp.MustCompile(`(?m)^[^#\n]*[:-] +#(@ |\{\w)`)
)

// HasPlaceholder reports whether a key or a value holds something like ${NAME}, {{ .name }} or <<NAME>>.
func HasPlaceholder(s string) bool { return placeholder.MatchString(s) }

// isTemplate reports whether an object has an expression that is surely still to be filled in. User data and
// annotations may hold one that is meant to stay.
func isTemplate(root *Node) bool {
	for path, n := range root.All() {
		mayStay := path == "spec.userData" && strings.TrimSpace(n.Text()) != lo.FirstOrEmpty(n.Variables) ||
			strings.Contains(path, "metadata.annotations") || strings.HasPrefix(path, "status")
		// What follows user data may be stray lines of it, and those are reported as such.
		stray := n.Private && HasPlaceholder(path)
		if !mayStay && !stray && slices.ContainsFunc(n.Variables, func(v string) bool { return v == n.Text() || surePlaceholder.MatchString(v) }) {
			return true
		}
	}
	return false
}

func placeholdersIn(s string) []string {
	// Most strings have none, and this is far quicker than the pattern.
	if !strings.ContainsAny(s, "${<(%@_") {
		return nil
	}
	return placeholder.FindAllString(s, -1)
}
