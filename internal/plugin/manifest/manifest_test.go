package manifest_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/plumbline/plumbline/internal/plugin/manifest"
)

func read(content string) (manifest.File, error) { return manifest.Parse(content) }

// readByKubectl reads a whole file as kubectl's resource builder does.
func readByKubectl(content string) (objects []any) {
	for decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(content), 4096); ; {
		var raw runtime.RawExtension
		err := decoder.Decode(&raw)
		if errors.Is(err, io.EOF) {
			return objects
		}
		if lo.Must0(err); len(raw.Raw) > 0 {
			var object map[string]any
			lo.Must0(utiljson.Unmarshal(raw.Raw, &object))
			objects = append(objects, object)
		}
	}
}

func TestValuesAreWhatKubectlWouldSend(t *testing.T) {
	const document = `kind: Test
scalars: [yes, "yes", off, ~, 010, 0x1f, 1.5, 1e3, 2024-01-02, 1:30, "7", !!str no, 10%]
base: &base {a: 1, b: [x]}
more: &more {a: 2, c: 3}
merged: {<<: [*base, *more], b: own}
1: number
empty: {list: [], map: {}, nothing: }
text: |
  --- not a separator
`
	files := []string{`{"kind": "A", "n": [1.0, 1e2, 12345678901234567890], "s": "\/\ud83d\ude00"} {"kind": "B", "a": 1, "a": 2}`, "kind: A\nagain: 1\nagain: 2"}
	for _, ending := range []string{
		"", "userData: |\n  echo", "userData: >\n  a\n  b", "userData: |+\n  a\n\n  ", "userData: |-\n  a", "userData: |\n  a\n---\nkind: B",
		"late: {a: own, <<: *base}", "twice: {<<: *base, <<: *more}", "keys: {yes: 1, 010: 2, 1.50: 3, 2024-01-02: 4}",
		"numbers: [1.0, 0o17, 1_000, +1, 0b11, 1e400, 18446744073709551615, -0.0, !!float 1]", "bytes: !!binary aGk=", "tagged: !other 1",
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			for _, last := range []string{"", "\n"} {
				files = append(files, strings.ReplaceAll(document+ending+last, "\n", newline))
			}
		}
	}
	for _, content := range files {
		values := lo.Map(lo.Must(read(content)).Objects, func(n *manifest.Node, _ int) any { return n.Value(nil) })
		NewWithT(t).Expect(values).To(Equal(readByKubectl(content)), "%q", content)
	}
}

func TestAValueHasTheLineThatItCameFrom(t *testing.T) {
	object := lo.Must(read("kind: A\nbase: &base\n  a: 1\n  b: 1\nlate:\n  a: 2\n  <<: *base\n  b: 2\n  yes: 3")).Objects[0]
	NewWithT(t).Expect(object.Field("late").Fields).To(Equal(map[string]*manifest.Node{
		"a": {Line: 3, Scalar: int64(1)}, "b": {Line: 8, Scalar: int64(2)}, "true": {Line: 9, Scalar: int64(3)},
	}))
}

func TestLinesCountFromTheStartOfTheFile(t *testing.T) {
	g := NewWithT(t)
	file := lo.Must(read("---\n# empty\n--- # second\nkind: A\nspec:\n  list:\n    - a.b/c: 1\n---\n{\n\t\"kind\": \"B\",\n\t\"s\": \"\\ud83d\\ude00\"\n}\n{\"kind\": \"C\"}"))
	g.Expect(file.Broken).To(BeEmpty())
	g.Expect(file.Objects).To(HaveExactElements(HaveField("Line", 4), HaveField("Line", 9), HaveField("Line", 13)))
	for path, line := range map[string]int{"spec.list[0].a.b/c": 7, "spec.list[0][a.b/c]": 7, "spec.list[4]": 6, "spec.absent": 5} {
		n, _ := file.Objects[0].Find(path)
		g.Expect(n.Line).To(Equal(line), path)
	}
	g.Expect(file.Objects[1].Field("s")).To(And(HaveField("Line", 11), HaveField("Scalar", "\U0001F600")))
}

func TestVariablesSurviveFlowStyle(t *testing.T) {
	g := NewWithT(t)
	object := lo.Must(read("kind: A\nzones: [${A}, x-${B:-1,2}]\ntags: {k/${C}: $D}")).Objects[0]
	g.Expect(object.Field("zones").Value(nil)).To(Equal([]any{"${A}", "x-${B:-1,2}"}))
	g.Expect(object.Field("tags", "k/${C}").Variables).To(Equal([]string{"${C}", "$D"}))
}

