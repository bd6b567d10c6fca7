// Package upstream and those below it hold the workarounds for seams that Karpenter lacks. Each is in one file, says
// why it is needed, and has a test that fails when upstream changes under it.
//
// They also hold all that differs between Karpenter's lines, in files that end in a version, such as line_v1_14.go.
package upstream
