package manifest

// kubectl's reader gives no lines. They come from a second parser, whose tree is called the layout here. No value is
// ever taken from it.

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
)

// position is where a node, or the key that leads to it, starts in its file.
type position struct{ line, column int }

func (p position) compare(other position) int {
	return cmp.Or(cmp.Compare(p.line, other.line), cmp.Compare(p.column, other.column))
}

func (d document) positionOf(n *yaml.Node) position { return position{d.before + n.Line, n.Column} }

var (
	errSecondDocument = errors.New("kubectl stops reading here, as the next document does not start with a line of ---")

	// YAML has no surrogate pairs, and JSON does. Any other escape takes up the same room.
	withoutSurrogates = strings.NewReplacer(`\ud`, `\u0`, `\uD`, `\u0`)
)

// layout returns nil for a text that has no value.
func (d document) layout(text string) (*yaml.Node, error) {
	if d.isJSON {
		text = withoutSurrogates.Replace(text)
	}
	var first *yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var next yaml.Node
		switch err := decoder.Decode(&next); {
		case errors.Is(err, io.EOF):
			return first, nil
		case err != nil:
			return nil, err
		case first == nil:
			first = next.Content[0]
		case next.Content[0].Tag != "!!null":
			return nil, errSecondDocument
		}
	}
}

// measure refuses a layout that is too deep, or whose aliases bring the file's count too high.
func (d document) measure(n *yaml.Node, depth int, inAlias bool, aliased *int) error {
	if n == nil {
		return nil
	}
	if depth > maxDepth {
		return tooDeep(d.before + n.Line)
	}
	if inAlias {
		if *aliased += 1 + len(n.Value)/64; *aliased > maxAliased {
			return fmt.Errorf("%w: aliases expand to more than %d values, at line %d", ErrTooLarge, maxAliased, d.before+n.Line)
		}
	}
	for _, child := range n.Content {
		if err := d.measure(child, depth+1, inAlias, aliased); err != nil {
			return err
		}
	}
	return d.measure(n.Alias, depth+1, true, aliased)
}

// place gives each part of a value its line. A part that the layout lacks gets that of what holds it.
func (d document) place(value any, layout *yaml.Node, at position) *Node {
	n := &Node{Line: at.line, Private: d.userData != nil && (layout == nil || at.compare(*d.userData) >= 0)}
	if layout == nil {
		layout = &yaml.Node{}
	}
	layout = cmp.Or(layout.Alias, layout)
	switch value := value.(type) {
	case map[string]any:
		entries := map[string]entry{}
		d.addEntries(entries, layout, value, false)
		n.Fields = make(map[string]*Node, len(value))
		for key, field := range value {
			e := entries[key]
			child := d.place(field, e.value, cmp.Or(e.at, at))
			child.Overrides, child.Variables = e.overrides, append(placeholdersIn(key), child.Variables...)
			n.Fields[key] = child
		}
	case []any:
		n.Items = make([]*Node, len(value))
		for i, item := range value {
			if written := lo.NthOrEmpty(layout.Content, i); written != nil {
				n.Items[i] = d.place(item, written, d.positionOf(written))
			} else {
				n.Items[i] = d.place(item, nil, at)
			}
		}
	default:
		n.Scalar = value
		n.Variables = placeholdersIn(n.Text())
		if layout.Style&yaml.LiteralStyle != 0 {
			n.textLine = d.before + layout.Line + 1
		}
	}
	return n
}

// entry is where a field is written.
type entry struct {
	at    position
	value *yaml.Node
	// merged says that it came by a merge key. Otherwise overrides is the line of the same key before it, if any.
	merged    bool
	overrides int
}

// addEntries finds where each of fields is written. As in kubectl, the last to set a key wins, be it a merge key.
func (d document) addEntries(entries map[string]entry, layout *yaml.Node, fields map[string]any, merged bool) {
	if layout = cmp.Or(layout.Alias, layout); layout.Kind == yaml.SequenceNode {
		for _, source := range slices.Backward(layout.Content) {
			d.addEntries(entries, source, fields, true)
		}
		return
	}
	for pair := range slices.Chunk(layout.Content, 2) {
		key, value := pair[0], pair[1]
		if key.Tag == "!!merge" {
			d.addEntries(entries, value, fields, true)
			continue
		}
		name, e := d.nameOf(cmp.Or(key.Alias, key), fields), entry{at: d.positionOf(key), value: value, merged: merged}
		if earlier := entries[name]; !merged && !earlier.merged {
			e.overrides = earlier.at.line
		}
		entries[name] = e
	}
}

// nameOf returns the name that a key has among fields. kubectl's reader respells some, such as yes and 010.
func (d document) nameOf(key *yaml.Node, fields map[string]any) string {
	if lo.HasKey(fields, key.Value) {
		return key.Value
	}
	written := key.Value
	if key.Style != 0 {
		written = string(lo.Must(json.Marshal(written)))
	}
	var alone map[string]any
	if encoded, err := readAsKubectl(written + ": 0"); err != nil || json.Unmarshal([]byte(d.unmask(string(encoded))), &alone) != nil {
		return key.Value
	}
	return lo.FirstOr(lo.Keys(alone), key.Value)
}
