// Package manifest finds and reads Karpenter's manifests, also inside Terraform, templates and charts' values. It reads
// YAML and JSON with kubectl's reader, adds each value's line, and
// tolerates placeholders, such as ${NAME}, that a later step will fill in.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/plumbline/plumbline/internal/text"
)

// The limits on input. docs/cli.md states them.
const (
	maxBytes = 8 << 20
	maxDepth = 100
	// maxValues bounds memory: parsing takes some 400 bytes for a value that may be two bytes of text.
	maxValues      = 400_000
	maxValuesInAll = 2_000_000
	// maxAliased bounds the values that aliases may add. A string counts once more for each 64 bytes.
	maxAliased = 100_000
)

// ErrTooLarge is wrapped by the error for input that is over a limit.
var ErrTooLarge = errors.New("refused")

// SyntaxError is a document that does not parse.
type SyntaxError struct {
	Line  int
	Cause string
	// Templated says that it is a template whose conditions, loops or inserted lines keep it from being read.
	Templated bool
	owner     owner
	// kind is the one that the text names, or "".
	kind string
}

func (e *SyntaxError) Error() string { return fmt.Sprintf("line %d: %s", e.Line, e.Cause) }

// File is what was read from one input.
type File struct {
	// Objects are the documents that have a kind, with lists replaced by their items.
	Objects []*Node
	// Broken are the documents that did not parse. They do not hide the others.
	Broken []*SyntaxError
	// kindless are the other documents, such as a chart's values.
	kindless []*Node
	values   int
}

// brokenOfKarpenter leaves out the broken documents of other projects.
func (f File) brokenOfKarpenter() []*SyntaxError {
	// Between Karpenter's objects, a broken document with no kind is probably a piece of one of them.
	hasOurs := slices.ContainsFunc(f.Objects, isKarpenters)
	return lo.Filter(f.Broken, func(e *SyntaxError, _ int) bool {
		return e.owner == karpenters || e.owner == nobodys && hasOurs && !e.Templated
	})
}

// readText stops one byte past the limit.
func readText(r io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(text.Decode(r), maxBytes+1))
	return string(data), err
}

func parse(content string) (File, error) {
	file := File{values: countValues(content)}
	if len(content) > maxBytes {
		return File{}, fmt.Errorf("%w: larger than %d MiB; split it into several files", ErrTooLarge, maxBytes>>20)
	}
	if file.values > maxValues {
		return File{}, fmt.Errorf("%w: it has more than %d values; split it into several files", ErrTooLarge, maxValues)
	}
	aliased := 0
	for _, document := range split(content) {
		// Finding an error's exact line parses the document many times, so a file gets that for its first errors only.
		document.searchable = lo.Ternary(len(file.Broken) < 3, 256<<10, 4<<10)
		root, err := document.parse(&aliased)
		if broken, ok := errors.AsType[*SyntaxError](err); ok {
			broken.owner, broken.kind = ownerOf(document.text), kindOf(document.text)
			if broken.Templated && holdsOurObject(document.text) {
				broken.owner = karpenters
			}
			file.Broken = append(file.Broken, broken)
		} else if err != nil {
			return File{}, err
		} else if root != nil {
			file.add(root)
		}
	}
	file.values += aliased
	return file, nil
}

// countValues estimates a text's fields and items without parsing it, since the parser cannot be stopped half way.
// Each of them needs one of these marks.
func countValues(content string) (count int) {
	for _, mark := range []string{",", ":", "?", "[", "{", "- ", "-\t", "-\n", "-\r", "-\u0085", "-\u2028", "-\u2029"} {
		count += strings.Count(content, mark)
	}
	return count
}

func (f *File) add(n *Node) {
	switch items, isList := unpack(n); {
	case isList:
		n = &Node{Items: items}
	case n.Field("kind").Text() != "":
		f.Objects = append(f.Objects, n)
	case strings.HasPrefix(n.Field("apiVersion").Text(), "karpenter."):
		f.Objects = append(f.Objects, n) // so that the missing kind can be reported
	case n.Fields != nil:
		f.kindless = append(f.kindless, n)
	}
	for _, item := range n.Items {
		f.add(item)
	}
}

// document is part of a file.
type document struct {
	text string
	// before is the number of lines that precede it.
	before int
	// searchable is the most text in which to search for the line of an error.
	searchable int
	isJSON     bool
	// masked has the placeholders that were taken out of text, by what stands for each.
	masked map[string]string
	// userData is where that starts, once the text has been read. It is nil if there is none.
	userData *position
}

var (
	separator  = regexp.MustCompile(`(?m)^---[ \t]*(#.*)?\r?(\n|\z)`)
	directives = regexp.MustCompile(`^(([%#].*)?\r?\n)*$`)
)

// split cuts at "---" before parsing, as kubectl does.
func split(content string) []document {
	var documents []document
	start, before := 0, 0
	for _, at := range separator.FindAllStringIndex(content, -1) {
		// Directives belong to the document after them.
		if part := content[start:at[0]]; !directives.MatchString(part) {
			documents = append(documents, splitJSON(part, before)...)
		}
		before += strings.Count(content[start:at[1]], "\n")
		start = at[1]
	}
	return append(documents, splitJSON(content[start:], before)...)
}

// splitJSON cuts JSON values that follow each other. Any other text is one document.
func splitJSON(text string, before int) []document {
	whole := []document{{text: text, before: before}}
	if !yaml.IsJSONBuffer([]byte(text)) {
		return whole
	}
	var documents []document
	for decoder, end := json.NewDecoder(strings.NewReader(text)), 0; ; {
		var value json.RawMessage
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			return whole
		}
		start := int(decoder.InputOffset()) - len(value)
		before += strings.Count(text[end:start], "\n")
		end = start + len(value)
		documents = append(documents, document{text: text[start:end], before: before, isJSON: true})
		before += strings.Count(text[start:end], "\n")
	}
}

func tooDeep(line int) error {
	return fmt.Errorf("%w: line %d is nested more than %d levels deep", ErrTooLarge, line, maxDepth)
}
