package manifest

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// maxHCLBytes bounds memory, as HCL's scanner takes some 100 bytes for a token.
const maxHCLBytes = 1 << 20

var namesOurVersion = regexp.MustCompile(`karpenter\.(sh|k8s\.aws)/v[0-9]`)

// searchTerraform finds objects in any expression, whichever resource, module or local takes them.
func (x *extractor) searchTerraform(content string) {
	if x.err = measureHCL(content, hclsyntax.LexConfig); x.err != nil {
		return
	}
	file, problems := hclsyntax.ParseConfig([]byte(content), x.file, hcl.InitialPos)
	if !problems.HasErrors() {
		x.searchHCL(file.Body.(*hclsyntax.Body), content)
		x.noteMention(content)
	} else if namesOurVersion.MatchString(content) {
		// The parser's own words can quote user data.
		line := 0
		if at := problems[0].Subject; at != nil {
			line = at.Start.Line
		}
		x.skip(line, "The file names a Karpenter object, and is not valid HCL here.", "Correct the syntax: terraform validate says what is wrong.")
	}
}

// searchTemplate reads a file as Terraform's templatefile does, and reports whether it is such a template.
func (x *extractor) searchTemplate(content string) bool {
	if measureHCL(content, hclsyntax.LexTemplate) != nil {
		return false
	}
	template, problems := hclsyntax.ParseTemplate([]byte(content), x.file, hcl.InitialPos)
	if problems.HasErrors() {
		return false
	}
	x.searchHCL(template, content)
	return true
}

// measureHCL refuses what would take the parser, which is recursive, too deep.
func measureHCL(content string, lex func([]byte, string, hcl.Pos) (hclsyntax.Tokens, hcl.Diagnostics)) error {
	if len(content) > maxHCLBytes {
		return fmt.Errorf("%w: Terraform that is larger than %d MiB; split it into several files", ErrTooLarge, maxHCLBytes>>20)
	}
	tokens, _ := lex([]byte(content), "", hcl.InitialPos) // the parser reports the same errors
	depth, signs := 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenOBrace, hclsyntax.TokenOBrack, hclsyntax.TokenOParen, hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenCBrace, hclsyntax.TokenCBrack, hclsyntax.TokenCParen, hclsyntax.TokenTemplateSeqEnd:
			depth = max(depth-1, 0)
		case hclsyntax.TokenBang, hclsyntax.TokenMinus:
			signs++
		case hclsyntax.TokenIdent, hclsyntax.TokenNumberLit:
			signs = 0
		}
		if depth+signs > maxDepth {
			return tooDeep(token.Range.Start.Line)
		}
	}
	return nil
}

func (x *extractor) searchHCL(root hclsyntax.Node, source string) {
	start := hclScope{surroundings: surroundings{tool: Terraform}}
	w := &hclWalker{x: x, source: source, scopes: []hclScope{start}, namesVersion: namesOurVersion.MatchString(source)}
	_ = hclsyntax.Walk(root, w) // the walker returns no errors
	if !w.sawBody {
		for _, line := range w.headers {
			x.skipPiece(line)
		}
	}
	// Attributes are walked in no order.
	slices.SortStableFunc(x.unread, func(a, b Unread) int { return a.Line - b.Line })
	slices.SortStableFunc(x.broken, func(a, b *SyntaxError) int { return a.Line - b.Line })
}

type hclWalker struct {
	x      *extractor
	source string
	scopes []hclScope
	// headers are the lines of maps with Karpenter's apiVersion and no spec. sawBody says that what one is merged with has a note.
	headers               []int
	sawBody, namesVersion bool
}

// hclScope is what the expressions around one tell of it.
type hclScope struct {
	surroundings
	// done says that there is nothing more to find here, and rendered that a template's text has been searched.
	done, rendered bool
	encoded        bool
	// fields has the key of each value in the nearest object.
	fields map[hclsyntax.Expression]string
}

func (w *hclWalker) Enter(node hclsyntax.Node) hcl.Diagnostics {
	scope := w.scopes[len(w.scopes)-1]
	if expr, ok := node.(hclsyntax.Expression); ok && scope.fields[expr] != "" {
		scope = scope.under(scope.fields[expr])
	}
	if !scope.done {
		scope = w.visit(node, scope)
	}
	w.scopes = append(w.scopes, scope)
	return nil
}

func (w *hclWalker) Exit(hclsyntax.Node) hcl.Diagnostics {
	w.scopes = w.scopes[:len(w.scopes)-1]
	return nil
}

func (s hclScope) under(key string) hclScope {
	s.surroundings, s.done = s.surroundings.under(key), s.done || notSearched.MatchString(key)
	return s
}

const changedByFunction = "It is a text that a function of Terraform's will change."

