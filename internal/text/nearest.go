package text

import (
	"strings"

	"github.com/hbollon/go-edlib"
)

var separators = strings.NewReplacer("-", "", "_", "", ".", "")

// Fold drops what people vary when they write one name: case, hyphens, underscores and dots.
func Fold(name string) string { return separators.Replace(strings.ToLower(name)) }

// Near tells whether written is meant, but for case and typos. A word of under four letters allows no typo, one of
// under ten allows one, and a longer one two. Any looser, and "internal" would be a typo of "external".
func Near(written, meant string) bool {
	allowed := min((len(meant)+2)/6, 2)
	// The lengths come first, since the distance is slow to work out for a huge input.
	return max(len(written)-len(meant), len(meant)-len(written)) <= allowed && typos(written, meant) <= allowed
}

// Nearest returns the candidate that is [Near] with the fewest typos, or "". Of equals, the first wins.
func Nearest(written string, candidates []string) (nearest string) {
	for _, candidate := range candidates {
		if Near(written, candidate) && (nearest == "" || typos(written, candidate) < typos(written, nearest)) {
			nearest = candidate
		}
	}
	return nearest
}

func typos(a, b string) int {
	return edlib.OSADamerauLevenshteinDistance(strings.ToLower(a), strings.ToLower(b))
}
