// Package upstream and those below it hold the workarounds for seams that Karpenter lacks. Each is in one file, says
// why it is needed, and has a test that fails when upstream changes under it.
package upstream
