// Package nodetemplate decides how a NodePool's labels, annotations and taints reach its nodes.
// Every function is pure: the controllers and the CLI fetch the objects, and the arguments are never changed.
//
//   - At launch, [MergeUserData] keeps a kubelet flag in the user data from displacing the pool's taints.
//   - At registration, [Join] adds what the node came without.
//   - Afterwards, [Divergence], [Repairable] and [Restore] find and undo changes made on a Node.
//   - When the pool is edited, [Assess] chooses between replacement and an edit in place,
//     which [Stamp] applies to the NodeClaim and [CatchUp] to the Node.
//   - [HarmOf] is the test that every write to a running Node must pass. If an edit fails it after the claim
//     has been stamped, [Withdraw] takes the edit off the claim again.
//   - [Write.Await] finds a pod that is on its way to the Node, and that a write must let arrive first.
package nodetemplate