func TestEachFormOfPlaceholderIsKeptAsText(t *testing.T) {
	for _, form := range []string{
		"{{ .Values.a | default \"b\" }}", "{{a}}", "${{ vars.A }}", "${jsonencode({a = 1})}", "$${A}", "$(A)", "$zone", "<%= a %>", "((a))",
		"<<ZONE>>", "<your zone>", "%ZONE%", "@ZONE@", "__ZONE__",
	} {
		object := lo.Must(read("kind: A\nblock: " + form + "\nflow: [a-" + form + "]")).Objects[0]
		NewWithT(t).Expect([]*manifest.Node{object.Field("block"), object.Field("flow").Items[0]}).To(HaveExactElements(
			HaveField("Scalar", form), HaveField("Scalar", "a-"+form)))
		NewWithT(t).Expect(object.Field("block").Variables).To(ConsistOf(form))
	}
}

func TestEscapesInsideAPlaceholderAreReadAsKubectlReadsThem(t *testing.T) {
	object := lo.Must(read(`{kind: A, script: "echo ${A:-\"b\"} $(printf 'a\tb')"}`)).Objects[0]
	NewWithT(t).Expect(object.Field("script").Text()).To(Equal("echo ${A:-\"b\"} $(printf 'a\tb')"))
}

func TestABrokenDocumentGetsItsOwnLineAndHidesNoOther(t *testing.T) {
	for broken, want := range map[string]string{
		"a:\n  b: 1\n  c:\n    d: 1\n   e: 2\nf: 1": "line 7: did not find expected key",
		"a:\n  b: 1\n\tc: 2":                        "line 5: found a tab character",
		"a: 1\nb: \"open\nc: 2":                     "line 4: found unexpected end of stream",
		"a: 1\nb: *nowhere\nc: 2":                   "line 4: a value starts with *, and names no anchor",
		"a:\n\tb: 1":                                "line 4: found character that cannot start any token (the line is indented with a tab",
		"a:\u00a0x\nb: 1":                           "line 4: mapping values are not allowed in this context (this line or the one before has a no-break space",
		"```yaml\na: 1":                             "line 3: found character that cannot start any token (the line is a Markdown fence)",
		"a: 1\nb: x: y":                             "line 4: mapping values are not allowed",
		"a: 1\nb: \x1b":                             "line 4: control characters are not allowed",
		"a: 1\nb: caf\xe9 x":                        "line 4: invalid trailing UTF-8 octet",
		"a: 1\nb: .inf\nc: 2":                       "line 4: JSON has no infinite number",
		"a: 1\nb: !!int x\nc: 2":                    "line 4: a value is not of the type",
		"a: 1\n--- b: 2":                            "line 4: mapping values are not allowed",
		"a: 1\n--- {b: 2}":                          "line 4: kubectl stops reading here",
		"a: 1\nb: {[x]: y}":                         "line 4: a key must be a string",
		"{\n\"a\": 1,\n\"b\": [1}\n}":               "line 5: did not find expected ',' or ']'",
	} {
		g := NewWithT(t)
		file := lo.Must(read("kind: A\n---\n" + broken + "\n---\nkind: B"))
		g.Expect(file.Broken).To(ConsistOf(MatchError(HavePrefix(want))))
		g.Expect(file.Objects).To(HaveLen(2))
	}
}

func TestInputOverALimitIsRefused(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	for _, c := range []struct{ content, want string }{
		{strings.Repeat("#", 8<<20+1), "larger than 8 MiB"},
		{"[" + strings.Repeat("1,", 3_500_000) + "1]", "more than 400000 values"},
		{"a:\n" + strings.Repeat("- b\n", 1_750_000), "more than 400000 values"},
		{bomb, "aliases expand"},
		{"a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", 1000) + "]", "aliases expand"},
		{"a: &a [*a]", "more than 100 levels"},
		{"a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "more than 100 levels"},
		{"a: " + strings.Repeat("[", 100_000), "more than 100 levels"},
		{strings.Repeat(`{"a":`, 100_000), "more than 100 levels"},
	} {
		NewWithT(t).Expect(read(c.content)).Error().To(And(MatchError(manifest.ErrTooLarge), MatchError(ContainSubstring(c.want))))
	}
}
