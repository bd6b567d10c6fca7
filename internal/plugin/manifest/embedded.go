package manifest

// An embedded object is one that another tool will take out of its file: Terraform, a template engine, or a chart.

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Tool names what turns a draft into a manifest.
type Tool int

const (
	Templating Tool = iota + 1
	Terraform
	Helm
)

// Fix says how to get the manifest from the tool.
func (t Tool) Fix() string {
	switch t {
	case Terraform:
		return "Have Terraform write the manifest out, as with an output or a local_file, and pass that with -f."
	case Helm:
		return "Render it, and pass the result: helm template DIR | kubectl plumbline check -f -"
	}
	return "Render it, and pass the result with -f -."
}

// Draft is an embedded object, with a placeholder for each value that is not known yet. It can be checked, but not
// planned: only its tool knows what will be applied, and whether.
type Draft struct {
	Object
	Tool Tool
	// Converted says that strings, numbers and booleans may be converted to the type that the schema asks for, as
	// Terraform's kubernetes_manifest does.
	Converted bool
}

var draftReasons = map[Tool]string{
	Templating: "It is a template of a Karpenter object, whose fields are not known until it is rendered.",
	Terraform:  "It is a Karpenter object in Terraform, which decides what is applied.",
	Helm:       "It is a Karpenter object among the values for a chart or another tool, which decides what is applied.",
}

// maxEmbedding bounds texts within texts, each of which is parsed again.
const maxEmbedding = 5

var (
	// startsAsManifest tells YAML and JSON from a script or prose that quotes a manifest.
	startsAsManifest = regexp.MustCompile(`\A(\s*(#|\{\{|\{%|[$%]\{).*\n)*\s*(---|%YAML|- |[{\[]|["']?[\w./-]+["']? *:(\s|$))`)
	valuesKey        = regexp.MustCompile(`^values(Object|Inline|Content)?$`)
	// notSearched holds user data, or text about objects.
	notSearched = regexp.MustCompile(`(?i)user[-_ ]?data|^(annotations|description)$`)
)

// surroundings are what is known of the place where an object is found.
type surroundings struct {
	tool      Tool
	converted bool
	// partial says why an object here may be only a part of one. It is empty if objects here are whole.
	partial string
	// inValues says that this is a chart's values, which may describe an object in a form of their own.
	inValues bool
	depth    int
}

// extractor collects the embedded objects of one file.
type extractor struct {
	file    string
	unread  []Unread
	broken  []*SyntaxError
	storage []Object
	values  int
	// sawObject says that there was a Kubernetes object of any kind.
	sawObject, sawSettings bool
	err                    error
}

func (x *extractor) skip(line int, reason, fix string) {
	x.unread = append(x.unread, Unread{File: x.file, Line: line, Reason: reason, Fix: fix})
}

func (x *extractor) draft(root *Node, in surroundings) {
	if in.partial != "" {
		x.skip(root.Line, in.partial, "Pass the object that results from it with -f.")
		return
	}
	x.unread = append(x.unread, Unread{
		File: x.file, Line: root.Line, Reason: draftReasons[in.tool], Fix: in.tool.Fix(),
		Draft: &Draft{Object{x.file, root}, in.tool, in.converted},
	})
}

// searchText reads a text that may be a manifest, or a chart's values.
func (x *extractor) searchText(e excerpt, in surroundings) {
	if x.err != nil || !worthParsing(e.text) {
		return
	}
	if in.depth++; in.depth > maxEmbedding || !startsAsManifest.MatchString(e.text) {
		line, counted := 1, 0
		for _, at := range ourVersion.FindAllStringIndex(e.text, -1) {
			line, counted = line+strings.Count(e.text[counted:at[0]], "\n"), at[0]
			x.skip(e.origin(line).line, "It is a Karpenter object inside a script or other text.", "Move it to a manifest of its own.")
		}
		return
	}
	file, err := parse(e.text)
	if err != nil {
		x.err = fmt.Errorf("in the text that starts at line %d: %w", e.origin(1).line, err)
		return
	}
	e.relocate(file)
	x.values += file.values
	for _, root := range file.Objects {
		switch x.sawObject = true; {
		case isKarpenters(root):
			x.draft(root, in)
		case restrictsVolumes(root) && in.partial == "":
			x.storage = append(x.storage, Object{x.file, root})
		}
	}
	x.searchDocuments(file, in)
	for _, broken := range file.brokenOfKarpenter() {
		if broken.Templated || e.uncertain || in.partial != "" {
			x.skip(broken.Line, draftReasons[Templating], in.tool.Fix())
		} else {
			x.broken = append(x.broken, broken)
		}
	}
}

