package manifest

import (
	"errors"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"github.com/samber/lo"
)

// unparsed is a parser's own error. It is never shown, since it can quote user data.
type unparsed struct {
	error
	// retry runs the same parser on another text.
	retry func(text string) error
}

var (
	errorPrefix = regexp.MustCompile(`^(?:error converting YAML to JSON: )?(?:yaml: )?(?:line ([0-9]+): )?`)

	// quotesNothing matches the parsers' fixed messages.
	quotesNothing = regexp.MustCompile(`^(did not find|could not find|found|mapping (keys|values) are|block sequence entries|control characters|` +
		`invalid (leading|trailing|length|Unicode)|incomplete UTF|map merge requires|!!binary value)\b`)

	// ourWords replace the other messages, by how those start.
	ourWords = map[string]string{
		"unknown anchor":                  "a value starts with *, and names no anchor; if it is text, put it in quotes",
		"invalid map key":                 "a key must be a string",
		"unsupported map key":             "a key must be a string",
		"cannot decode":                   "a value is not of the type that its !! tag names",
		"invalid Yaml document separator": "only a comment may follow --- on its line",
		"json: unsupported value":         "JSON has no infinite number and no NaN; if it is text, put it in quotes",
	}
)

// locate finds the line of a parser's error. The parser names the start of the enclosing block, or no line at all, so
// the line reported is the first at which the text so far fails in the same way.
func (d document) locate(failure unparsed) error {
	prefix := errorPrefix.FindStringSubmatch(failure.Error())
	line, _ := strconv.Atoi(prefix[1])
	line, message := max(line, 1), strings.TrimPrefix(failure.Error(), prefix[0])
	if strings.HasPrefix(message, "exceeded max depth") {
		return tooDeep(d.before + line)
	}
	lines := strings.SplitAfter(d.text, "\n")
	if len(d.text) <= d.searchable {
		line = 1 + sort.Search(len(lines)-1, func(last int) bool {
			sooner := failure.retry(strings.Join(lines[:last+1], ""))
			return sooner != nil && sooner.Error() == failure.Error()
		})
	}
	if !quotesNothing.MatchString(message) && !errors.Is(failure.error, errSecondDocument) {
		start, _ := lo.FindKeyBy(ourWords, func(start, _ string) bool { return strings.HasPrefix(message, start) })
		message = lo.ValueOr(ourWords, start, "kubectl cannot read it")
	}
	return &SyntaxError{Line: d.before + line, Cause: message + hint(lines, line)}
}

// hint names a cause that cannot be seen in an editor, or that the parser's words do not point to.
func hint(lines []string, line int) string {
	here := strings.Join(lo.Slice(lines, line-1, line), "")
	switch {
	case strings.HasPrefix(strings.TrimLeft(here, " "), "\t"):
		return " (the line is indented with a tab; use spaces)"
	case strings.HasPrefix(here, "```"):
		return " (the line is a Markdown fence)"
	case strings.Contains(strings.Join(lo.Slice(lines, line-2, line), ""), "\u00a0"):
		return " (this line or the one before has a no-break space; use a plain one)"
	}
	return ""
}
