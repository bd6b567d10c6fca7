package manifest

// A template is read as if each condition held. The fields that only an else branch has are then not missing.

import (
	"maps"
	"regexp"
	"slices"

	"github.com/samber/lo"
)

// elseBranch is the text that a template has if the condition at a line of its file does not hold.
type elseBranch struct {
	line int
	text string
}

// anyKey stands for the keys that a placeholder with a line to itself may bring.
const anyKey = "*"

var plainKey = regexp.MustCompile(`(?m)(?:^[ \t-]*|[{,] *)["']?(\w+)["']? *:`)

// noteElseBranches gives the keys of each branch to the nodes on the last line before its condition. A map that the
// branch adds to is one of those, or holds them.
func noteElseBranches(roots []*Node, branches []elseBranch) {
	if len(branches) == 0 {
		return
	}
	byLine := map[int][]*Node{}
	for _, root := range roots {
		for _, n := range root.All() {
			byLine[n.Line] = append(byLine[n.Line], n)
		}
	}
	lines := slices.Sorted(maps.Keys(byLine))
	for _, branch := range branches {
		after, _ := slices.BinarySearch(lines, branch.line+1)
		if after == 0 || holdsOurObject(branch.text) {
			continue
		}
		keys := lo.Map(plainKey.FindAllStringSubmatch(branch.text, -1), func(match []string, _ int) string { return match[1] })
		if placeholderLine.MatchString(branch.text) {
			keys = append(keys, anyKey)
		}
		for _, n := range byLine[lines[after-1]] {
			n.elseKeys = append(n.elseKeys, keys...)
		}
	}
}

// MayGet reports whether an else branch of a template may give the node a field with this key. A null node may get
// all of its value from one.
func (n *Node) MayGet(key string) bool {
	isNull := n.Fields == nil && n.Items == nil && n.Scalar == nil
	return isNull && len(n.elseKeys) > 0 || n.endsBefore(key)
}

func (n *Node) endsBefore(key string) bool {
	inner := func(child *Node) bool { return child.endsBefore(key) }
	return slices.Contains(n.elseKeys, key) || slices.Contains(n.elseKeys, anyKey) || slices.ContainsFunc(n.Items, inner) || slices.ContainsFunc(lo.Values(n.Fields), inner)
}
