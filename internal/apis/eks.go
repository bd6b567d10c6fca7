package apis

import corev1 "k8s.io/api/core/v1"

// What EKS puts on the nodes and pods that are not Karpenter's.
const (
	// EKSGroup is the API group of Auto Mode's NodeClass, and the domain of EKS's labels.
	EKSGroup = "eks.amazonaws.com"
	// ComputeTypeLabel is ComputeAuto, ComputeFargate or "hybrid".
	ComputeTypeLabel = EKSGroup + "/compute-type"
	ComputeAuto      = "auto"
	ComputeFargate   = "fargate"
	NodeGroupLabel   = EKSGroup + "/nodegroup"
)

// ForFargate reports whether a Fargate profile has claimed a pod. EKS then gives it to a scheduler of its own.
func ForFargate(pod *corev1.Pod) bool { return pod.Spec.SchedulerName == "fargate-scheduler" }
