package check

// ControllerDown is about Karpenter's Deployment.
const ControllerDown Code = "ControllerDown"

// controllerRule has no function: only the plugin can see that the controller is down.
var controllerRule = rule{docs: docs{ControllerDown: "Karpenter is scaled to 0, is crash-looping or has no leader"}}
