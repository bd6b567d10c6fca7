package apis

const (
	// ReasonLaunchLoop, on a NodePool, says that it keeps launching nodes which a pod cannot use.
	ReasonLaunchLoop = "LaunchLoop"
	// CauseAnnotation, on an Event that explains a pod, is the explanation's cause. It lets the plugin name the cause
	// to someone who can read only events.
	CauseAnnotation = "plumbline/cause"
)
