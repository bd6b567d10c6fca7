package filecheck

import (
	"fmt"
	"strings"

	"github.com/hbollon/go-edlib"

	"github.com/plumbline/plumbline/internal/admission"
)

// fixForUnknown guesses what an unknown field was meant to be: a misspelt sibling, or the same name at another level.
func fixForUnknown(s *admission.Schema, path string) string {
	dot := strings.LastIndex(path, ".")
	parent, name := listIndex.ReplaceAllString(path[:dot+1], ""), path[dot+1:]
	var elsewhere []string
	for _, known := range s.SpecFields() {
		sibling, ok := strings.CutPrefix(known, parent)
		if ok && len(name) < 2*len(sibling) && edlib.OSADamerauLevenshteinDistance(strings.ToLower(name), strings.ToLower(sibling)) <= min(len(sibling)/4, 2) {
			return fmt.Sprintf("Write %s.", sibling)
		}
		if strings.HasSuffix(known, "."+name) {
			elsewhere = append(elsewhere, known)
		}
	}
	if len(elsewhere) == 1 {
		return fmt.Sprintf("Move it to %s.", elsewhere[0])
	}
	return "Check its spelling and indentation, or remove it."
}
