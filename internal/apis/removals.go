package apis

// These, on a NodeRemoved event, let the plugin tell a node's story once the node is gone.
const (
	// MovedAnnotation lists the workloads that had pods on the node, as in "Deployment shop/web,Job ci/build". It is bounded.
	MovedAnnotation = "plumbline/moved"
	// CreatedAnnotation is when the claim was made, and DeletedAnnotation when its deletion began, in RFC 3339.
	CreatedAnnotation = "plumbline/created"
	DeletedAnnotation = "plumbline/deleted"
)
