// Package text makes what users wrote safe to show in a terminal or an event, words lists, and recognises typos.
package text

import (
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const ellipsis = "..."

// Escape writes every character that is not plainly visible as its Go escape: control characters, line breaks, marks
// that reorder text, spaces other than U+0020, and invalid bytes. Escaping twice changes nothing more.
func Escape(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			quoted := strconv.Quote(s[:size])
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return out.String()
}

// longestWord is more than a DNS label has. A longer run of bytes is data, and may be cut anywhere.
const longestWord = 64

// Truncate returns at most limit bytes of s, and ends in "..." if it cut. It cuts after a word, or between characters
// if the first word alone is too long.
func Truncate(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	if limit <= len(ellipsis) {
		return ellipsis[:max(limit, 0)]
	}
	end := limit - len(ellipsis)
	if gap := strings.LastIndexAny(s[:end+1], " ,"); gap >= 0 && end-gap <= longestWord {
		if words := strings.TrimRight(s[:gap], " ,;:."); words != "" {
			return words + ellipsis
		}
	}
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + ellipsis
}

// Sentences is Truncate, but leaves out whole sentences if at least the first one fits.
func Sentences(s string, limit int) string {
	if len(s) > limit && limit > 0 {
		if end := strings.LastIndex(s[:limit+1], ". "); end > 0 {
			return s[:end+1]
		}
	}
	return Truncate(s, limit)
}

// Capitalize makes a clause the start of a sentence. It leaves the other letters as they are.
func Capitalize(clause string) string {
	_, size := utf8.DecodeRuneInString(clause)
	return strings.ToUpper(clause[:size]) + clause[size:]
}

// Line returns s as one safe line of at most limit bytes.
func Line(s string, limit int) string {
	return Truncate(Escape(s), limit)
}

// Quote shows a value inside a sentence, so that stray spaces can be seen and a huge value cannot crowd out the fix.
func Quote(value string) string {
	const longest = 100
	return strconv.Quote(Truncate(withoutUserData(value), longest))
}

var userDataKey = regexp.MustCompile(`(?i)user[-_ ]?data["']?\s*:`)

// withoutUserData cuts a value after a key for user data. A quote that is left open makes the fields after it part of its text.
func withoutUserData(value string) string {
	if at := userDataKey.FindStringIndex(value); at != nil {
		return value[:at[1]] + " " + ellipsis
	}
	return value
}

// Decode returns UTF-8 for a file that may start with a UTF-8 or UTF-16 byte-order mark.
func Decode(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// Count returns "1 node" or "2 nodes".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}
