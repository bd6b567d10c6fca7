// Package check finds mistakes in NodePools and EC2NodeClasses that the API server accepts and Karpenter does not
// report. It makes no calls: the controller, `kubectl plumbline check` and `check -f` pass in what each of them knows,
// and a rule that needs more than it was given stays silent.
package check
