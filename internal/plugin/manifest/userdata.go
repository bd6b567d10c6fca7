package manifest

// User data holds secrets, and is never printed. A line of it that has lost its indentation ends the text, and YAML
// takes that line and those after it for fields. So whatever a document has from there on may be user data.

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"go.yaml.in/yaml/v3"
)

// NotQuoted ends a message about a key that Printable leaves out.
const NotQuoted = "It is not quoted, as it may be user data that has lost its indentation."

var userDataKey = regexp.MustCompile(`(?i)^user[-_ ]?data$`)

// findUserData returns where user data starts in a layout, or nil. parent is the key that leads to n.
func (d document) findUserData(n *yaml.Node, parent string) (*position, error) {
	if n == nil || parent == "annotations" {
		return nil, nil
	}
	if n.Kind != yaml.MappingNode {
		for _, item := range n.Content {
			if start, err := d.findUserData(item, ""); start != nil || err != nil {
				return start, err
			}
		}
		return nil, nil
	}
	for pair := range slices.Chunk(n.Content, 2) {
		start, err := d.userDataInField(pair[0], pair[1], parent)
		if err != nil {
			return nil, err
		}
		if start != nil {
			return start, d.refuseRepeatedKey(n, *start)
		}
	}
	return nil, nil
}

// userDataInField takes any text under | for user data, since its key may be misspelled.
func (d document) userDataInField(key, value *yaml.Node, parent string) (*position, error) {
	named, isText := userDataKey.MatchString(key.Value), value.Style&yaml.LiteralStyle != 0
	freeForm := parent == "tags" || parent == "labels"
	switch {
	case freeForm && named && isText:
		return nil, &SyntaxError{Line: d.before + key.Line, Cause: "user data is indented under " + parent}
	case !freeForm && (named || isText):
		return new(d.positionOf(key)), nil
	}
	return d.findUserData(value, key.Value)
}

// holdsClass tells whether a document is an EC2NodeClass, or a list with one.
func holdsClass(value any) bool {
	fields, _ := value.(map[string]any)
	kind, _ := fields["kind"].(string)
	items, _ := fields["items"].([]any)
	return strings.HasPrefix(kind, "EC2NodeClass") || slices.ContainsFunc(items, holdsClass)
}

var keyInText = regexp.MustCompile(`(?i)(^|\s)user[-_ ]?data\s*:`)

// refuseSwallowedKey fails where a quote that was left open has made user data a part of another field's value. Checks
// quote values whole and in pieces, so none may see that one.
func (d document) refuseSwallowedKey(n *yaml.Node, lines []string) error {
	if n.Kind == yaml.ScalarNode && n.Style&yaml.LiteralStyle == 0 && keyInText.MatchString(n.Value) {
		// Words on the value's own first line were written there on purpose.
		if !strings.Contains(lo.NthOrEmpty(lines, n.Line-1), strings.TrimSpace(keyInText.FindString(n.Value))) {
			return &SyntaxError{Line: d.before + n.Line, Cause: "the value that starts here runs on over userData; close its quote"}
		}
	}
	for i, child := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 1 && userDataKey.MatchString(n.Content[i-1].Value) {
			continue
		}
		if err := d.refuseSwallowedKey(child, lines); err != nil {
			return err
		}
	}
	return nil
}

// refuseRepeatedKey fails where a line of user data may have taken the place of a field. Any value of the object, even
// its kind or its name, could then be user data.
func (d document) refuseRepeatedKey(mapping *yaml.Node, userData position) error {
	first := map[string]position{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		here := d.positionOf(pair[0])
		other, repeated := first[pair[0].Value]
		if !repeated {
			first[pair[0].Value] = here
		} else if here.compare(userData) > 0 && pair[0].Tag != "!!merge" {
			if other.compare(userData) > 0 {
				here, other = other, here
			}
			return &SyntaxError{Line: here.line, Cause: fmt.Sprintf(
				"this key is also at line %d; indent it if it is user data, or put --- before it if it starts another object", other.line)}
		}
	}
	return nil
}

// Printable cuts a path, as Find takes it, before the first key that may be user data, and reports whether all of it is
// left. A key for which isFieldName is true is safe anywhere.
func (n *Node) Printable(path string, isFieldName func(string) bool) (printable string, whole bool) {
	at, rest := n, path
	for rest != "" {
		child, after := at.step(rest)
		if child == nil {
			break
		}
		key := strings.TrimPrefix(rest[:len(rest)-len(after)], ".")
		if at.Items == nil && child.Private && !isFieldName(strings.Trim(key, "[]")) {
			return strings.TrimSuffix(path, rest), false
		}
		at, rest = child, after
	}
	// What is left is not in the manifest, such as a required field, or is a key that a path cannot spell.
	for key := range strings.SplitSeq(rest, ".") {
		if key != "" && !isFieldName(key) && n.holdsPrivate() {
			return strings.TrimSuffix(path, rest), false
		}
	}
	return path, true
}

func (n *Node) holdsPrivate() bool {
	for _, child := range n.All() {
		if child.Private {
			return true
		}
	}
	return false
}
