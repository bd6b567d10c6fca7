package apis

// LaunchReason says which kind of launch template an instance was launched from, and why. It is a metric label.
type LaunchReason string

// The reasons. docs/zone-ids.md describes them.
const (
	LaunchZonal         LaunchReason = "zonal_template"
	LaunchNoToken       LaunchReason = "no_token"
	LaunchUnknown       LaunchReason = "unknown"
	LaunchConfigLimit   LaunchReason = "config_limit"
	LaunchBudget        LaunchReason = "budget"
	LaunchQuota         LaunchReason = "quota"
	LaunchThrottled     LaunchReason = "throttled"
	LaunchNotReady      LaunchReason = "not_ready"
	LaunchDearerType    LaunchReason = "dearer_type"
	LaunchUserDataSize  LaunchReason = "user_data_size"
	LaunchFleetRejected LaunchReason = "fleet_rejected"
	LaunchError         LaunchReason = "error"
)

// LaunchFallbacks are the reasons for which a launch does without the zonal template that it wanted.
var LaunchFallbacks = []LaunchReason{
	LaunchConfigLimit, LaunchBudget, LaunchQuota, LaunchThrottled, LaunchNotReady, LaunchDearerType, LaunchUserDataSize, LaunchFleetRejected, LaunchError,
}
