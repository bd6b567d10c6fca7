package text

import (
	"strings"

	"github.com/hbollon/go-edlib"
)

// Nearest returns the candidate that word is most likely a typing error of, or "". Case is ignored. A candidate of under
// four letters allows no slip, one of under eight allows one, and a longer one two. Of equals, the first wins.
func Nearest(word string, candidates []string) string {
	nearest, fewest := "", 0
	for _, candidate := range candidates {
		allowed := min(len(candidate)/4, 2)
		if max(len(word)-len(candidate), len(candidate)-len(word)) > allowed {
			continue
		}
		slips := edlib.OSADamerauLevenshteinDistance(strings.ToLower(word), strings.ToLower(candidate))
		if slips <= allowed && (nearest == "" || slips < fewest) {
			nearest, fewest = candidate, slips
		}
	}
	return nearest
}
