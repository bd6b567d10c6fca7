// Package launchtemplate holds Plumbline's decorators of the AWS provider's launchtemplate.Provider. Each works alone.
//
// [NewZonalProvider] gives each zone a launch template of its own, whose user data carries the zone's labels; see
// designs/zone-id-at-boot.md. [WithMergedTaints] keeps a kubelet flag in user data from displacing a pool's taints,
// and [WithStandIns] puts a pool's labels and taints in Custom user data.
//
// In the comments here, "stock" is the official controller, and a "group" is the instance types for which it would
// make one launch template.
package launchtemplate
