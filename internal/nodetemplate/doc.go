// Package nodetemplate decides how a NodePool's labels, annotations and taints reach its nodes.
// Every function is pure: the controllers and the CLI fetch the objects, and the arguments are never changed.
//
//   - At launch, [MergeUserData] keeps a kubelet flag in the user data from displacing the pool's taints.
//   - At registration, [Join] adds what the node came without.
//   - Afterwards, [Differences] and [Restore] find and undo changes made on a Node.
//   - When the pool is edited, [Assess] chooses between replacement and an edit in place,
//     which [Stamp] applies to the NodeClaim and [CatchUp] to the Node.
package nodetemplate
