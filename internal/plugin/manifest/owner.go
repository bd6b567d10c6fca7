package manifest

import (
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
)

// isKarpenters tells Karpenter's objects from the rest of a chart's, where other projects also have a NodePool.
func isKarpenters(root *Node) bool {
	apiVersion, kind := root.Field("apiVersion").Text(), root.Field("kind").Text()
	group, _, grouped := strings.Cut(apiVersion, "/")
	switch {
	case group == "karpenter.sh", group == "karpenter.k8s.aws", kind == "EC2NodeClass", kind == "AWSNodeTemplate":
		return true
	case kind == "NodePool":
		return !grouped && !HasPlaceholder(apiVersion) || strings.HasPrefix(group, "karpenter") ||
			root.Field("spec", "template", "spec", "nodeClassRef") != nil
	}
	return false
}

func restrictsVolumes(root *Node) bool {
	return root.Field("kind").Text() == "StorageClass" && root.Field("allowedTopologies") != nil
}

// holdsOurObject reports whether a text has one of Karpenter's objects at any depth, and not only a reference to one.
func holdsOurObject(text string) bool {
	return ourVersion.MatchString(text) && (strings.Contains(text, "nodeClassRef") || strings.Contains(text, "SelectorTerms"))
}

// worthParsing is a quick test that is false for most of a repository's files, and never for one that is checked.
func worthParsing(content string) bool {
	return slices.ContainsFunc([]string{"karpenter.", "NodePool", "EC2NodeClass", "AWSNodeTemplate", "allowedTopologies", "nodeClassRef", "amiSelectorTerms"},
		func(word string) bool { return strings.Contains(content, word) })
}

// respelled matches the ways in which YAML and JSON can hide a word from a search of the text: an escaped ASCII letter or
// dot, an escaped line break, and base64.
var respelled = regexp.MustCompile(`\\((x|u00|U000000)[2-7]|[\r\n])|!\S*binary`)

// owner is whose a document is, as far as text that does not parse can show.
type owner int

const (
	nobodys owner = iota
	someoneElses
	karpenters
)

var (
	anyKind         = regexp.MustCompile(`\bkind["']?\s*:`)
	outerKind       = regexp.MustCompile(`(?m)^["']?kind\W{1,6}(\w*)`)
	ourVersion      = regexp.MustCompile(`apiVersion\W{1,6}karpenter\.(sh|k8s\.aws)`)
	ourOuterVersion = regexp.MustCompile(`(?m)^["']?` + ourVersion.String())
)

func kindOf(document string) string { return lo.LastOrEmpty(outerKind.FindStringSubmatch(document)) }

func ownerOf(document string) owner {
	if ourOuterVersion.MatchString(document) {
		return karpenters
	}
	found := nobodys
	for _, match := range outerKind.FindAllStringSubmatch(document, -1) {
		switch kind := match[1]; {
		case kind == "EC2NodeClass", kind == "AWSNodeTemplate", kind == "NodePool" && strings.Contains(document, "nodeClassRef"):
			return karpenters
		case !strings.HasSuffix(kind, "List"):
			found = someoneElses
		}
	}
	// An indented apiVersion counts in a list or in JSON, but not inside another kind, such as a ConfigMap.
	if found == nobodys && ourVersion.MatchString(document) {
		return karpenters
	}
	return found
}
