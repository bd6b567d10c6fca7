// Command picture draws the plugin's answers in a transcript of the demo, as a terminal shows them. `make picture` runs it.
package main

import (
	"fmt"
	"os"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "Usage: picture TRANSCRIPT SVG")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "picture:", err)
		os.Exit(1)
	}
}

func run(source, target string) error {
	transcript, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	lines := excerpt(string(transcript))
	if len(lines) == 0 {
		return fmt.Errorf("%s has no line that starts with %q", source, indent+prompt)
	}
	return os.WriteFile(target, []byte(draw(lines)), 0o644)
}
