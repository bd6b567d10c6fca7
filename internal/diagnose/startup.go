package diagnose

import (
	"time"

	corev1 "k8s.io/api/core/v1"
)

// StartupTime is how long an instance with these labels may take to become a usable node before that is a fault.
// Windows may use all of the 15 minutes that Karpenter gives a node to register, and starts its agents after that.
func StartupTime(labels map[string]string) time.Duration {
	if IsWindows(labels) {
		return 20 * time.Minute
	}
	return 5 * time.Minute
}

// IsWindows reads the labels of a Node or a NodeClaim, or a pod's nodeSelector.
func IsWindows(labels map[string]string) bool {
	return labels[corev1.LabelOSStable] == string(corev1.Windows) || labels[corev1.LabelWindowsBuild] != ""
}
