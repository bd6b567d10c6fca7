// Package apis spells, once each, the names that Plumbline puts in a cluster or reads from one, beside their parsers.
// They are released: a name may be added, but never renamed or given another meaning.
package apis

// The annotations. docs/reference.md describes them.
const (
	// TemplateSyncAnnotation, on a NodePool, holds a [SyncMode].
	TemplateSyncAnnotation = "plumbline/template-sync"
	// PackingAnnotation, on a NodePool, asks for a cheaper fleet. See [PacksCheapest].
	PackingAnnotation = "plumbline/packing"
	// RolloutAnnotation, on a NodePool, holds a [RolloutMode].
	RolloutAnnotation = "plumbline/rollout"
	// MaxAgeAnnotation, on a NodePool, is the age at which its nodes drift. See [MaxAgeOf].
	MaxAgeAnnotation = "plumbline/max-age"
	// ZoneIDsAnnotation, on an EC2NodeClass, lists the AZ IDs whose subnets to keep. See [ParseZoneIDs].
	ZoneIDsAnnotation = "plumbline/zone-ids"
	// IgnoreChecksAnnotation, on an object that is checked, lists the checks to silence for it.
	IgnoreChecksAnnotation = "plumbline/ignore-checks"
	// TemplateRecordAnnotation, on a NodeClaim, holds what the claim has taken from its pool's template.
	TemplateRecordAnnotation = "plumbline/template-record"
	// TemplateRevisionAnnotation, on a Node, is the revision of that record which the Node has caught up with.
	TemplateRevisionAnnotation = "plumbline/template-revision"
	// ExplanationAnnotation, on an Event, is a hash of the explanation, so that a new leader does not repeat it.
	ExplanationAnnotation = "plumbline/explanation-v1"
	// CauseAnnotation, on an Event that explains a pod, lets the plugin name the cause to someone who can read only events.
	CauseAnnotation = "plumbline/cause"
	// These three, on a NodeRemoved event, are for programs: the names of what was removed, and the reason.
	RemovedNodeAnnotation  = "plumbline/node"
	RemovedClaimAnnotation = "plumbline/nodeclaim"
	RemovalAnnotation      = "plumbline/removal"
)

// OutputVersion is the apiVersion of the plugin's JSON. Within one version, fields are only ever added.
const OutputVersion = "plumbline/v1"