// searchDocuments looks inside the documents that are not Karpenter's objects themselves.
func (x *extractor) searchDocuments(file File, in surroundings) {
	in.tool = cmp.Or(in.tool, Helm)
	for _, root := range file.Objects {
		if !isKarpenters(root) {
			x.searchFields(root, in)
		}
	}
	// A text that Terraform holds may be a piece that it joins to an object elsewhere.
	in.inValues = in.inValues || in.tool != Terraform
	for _, root := range file.kindless {
		x.searchValue(root, in)
	}
}

func (x *extractor) searchValue(n *Node, in surroundings) {
	switch {
	case isWholeObject(n):
		unmarkUserData(n)
		x.draft(n, in)
	case x.noteSettings(n, in):
	case n.Fields != nil:
		x.searchFields(n, in)
	case ourVersion.MatchString(n.Text()):
		x.searchText(excerptOf(n), in)
	}
	for _, item := range n.Items {
		x.searchValue(item, in)
	}
}

// noteSettings reports whether a chart will make an object from the map. One note is enough for a file.
func (x *extractor) noteSettings(n *Node, in surroundings) bool {
	if !in.inValues || in.partial != "" || !isSettings(n) {
		return false
	}
	if !x.sawSettings {
		x.skip(n.Line, "It has settings for a Karpenter object, in a form that only its chart or template can read.", in.tool.Fix())
	}
	x.sawSettings = true
	return true
}

func (x *extractor) searchFields(n *Node, in surroundings) {
	if n.Field("kind").Text() != "" && n.Field("apiVersion") != nil {
		in.partial, in.inValues = "It is a Karpenter object inside an object of another kind, which may fill it in or only match against it.", false
	}
	for _, key := range slices.Sorted(maps.Keys(n.Fields)) {
		if !notSearched.MatchString(key) {
			x.searchValue(n.Fields[key], in.under(key))
		}
	}
}

func (in surroundings) under(key string) surroundings {
	switch {
	case strings.HasPrefix(key, "patch"), strings.HasSuffix(key, "Patches"):
		in.partial = "It is a patch, and not a whole object."
	case valuesKey.MatchString(key):
		in.partial, in.inValues = "", true
	}
	return in
}

// isWholeObject tells an object from a reference to one, which has no spec.
func isWholeObject(n *Node) bool {
	return n.Field("apiVersion") != nil && n.Field("kind") != nil && n.Field("spec") != nil && isKarpenters(n)
}

// isSettings reports whether a map has fields that only Karpenter's objects have.
func isSettings(n *Node) bool {
	if n.Field("nodeClassRef") != nil || n.Field("amiSelectorTerms") != nil {
		return true
	}
	requirements := n.Field("requirements")
	return requirements != nil && slices.ContainsFunc(requirements.Items, func(item *Node) bool {
		return strings.HasPrefix(item.Field("key").Text(), "karpenter.")
	})
}

// unmarkUserData clears an object that is private only because another's user data comes before it in its document.
func unmarkUserData(root *Node) {
	if !root.Field("kind").Private || !root.Field("spec").Private {
		return
	}
	for path, n := range root.All() {
		if notSearched.MatchString(path) || strings.Contains(n.Text(), "\n") {
			return
		}
	}
	for _, n := range root.All() {
		n.Private = false
	}
}
