package apis

// The reasons of events about nodes. docs/reference.md describes them.
const (
	ReasonDriftExplained         = "DriftExplained"
	ReasonNodeRemoved            = "NodeRemoved"
	ReasonTemplateRepairWithheld = "TemplateRepairWithheld"
)

// The annotations of a NodeRemoved event, for programs: the names of what was removed, and the reason.
const (
	RemovedNodeAnnotation  = "plumbline/node"
	RemovedClaimAnnotation = "plumbline/nodeclaim"
	RemovalAnnotation      = "plumbline/removal"
)
