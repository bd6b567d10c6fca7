package pod

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// identityLabels tell the pods of one workload apart.
var identityLabels = []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation}

// Shape is equal for pods that get the same explanation, so that one analysis serves them all.
// It may change between releases: do not store it.
func Shape(pod *corev1.Pod) string {
	hash := sha256.New()
	lo.Must0(json.NewEncoder(hash).Encode([]any{
		pod.Namespace, lo.OmitByKeys(pod.Labels, identityLabels), podspec.ClaimNames(pod), podutils.HasDRARequirements(pod),
		pod.Spec.SchedulerName, pod.Spec.NodeSelector, pod.Spec.Affinity, pod.Spec.Tolerations, pod.Spec.TopologySpreadConstraints,
		resources.Ceiling(pod).Requests, scheduling.GetHostPorts(pod), workloadOf(pod), pod.Annotations[limitRangerAnnotation],
		lo.Map(containersOf(pod), func(c *corev1.Container, _ int) []any { return []any{c.Name, c.Resources.Requests} }),
	}))
	return hex.EncodeToString(hash.Sum(nil)[:16])
}
