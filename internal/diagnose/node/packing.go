package node

// Repacking is the cause for a node that Karpenter's own consolidation leaves, and that packing would replace.
const Repacking Cause = "Repacking"
