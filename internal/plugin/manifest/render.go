package manifest

import (
	"regexp"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// render gives one text that an HCL template can come to: each condition holds, each loop runs once, and each
// interpolation is a placeholder. The parser has already applied escapes, indentation and ~ marks.
func render(template *hclsyntax.TemplateExpr, source string) excerpt {
	r := &renderer{source: source, origins: []origin{{line: template.Range().Start.Line}}, blank: true}
	r.expression(template, 0)
	return excerpt{text: r.text.String(), origins: r.origins, uncertain: r.uncertain, otherwise: r.otherwise}
}

type renderer struct {
	source    string
	text      strings.Builder
	origins   []origin
	uncertain bool
	otherwise []elseBranch
	// blank says that the last line has only white space so far.
	blank bool
}

func (r *renderer) expression(expr hclsyntax.Expression, condition int) {
	at := expr.Range()
	switch expr := expr.(type) {
	case *hclsyntax.TemplateExpr:
		for _, part := range expr.Parts {
			r.expression(part, condition)
		}
		return
	case *hclsyntax.LiteralValueExpr:
		if expr.Val.Type() == cty.String {
			r.literal(expr, condition)
			return
		}
	case *hclsyntax.TemplateJoinExpr:
		if loop, ok := expr.Tuple.(*hclsyntax.ForExpr); ok {
			r.uncertain = true
			r.expression(loop.ValExpr, condition)
			return
		}
	case *hclsyntax.ConditionalExpr:
		// A condition within one line is just a value that is not known.
		if isDirective(expr, r.source) && at.End.Line > at.Start.Line {
			r.uncertain = true
			r.expression(expr.TrueResult, 1+at.Start.Byte)
			other := &renderer{source: r.source, origins: []origin{{}}}
			other.expression(expr.FalseResult, 0)
			r.otherwise = append(append(r.otherwise, other.otherwise...), elseBranch{at.Start.Line, other.text.String()})
			return
		}
	}
	// At the start of a line, it may bring keys and indentation of its own.
	r.uncertain = r.uncertain || r.blank
	r.write(placeholderFor(expr, r.source), origin{at.Start.Line, condition})
}

func (r *renderer) literal(expr *hclsyntax.LiteralValueExpr, condition int) {
	line := expr.SrcRange.Start.Line
	first, _, several := strings.Cut(sourceOf(expr, r.source), "\n")
	if several && strings.TrimSpace(first) == "" && strings.HasSuffix(r.source[:expr.SrcRange.Start.Byte], "~}") {
		line++ // the mark took that line break away
	}
	for piece := range strings.Lines(expr.Val.AsString()) {
		// In a quoted string, \n starts no line of the file.
		r.write(piece, origin{min(line, expr.SrcRange.End.Line), condition})
		line++
	}
}

// write adds at most one line. A line is from where its first word is.
func (r *renderer) write(piece string, from origin) {
	r.text.WriteString(piece)
	if r.blank {
		r.origins[len(r.origins)-1], r.blank = from, strings.TrimSpace(piece) == ""
	}
	if strings.HasSuffix(piece, "\n") {
		r.origins, r.blank = append(r.origins, from), true
	}
}

// isDirective tells %{ if } from the operator ?:, which the parser gives the same type.
func isDirective(expr *hclsyntax.ConditionalExpr, source string) bool {
	return strings.HasPrefix(sourceOf(expr, source), "%{")
}

// AnyExpression is the placeholder for each expression that is more than a name.
const AnyExpression = "${expression}"

var reference = regexp.MustCompile(`^[A-Za-z_][\w.-]{0,80}$`)

// placeholderFor names an expression without its quotes and brackets, which YAML would read, or its strings, which may be secret.
func placeholderFor(expr hclsyntax.Expression, source string) string {
	if wrapped, ok := expr.(*hclsyntax.TemplateWrapExpr); ok {
		expr = wrapped.Wrapped
	}
	if written := sourceOf(expr, source); reference.MatchString(written) {
		return "${" + written + "}"
	}
	return AnyExpression
}

func sourceOf(expr hclsyntax.Expression, source string) string {
	at := expr.Range()
	end := min(at.End.Byte, len(source))
	return source[min(at.Start.Byte, end):end]
}
