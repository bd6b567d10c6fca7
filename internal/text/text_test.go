package text_test

import (
	"io"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/plumbline/plumbline/internal/text"
)

func TestEscape(t *testing.T) {
	g := NewWithT(t)
	for given, want := range map[string]string{
		`plain "zoné" \ 東京`:  `plain "zoné" \ 東京`,
		"a\x1b[2Jb":          `a\x1b[2Jb`,
		"a\r\nb\t":           `a\r\nb\t`,
		"\u009b31m\x7f":      `\u009b31m\x7f`,
		"\u202eab\u200b\xff": `\u202eab\u200b\xff`,
		"a\u00a0b":           `a\u00a0b`,
	} {
		g.Expect(text.Escape(given)).To(Equal(want))
		g.Expect(text.Escape(want)).To(Equal(want))
	}
}

func TestTruncateCutsBetweenCharacters(t *testing.T) {
	g := NewWithT(t)
	g.Expect(text.Truncate("abcdef", 6)).To(Equal("abcdef"))
	g.Expect(text.Truncate("abcdefg", 6)).To(Equal("abc..."))
	g.Expect(text.Truncate("東京東京", 8)).To(Equal("東..."))
	g.Expect(text.Truncate("abcdef", 2)).To(Equal(".."))
	g.Expect(text.Line("\n\n\n\n", 7)).To(Equal(`\n\n...`))
	g.Expect(text.Quote(" " + strings.Repeat("x", 500))).To(And(HavePrefix(`" x`), HaveLen(102)))
}

func TestTruncateEndsOnAWord(t *testing.T) {
	const message = "no subnet, in us-east-1d. Add one to the class."
	for limit, want := range map[int]string{11: "no...", 12: "no subnet...", 22: "no subnet, in...", 30: "no subnet, in us-east-1d...", 47: message} {
		NewWithT(t).Expect(text.Truncate(message, limit)).To(Equal(want), "limit %d", limit)
	}
	for limit, want := range map[int]string{24: "no subnet, in...", 25: "no subnet, in us-east-1d.", 46: "no subnet, in us-east-1d.", 47: message} {
		NewWithT(t).Expect(text.Sentences(message, limit)).To(Equal(want), "limit %d", limit)
	}
}

func TestDecodeFollowsTheByteOrderMark(t *testing.T) {
	for _, given := range []string{"aé", "\xef\xbb\xbfaé", "\xff\xfea\x00\xe9\x00", "\xfe\xff\x00a\x00\xe9"} {
		NewWithT(t).Expect(io.ReadAll(text.Decode(strings.NewReader(given)))).To(BeEquivalentTo("aé"))
	}
}

func TestNearestAllowsMoreSlipsInALongerWord(t *testing.T) {
	for word, want := range map[string]string{"CPU": "cpu", "gpu": "", "mian": "main", "mine": "", "expiresAftr": "expireAfter"} {
		NewWithT(t).Expect(text.Nearest(word, []string{"cpu", "main", "default", "expireAfter"})).To(Equal(want), word)
	}
}

func TestNearKeepsRealWordsApart(t *testing.T) {
	g := NewWithT(t)
	g.Expect(text.Near("intrenal", "internal")).To(BeTrue())
	g.Expect(text.Near("external", "internal")).To(BeFalse())
	g.Expect(text.Nearest("external", []string{"internal"})).To(BeEmpty())
	g.Expect(text.Near("prodcutoin", "production")).To(BeTrue())
	g.Expect(text.Fold("On_Demand.x-1")).To(Equal("ondemandx1"))
}
