package main

import (
	"fmt"
	"html"
	"strings"
)

// In pixels. The characters of the usual monospace fonts are at most 0.61 of their size wide.
const (
	fontSize   = 13
	lineHeight = 19
	padding    = 20
	width      = columns*fontSize*61/100 + 2*padding
)

var labelColours = map[string]string{"Replace": "#ff7b72", "Cause": "#ff7b72", "Fix": "#7ee787", "Or": "#7ee787"}

const plain, dim, bright = "#c9d1d9", "#8b949e", "#79c0ff"

func draw(lines []string) string {
	var svg strings.Builder
	height := len(lines)*lineHeight + 2*padding
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">
<!-- Drawn by "make picture" from the output of the demo. -->
<rect width="100%%" height="100%%" rx="8" fill="#161b22"/>
<g font-family="Menlo, Consolas, 'DejaVu Sans Mono', monospace" font-size="%d" fill="%s">
`, width, height, fontSize, plain)
	for i, line := range lines {
		if line != "" {
			fmt.Fprintf(&svg, "<text x=\"%d\" y=\"%d\" xml:space=\"preserve\">%s</text>\n", padding, padding+i*lineHeight+fontSize, coloured(line))
		}
	}
	return svg.String() + "</g>\n</svg>\n"
}

func coloured(line string) string {
	if strings.HasPrefix(line, prompt) {
		return fmt.Sprintf(`<tspan fill="%s" font-weight="bold">%s</tspan>`, bright, html.EscapeString(line))
	}
	start := label.FindString(line)
	colour, found := labelColours[strings.TrimSpace(start)]
	if !found {
		colour = dim
	}
	return fmt.Sprintf(`<tspan fill="%s">%s</tspan>%s`, colour, start, html.EscapeString(line[len(start):]))
}
