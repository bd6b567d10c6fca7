package main

import (
	"encoding/xml"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestTheExcerptHasOnlyCommandsAndAnswersAndMarksWhatIsCut(t *testing.T) {
	long := strings.Repeat("word ", 30) + "end"
	transcript := "[ 1s] Starting\n  not an answer\n\n  $ first\n    Cause  " + long + "\n  \n  Total\n  \n[ 2s] Next\n" +
		"  $ second\n  kept\n  \n" + strings.Repeat("  table\n", answerLines)
	NewWithT(t).Expect(excerpt(transcript)).To(Equal([]string{
		"$ first", "  Cause  " + strings.Repeat("word ", 19) + "word", "         " + strings.Repeat("word ", 10) + "end", "", "Total",
		"", "$ second", "kept", "  ...",
	}))
}

func TestTextStaysText(t *testing.T) {
	g := NewWithT(t)
	var svg struct {
		Lines []string `xml:"g>text"`
	}
	g.Expect(xml.Unmarshal([]byte(draw([]string{"a -> <b> & c"})), &svg)).To(Succeed())
	g.Expect(svg.Lines).To(ConsistOf("a -> <b> & c"))
}
