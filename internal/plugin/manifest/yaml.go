package manifest

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
)

// In a flow collection, such as [${ZONE}], a placeholder's braces would be syntax. So while the parser runs, each one
// is replaced by its number between two private-use characters.
var (
	mask        = regexp.MustCompile("\uE000[0-9]+\uE001")
	errorPrefix = regexp.MustCompile(`^yaml: (line ([0-9]+): )?`)

	// kubectl reads YAML 1.1, where these are booleans.
	oldBooleans = map[string]bool{
		"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
		"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
	}
)

type yamlParser struct {
	document
	masked map[string]string
	// aliased is shared by the documents of a file.
	aliased *int
}

// parseYAML first reads the text as it stands, so that whatever kubectl accepts gives exactly kubectl's values.
func parseYAML(d document, aliased *int) ([]*Node, error) {
	if strings.Contains(d.text, " #") {
		if at := commentedValue.FindStringIndex(d.text); at != nil {
			return nil, d.template(at[0])
		}
	}
	p := &yamlParser{document: d, masked: map[string]string{}, aliased: aliased}
	before := *aliased
	if parsed, err := decodeAll(p.text); err == nil {
		if roots, err := p.convertAll(parsed); err == nil || errors.Is(err, ErrTooLarge) {
			return roots, err
		}
	}
	if at := statement.FindStringIndex(d.text); at != nil {
		return nil, d.template(at[0])
	}
	*aliased = before
	p.text = p.mask(d.text)
	parsed, err := decodeAll(p.text)
	if err == nil {
		return p.convertAll(parsed)
	}
	// If it parses without the lines that a template inserts, then they are all that is wrong.
	if at := placeholderLine.FindStringIndex(d.text); at != nil {
		if _, without := decodeAll(p.mask(placeholderLine.ReplaceAllString(d.text, ""))); without == nil {
			return nil, d.template(at[0])
		}
	}
	return nil, p.locate(err)
}

func (d document) template(offset int) error {
	return &SyntaxError{Line: d.before + 1 + strings.Count(d.text[:offset], "\n"), Cause: "this is a template", Templated: true}
}

func (p *yamlParser) mask(text string) string {
	return placeholder.ReplaceAllStringFunc(text, func(name string) string {
		token := "\uE000" + strconv.Itoa(len(p.masked)) + "\uE001"
		p.masked[token] = name
		return token
	})
}

func (p *yamlParser) convertAll(parsed []*yaml.Node) ([]*Node, error) {
	var roots []*Node
	for _, n := range parsed {
		root, err := p.convert(n, 0, false)
		if err != nil {
			return nil, err
		}
		roots = append(roots, root)
	}
	return roots, nil
}

func decodeAll(text string) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return nil, err
		}
		roots = append(roots, document.Content...)
	}
}

// locate finds the line of a parser error. The parser names the start of the enclosing block, or no line at all, so
// the line reported is the first at which the text so far fails in the same way.
func (p *yamlParser) locate(err error) error {
	prefix := errorPrefix.FindStringSubmatch(err.Error())
	if prefix == nil {
		prefix = []string{"", "", ""}
	}
	line, _ := strconv.Atoi(prefix[2])
	cause := strings.TrimPrefix(err.Error(), prefix[0])
	if strings.HasPrefix(cause, "exceeded max depth") {
		return tooDeep(p.before + max(line, 1))
	}
	if len(p.text) <= p.searchable {
		lines := strings.SplitAfter(p.text, "\n")
		line = 1 + sort.Search(len(lines)-1, func(last int) bool {
			_, sooner := decodeAll(strings.Join(lines[:last+1], ""))
			return sooner != nil && sooner.Error() == err.Error()
		})
	}
	return p.syntaxError(max(line, 1), cause)
}

func (p *yamlParser) syntaxError(line int, cause string) error {
	return &SyntaxError{Line: p.before + line, Cause: cause + hint(strings.Split(p.text, "\n"), line)}
}

func (p *yamlParser) convert(n *yaml.Node, depth int, aliased bool) (*Node, error) {
	line := p.before + n.Line
	if depth > maxDepth {
		return nil, tooDeep(line)
	}
	if aliased {
		if *p.aliased += 1 + len(n.Value)/64; *p.aliased > maxAliased {
			return nil, fmt.Errorf("%w: aliases expand to more than %d values, at line %d", ErrTooLarge, maxAliased, line)
		}
	}
	switch n.Kind {
	case yaml.AliasNode:
		return p.convert(n.Alias, depth+1, true)
	case yaml.MappingNode:
		return p.mapping(n, depth, aliased)
	case yaml.SequenceNode:
		sequence := &Node{Line: line, Items: make([]*Node, len(n.Content))}
		for i, item := range n.Content {
			var err error
			if sequence.Items[i], err = p.convert(item, depth+1, aliased); err != nil {
				return nil, err
			}
		}
		return sequence, nil
	default:
		return scalar(p.scalarValue(n), line), nil
	}
}

func (p *yamlParser) mapping(n *yaml.Node, depth int, aliased bool) (*Node, error) {
	mapping := &Node{Line: p.before + n.Line, Fields: map[string]*Node{}}
	var merged []*Node
	for i := 0; i+1 < len(n.Content); i += 2 {
		key, err := p.convert(n.Content[i], depth+1, aliased)
		if err != nil {
			return nil, err
		}
		value, err := p.convert(n.Content[i+1], depth+1, aliased)
		switch {
		case err != nil:
			return nil, err
		case key.Scalar == nil:
			return nil, p.syntaxError(n.Content[i].Line, "a key must be a string")
		case n.Content[i].Tag == "!!merge":
			merged = append(append(merged, value), value.Items...)
		default:
			mapping.set(fmt.Sprint(key.Scalar), p.before+n.Content[i].Line, value)
		}
	}
	for _, source := range merged {
		for key, value := range source.Fields {
			if mapping.Fields[key] == nil {
				mapping.Fields[key] = value
			}
		}
	}
	return mapping, nil
}

func (p *yamlParser) scalarValue(n *yaml.Node) any {
	if value, ok := oldBooleans[n.Value]; ok && n.Style == 0 {
		return value
	}
	var value any
	if n.Tag != "!!str" && n.Decode(&value) == nil {
		switch value := value.(type) {
		case int:
			return int64(value)
		case uint64:
			return float64(value)
		case nil, bool, int64, float64:
			return value
		}
	}
	return mask.ReplaceAllStringFunc(n.Value, func(token string) string {
		if name, ok := p.masked[token]; ok {
			return name
		}
		return token
	})
}

// hint names a cause that cannot be seen in an editor, or that the parser's words do not point to.
func hint(lines []string, line int) string {
	here := strings.Join(lo.Slice(lines, line-1, line), "")
	switch {
	case strings.HasPrefix(strings.TrimLeft(here, " "), "\t"):
		return " (the line is indented with a tab; use spaces)"
	case strings.HasPrefix(here, "```"):
		return " (the line is a Markdown fence)"
	case strings.Contains(strings.Join(lo.Slice(lines, line-2, line), ""), "\u00a0"):
		return " (this line or the one before has a no-break space; use a plain one)"
	}
	return ""
}
