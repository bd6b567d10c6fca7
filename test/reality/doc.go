// Package reality holds plan against what the official controller then does, on generated clusters. It knows plan only
// by its command line and its JSON. See docs/testing.md.
package reality
