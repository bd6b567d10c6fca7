package manifest

import (
	"regexp"
	"strconv"
	"strings"
)

// excerpt is a text that was taken out of a file, or rendered from it.
type excerpt struct {
	text string
	// origins has an entry for each line of text.
	origins []origin
	// uncertain says that the real text may have another shape, so that a syntax error proves nothing.
	uncertain bool
	// otherwise has what a template's text leaves out.
	otherwise []elseBranch
}

// origin is where a line of an excerpt is in its file.
type origin struct {
	line int
	// condition tells apart the conditions of a template. It is 0 for a line that is under none.
	condition int
}

// excerptOf returns a node's string. Only a block under | has the same lines as its file.
func excerptOf(n *Node) excerpt {
	if n.textLine == 0 {
		return excerpt{text: n.Text(), origins: []origin{{line: n.Line}}}
	}
	return excerptAt(n.Text(), n.textLine)
}

func excerptAt(text string, firstLine int) excerpt {
	e := excerpt{text: text, origins: make([]origin, 1+strings.Count(text, "\n"))}
	for i := range e.origins {
		e.origins[i].line = firstLine + i
	}
	return e
}

func (e excerpt) origin(line int) origin { return e.origins[min(max(line, 1), len(e.origins))-1] }

var otherLine = regexp.MustCompile(`\bat line ([0-9]+)`)

// relocate gives what was parsed from the excerpt the lines of the file.
func (e excerpt) relocate(file File) {
	for _, roots := range [][]*Node{file.Objects, file.kindless} {
		for _, root := range roots {
			e.relocateNode(root, e.origin(root.Line).condition)
		}
	}
	noteElseBranches(file.Objects, e.otherwise)
	for _, broken := range file.Broken {
		broken.Line = e.origin(broken.Line).line
		if match := otherLine.FindStringSubmatch(broken.Cause); match != nil {
			line, _ := strconv.Atoi(match[1])
			broken.Cause = strings.Replace(broken.Cause, match[0], "at line "+strconv.Itoa(e.origin(line).line), 1)
		}
	}
}

// relocateNode also marks what is under a condition other than that of the whole document.
func (e excerpt) relocateNode(n *Node, always int) {
	here := e.origin(n.Line)
	n.Line, n.Conditional = here.line, here.condition != always
	if n.textLine != 0 {
		n.textLine = e.origin(n.textLine).line
	}
	if n.Overrides != 0 {
		hidden := e.origin(n.Overrides)
		if n.Overrides = hidden.line; hidden.condition != here.condition {
			n.Overrides = 0 // the two may never be there together
		}
	}
	for _, field := range n.Fields {
		e.relocateNode(field, always)
	}
	for _, item := range n.Items {
		e.relocateNode(item, always)
	}
}
