package text_test

import (
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/text"
)

func TestLists(t *testing.T) {
	g := NewWithT(t)
	for words, want := range map[string]struct{ list, series string }{
		"":          {"", ""},
		"a":         {"a", "a"},
		"a b c":     {"a, b, c", "a, b or c"},
		"a b c d e": {"a, b, c and 2 more", "a, b, c or 2 more"},
	} {
		items := strings.Fields(words)
		g.Expect(text.List(items, 3)).To(Equal(want.list))
		g.Expect(text.Series(items, 3, "or")).To(Equal(want.series))
		g.Expect(items).To(Equal(strings.Fields(words)), "the items are the caller's")
	}
}
