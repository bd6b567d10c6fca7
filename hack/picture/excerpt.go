package main

import (
	"regexp"
	"strings"
)

const (
	// The demo indents each command and its answer.
	indent = "  "
	prompt = "$ "
	// An answer is cut before the first paragraph that would take it past this many lines.
	answerLines = 11
	cutMark     = "..."
	columns     = 112
)

var commandAndAnswer = regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(indent+prompt) + `.*\n(?:(?:` + indent + `.*)?\n)*`)

// excerpt returns each command with the start of its answer. No word is changed.
func excerpt(transcript string) []string {
	var lines []string
	for i, block := range commandAndAnswer.FindAllString(transcript, -1) {
		if i > 0 {
			lines = append(lines, "")
		}
		var answer []string
		for line := range strings.Lines(strings.TrimRight(block, " \n")) {
			answer = append(answer, strings.TrimRight(strings.TrimPrefix(line, indent), " \n"))
		}
		for _, line := range shorten(answer) {
			lines = append(lines, wrap(line)...)
		}
	}
	return lines
}

func shorten(answer []string) []string {
	if len(answer) <= answerLines {
		return answer
	}
	end := answerLines
	for i, line := range answer[:answerLines+1] {
		if line == "" {
			end = i
		}
	}
	return append(answer[:end:end], indent+cutMark)
}

// label matches the first column of an answer, such as "  Cause  ".
var label = regexp.MustCompile(`^ *(?:[A-Z][a-z]+ {2,})?`)

// wrap breaks a line between words, and keeps the rest clear of its label.
func wrap(line string) []string {
	margin := len(label.FindString(line))
	var lines []string
	for len(line) > columns {
		space := strings.LastIndex(line[:columns+1], " ")
		if space <= margin {
			break
		}
		lines, line = append(lines, line[:space]), strings.Repeat(" ", margin)+line[space+1:]
	}
	return append(lines, line)
}
