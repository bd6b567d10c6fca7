package text

import (
	"slices"
	"strconv"
	"strings"
)

// List returns "a, b, c", or "a, b and 5 more" if there are more than most items.
func List(items []string, most int) string {
	if len(items) > most {
		return Series(items, most, "and")
	}
	return strings.Join(items, ", ")
}

// Series is a List that always has a conjunction before its last part, as in "a, b or c".
func Series(items []string, most int, conjunction string) string {
	if len(items) > most {
		items = append(slices.Clone(items[:most]), strconv.Itoa(len(items)-most)+" more")
	}
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " " + conjunction + " " + items[last]
}
