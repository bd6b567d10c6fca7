// Package pod says why Karpenter gives a pod no node, and what to change.
//
// Everything that can keep a pod from a NodePool becomes a constraint, tagged with the object and field that it comes
// from. Karpenter's own scheduler is then asked about subsets of them, until a minimal set that conflicts is left.
// Its errors are never parsed: only whether it finds a node counts.
//
// The context given to this package must hold Karpenter's settings (sigs.k8s.io/karpenter/pkg/operator/options),
// because the scheduler reads them. Nothing here writes to the cluster or to Karpenter's cluster state.
package pod