func (w *hclWalker) visit(node hclsyntax.Node, scope hclScope) hclScope {
	switch node := node.(type) {
	case *hclsyntax.Block:
		scope.converted = scope.converted || slices.Contains(node.Labels, "kubernetes_manifest")
		scope.surroundings = scope.surroundings.under(node.Type)
	case *hclsyntax.Attribute:
		scope = scope.under(node.Name)
	case *hclsyntax.TemplateExpr:
		if !scope.rendered {
			w.x.searchText(render(node, w.source), scope.surroundings)
		}
		scope.rendered = true
	case *hclsyntax.ConditionalExpr:
		scope.rendered = scope.rendered && isDirective(node, w.source)
		if scope.rendered && holdsOurObject(sourceOf(node.FalseResult, w.source)) {
			w.x.skip(node.FalseResult.Range().Start.Line, "It is a Karpenter object in the else branch of a template.", Terraform.Fix())
		}
	case *hclsyntax.FunctionCallExpr:
		scope.rendered = false
		switch node.Name {
		case "yamlencode", "jsonencode":
			scope.encoded, scope.partial = true, strings.TrimSuffix(scope.partial, changedByFunction)
		case "merge":
			scope.done = w.object(node, scope)
		case "format", "formatlist", "join", "replace":
			scope.partial = cmp.Or(scope.partial, changedByFunction)
		}
	case *hclsyntax.ObjectConsExpr:
		scope.done, scope.fields = w.object(node, scope), map[hclsyntax.Expression]string{}
		for _, item := range node.Items {
			scope.fields[item.ValueExpr] = w.key(item.KeyExpr)
		}
	}
	return scope
}

// object reports whether an expression is one of Karpenter's objects or a chart's settings for one, and keeps it if so.
func (w *hclWalker) object(expr hclsyntax.Expression, scope hclScope) bool {
	_, isMerge := expr.(*hclsyntax.FunctionCallExpr)
	if !worthParsing(sourceOf(expr, w.source)) && (!isMerge || !w.namesVersion) {
		return false
	}
	root := w.node(expr)
	merged := root.Field(mergedKey) != nil
	if root.Field("apiVersion") == nil || !isKarpenters(root) || root.Field("kind") == nil && merged {
		return w.x.noteSettings(root, scope.surroundings) || w.noteBody(root)
	}
	if root.Field("spec") == nil && !merged {
		// With a name of its own, it is a reference to an object.
		if root.Field("name") == nil {
			w.headers = append(w.headers, root.Line)
		}
		return w.x.noteSettings(root, scope.surroundings)
	}
	for range root.All() {
		w.x.values++
	}
	scope.converted = scope.converted || !scope.encoded
	w.x.draft(root, scope.surroundings)
	return true
}

// mergedKey stands for the fields that merge takes from an argument that is not known.
const mergedKey = "${merged}"

// node converts an expression, with a placeholder for each part that needs Terraform's state or variables.
func (w *hclWalker) node(expr hclsyntax.Expression) *Node {
	n := &Node{Line: expr.Range().Start.Line}
	switch expr := expr.(type) {
	case *hclsyntax.ParenthesesExpr:
		return w.node(expr.Expression)
	case *hclsyntax.ObjectConsExpr:
		n.Fields = map[string]*Node{}
		for _, item := range expr.Items {
			key, field := w.key(item.KeyExpr), w.node(item.ValueExpr)
			field.Line, field.Variables = item.KeyExpr.Range().Start.Line, append(placeholdersIn(key), field.Variables...)
			if userDataKey.MatchString(key) {
				for _, inner := range field.All() {
					inner.Private = true
				}
			}
			n.Fields[key] = field
		}
		return n
	case *hclsyntax.TupleConsExpr:
		n.Items = make([]*Node, len(expr.Exprs))
		for i, item := range expr.Exprs {
			n.Items[i] = w.node(item)
		}
		return n
	case *hclsyntax.FunctionCallExpr:
		if w.combine(n, expr) {
			return n
		}
	case *hclsyntax.LiteralValueExpr:
		n.Scalar = scalarOf(expr.Val)
		return n
	case *hclsyntax.TemplateExpr:
		n.Scalar = render(expr, w.source).text
	}
	if n.Scalar == nil {
		n.Scalar = placeholderFor(expr, w.source)
	}
	n.Variables = placeholdersIn(n.Text())
	return n
}

// combine fills n with what is known of a call of merge or concat, and reports whether it is one.
func (w *hclWalker) combine(n *Node, call *hclsyntax.FunctionCallExpr) bool {
	if call.Name != "merge" && call.Name != "concat" || call.ExpandFinal {
		return false
	}
	fields, items := map[string]*Node{}, []*Node{}
	for _, argument := range call.Args {
		part := w.node(argument)
		maps.Copy(fields, part.Fields)
		items = append(items, part.Items...)
		if part.Scalar != nil {
			fields[mergedKey], items = part, append(items, part)
		}
	}
	if call.Name == "merge" {
		n.Fields = fields
	} else {
		n.Items = items
	}
	return true
}

func (w *hclWalker) key(expr hclsyntax.Expression) string {
	if key, ok := expr.(*hclsyntax.ObjectConsKeyExpr); ok {
		if word := hcl.ExprAsKeyword(key.Wrapped); word != "" && !key.ForceNonLiteral {
			return word
		}
		expr = key.Wrapped
	}
	return fmt.Sprint(w.node(expr).Scalar)
}

func scalarOf(value cty.Value) any {
	switch {
	case value.IsNull():
		return nil
	case value.Type() == cty.Bool:
		return value.True()
	case value.Type() == cty.String:
		return value.AsString()
	}
	if whole, accuracy := value.AsBigFloat().Int64(); accuracy == 0 {
		return whole
	}
	fraction, _ := value.AsBigFloat().Float64()
	return fraction
}
