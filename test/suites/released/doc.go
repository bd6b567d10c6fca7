// Package released checks today's code against what each release stored and printed. testdata has a folder for each
// release, written by that release's own binaries: see "Releases" in CONTRIBUTING.md. Those files are never edited.
package released
