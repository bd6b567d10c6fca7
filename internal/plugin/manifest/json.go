package manifest

import (
	"encoding/json"
	"errors"
	"strings"
)

// parseJSON reads one or more JSON values. YAML parsers reject some valid JSON, such as escaped surrogate pairs and
// several objects in a row. Anything that is not JSON is left to the YAML parser, which reports the errors of both.
func parseJSON(d document) (roots []*Node, isJSON bool, err error) {
	if start := strings.TrimSpace(d.text); !strings.HasPrefix(start, "{") && !strings.HasPrefix(start, "[") {
		return nil, false, nil
	}
	p := &jsonParser{decoder: json.NewDecoder(strings.NewReader(d.text)), text: d.text, line: d.before + 1}
	p.decoder.UseNumber()
	for strings.TrimSpace(p.text[p.offset:]) != "" {
		root, err := p.value(0)
		if err != nil {
			return nil, errors.Is(err, ErrTooLarge), err
		}
		roots = append(roots, root)
	}
	return roots, true, nil
}

type jsonParser struct {
	decoder      *json.Decoder
	text         string
	offset, line int
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end
	return token, err
}

func (p *jsonParser) value(depth int) (*Node, error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	if depth > maxDepth {
		return nil, tooDeep(p.line)
	}
	switch token := token.(type) {
	case json.Delim:
		return p.collection(token, depth)
	case json.Number:
		if whole, err := token.Int64(); err == nil {
			return scalar(whole, p.line), nil
		}
		number, err := token.Float64()
		return scalar(number, p.line), err
	}
	return scalar(token, p.line), nil
}

func (p *jsonParser) collection(opening json.Delim, depth int) (*Node, error) {
	n := &Node{Line: p.line, Items: []*Node{}}
	if opening == '{' {
		n.Items, n.Fields = nil, map[string]*Node{}
	}
	for p.decoder.More() {
		first, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		if n.Fields == nil {
			n.Items = append(n.Items, first)
			continue
		}
		value, err := p.value(depth + 1)
		if err != nil {
			return nil, err
		}
		n.set(first.Text(), first.Line, value)
	}
	_, err := p.token()
	return n, err
}
