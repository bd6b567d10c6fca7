//go:build karpenter1_14

package line

// Built is the line of the Karpenter that is compiled in.
var Built = v1_14
