package manifest

import (
	"encoding/json"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// readAsKubectl is the call by which kubectl reads a file. Every value comes from here, since YAML parsers disagree on
// merge keys, booleans and the end of a file, and a value that differs in any way changes a hash.
func readAsKubectl(text string) (json.RawMessage, error) {
	var value json.RawMessage
	if err := yaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096).Decode(&value); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	return value, nil
}

// parse first reads the text as it stands, so that whatever kubectl accepts gives exactly kubectl's values. It returns
// nil for an empty document. aliased counts what aliases have added to the file so far.
func (d document) parse(aliased *int) (*Node, error) {
	if strings.Contains(d.text, " #") {
		if at := commentedValue.FindStringIndex(d.text); at != nil {
			return nil, d.template(at[0])
		}
	}
	root, err := d.read(aliased)
	if _, failed := errors.AsType[unparsed](err); !failed {
		return root, err
	}
	if at := statement.FindStringIndex(d.text); at != nil {
		return nil, d.template(at[0])
	}
	masked := d.masking(d.text)
	root, err = masked.read(aliased)
	failure, failed := errors.AsType[unparsed](err)
	if !failed {
		return root, err
	}
	// If it parses without the lines that a template inserts, then they are all that is wrong.
	if at := placeholderLine.FindStringIndex(d.text); at != nil {
		if _, err := d.masking(placeholderLine.ReplaceAllString(d.text, "")).read(aliased); err == nil {
			return nil, d.template(at[0])
		}
	}
	return nil, masked.locate(failure)
}

// read takes the layout first, because only that shows what aliases would cost before they are expanded.
func (d document) read(aliased *int) (*Node, error) {
	layout, err := d.layout(d.text)
	if err != nil && !d.isJSON {
		return nil, unparsed{err, func(text string) error { _, err := d.layout(text); return err }}
	}
	if err := d.measure(layout, 0, false, aliased); err != nil {
		return nil, err
	}
	encoded, err := readAsKubectl(d.text)
	if err != nil {
		return nil, unparsed{err, func(text string) error { _, err := readAsKubectl(text); return err }}
	}
	if len(encoded) == 0 {
		return nil, nil
	}
	var value any
	if err := utiljson.Unmarshal([]byte(d.unmask(string(encoded))), &value); err != nil {
		return nil, &SyntaxError{Line: d.before + 1, Cause: "a number is too large"}
	}
	if d.userData, err = d.findUserData(layout, ""); err != nil {
		return nil, err
	}
	// JSON has no text of several lines, and another project's object may hold a whole manifest in one.
	if layout != nil && !d.isJSON && holdsClass(value) {
		if err := d.refuseSwallowedKey(layout, strings.Split(d.text, "\n")); err != nil {
			return nil, err
		}
	}
	start := position{line: d.before + 1}
	if layout != nil {
		start = d.positionOf(layout)
	} else {
		d.userData = &start // JSON that is not YAML too has no layout, so user data could be anywhere in it
	}
	return d.place(value, layout, start), nil
}

func (d document) template(offset int) error {
	return &SyntaxError{Line: d.before + 1 + strings.Count(d.text[:offset], "\n"), Cause: "this is a template", Templated: true}
}

// In a flow collection, such as [${ZONE}], a placeholder's braces would be syntax. So while the parsers run, each one
// is replaced by its number between two private-use characters.
var mask = regexp.MustCompile("\uE000[0-9]+\uE001")

// masking returns the document with another text, whose placeholders are masked.
func (d document) masking(text string) document {
	d.masked = map[string]string{}
	d.text = placeholder.ReplaceAllStringFunc(text, func(name string) string {
		token := "\uE000" + strconv.Itoa(len(d.masked)) + "\uE001"
		d.masked[token] = name
		return token
	})
	return d
}

// unmask puts the placeholders back in a text of JSON.
func (d document) unmask(encoded string) string {
	if len(d.masked) == 0 {
		return encoded
	}
	return mask.ReplaceAllStringFunc(encoded, func(token string) string {
		name, ok := d.masked[token]
		if !ok {
			return token
		}
		quoted, _ := json.Marshal(name) // a string always encodes
		return string(quoted[1 : len(quoted)-1])
	})
}
