package manifest

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Node is a value in a manifest, with its line. Aliases and merge keys are already expanded.
type Node struct {
	// Line counts from 1. For the value of a field, it is the line of the key.
	Line int
	// Exactly one of Fields, Items and Scalar is set, or none for null.
	Fields map[string]*Node
	Items  []*Node
	Scalar any
	// Variables are the placeholders in a scalar, or in the key that leads to this node.
	Variables []string
	// Overrides is the line of an earlier field with the same key, which this one hides.
	Overrides int
	// Private says that the node may be user data. Print neither its value nor, but through Printable, its key.
	Private bool
	// Conditional says that a template has the node only under a condition.
	Conditional bool
	// elseKeys are the keys in the else branches that follow its line.
	elseKeys []string
	// textLine is the first line of a text under |, or 0.
	textLine int
}

// Field returns the node at a path of keys, or nil. It may be called on nil.
func (n *Node) Field(keys ...string) *Node {
	for _, key := range keys {
		if n == nil {
			return nil
		}
		n = n.Fields[key]
	}
	return n
}

// Text returns the node's string, or "" if it is nil or anything else.
func (n *Node) Text() string {
	if n == nil {
		return ""
	}
	text, _ := n.Scalar.(string)
	return text
}

// Value returns what encoding/json would, with whole numbers as int64. Where replace returns true, its value stands in
// for the node. replace may be nil.
func (n *Node) Value(replace func(*Node) (any, bool)) any {
	if replace != nil {
		if value, ok := replace(n); ok {
			return value
		}
	}
	switch {
	case n.Fields != nil:
		fields := make(map[string]any, len(n.Fields))
		for key, child := range n.Fields {
			fields[key] = child.Value(replace)
		}
		return fields
	case n.Items != nil:
		items := make([]any, len(n.Items))
		for i, child := range n.Items {
			items[i] = child.Value(replace)
		}
		return items
	}
	return n.Scalar
}

// All yields the node and everything under it, each with its path.
func (n *Node) All() iter.Seq2[string, *Node] {
	return func(yield func(string, *Node) bool) { n.walk("", yield) }
}

func (n *Node) walk(path string, yield func(string, *Node) bool) bool {
	if !yield(strings.TrimPrefix(path, "."), n) {
		return false
	}
	for _, key := range slices.Sorted(maps.Keys(n.Fields)) {
		step := "." + key
		if strings.ContainsAny(key, "./") {
			step = "[" + key + "]"
		}
		if !n.Fields[key].walk(path+step, yield) {
			return false
		}
	}
	for i, item := range n.Items {
		if !item.walk(path+"["+strconv.Itoa(i)+"]", yield) {
			return false
		}
	}
	return true
}

// Find follows a path such as spec.terms[1].id as far as it exists, and reports whether that was to its end.
// Kubernetes writes a key that holds dots both as [key] and as .key, so the path cannot be split in advance.
func (n *Node) Find(path string) (deepest *Node, found bool) {
	if path == "" {
		return n, true
	}
	child, rest := n.step(path)
	if child == nil {
		return n, false
	}
	return child.Find(rest)
}

func (n *Node) step(path string) (child *Node, rest string) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		key, rest, _ := strings.Cut(inner, "]")
		if index, err := strconv.Atoi(key); err == nil && index >= 0 && index < len(n.Items) {
			return n.Items[index], rest
		}
		return n.Fields[key], rest
	}
	path = strings.TrimPrefix(path, ".")
	for end := len(path); end > 0; end = strings.LastIndexAny(path[:end], ".[") {
		if child := n.Fields[path[:end]]; child != nil {
			return child, path[end:]
		}
	}
	return nil, ""
}
