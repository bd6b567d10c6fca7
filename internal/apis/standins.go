package apis

// The stand-ins: placeholders that Custom user data may hold. Each is valid text in its place, so a node boots with it
// under the official controller too.
const (
	// ZoneIDStandIn is replaced by the AZ ID.
	ZoneIDStandIn = "PLUMBLINE-ZONE-ID"
	// LabelsStandIn is replaced by the labels that Karpenter gives a kubelet in its other AMI families.
	LabelsStandIn = "plumbline/labels=pending"
	// TaintsStandIn is replaced by the taints, likewise.
	TaintsStandIn = "karpenter.sh/unregistered=plumbline-taints:NoExecute"
)
