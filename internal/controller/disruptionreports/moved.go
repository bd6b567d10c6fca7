package disruptionreports

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// An event's message names a few workloads, and its annotation and the log's line more.
const mostInMessage, mostRecorded = 5, 30

// notePods remembers a node's workloads when its deletion begins, since they have left by the time that it is gone.
// It reads only the cache, and a failure costs only the names.
func (c *RemovalController) notePods(ctx context.Context, object any) {
	claim, isClaim := object.(*karpv1.NodeClaim)
	if !isClaim || apis.IsOthers(claim) || claim.DeletionTimestamp.IsZero() || claim.Status.NodeName == "" || lo.HasKey(c.moved, claim.UID) {
		return
	}
	var pods corev1.PodList
	if c.kube.List(ctx, &pods, client.MatchingFields{"spec.nodeName": claim.Status.NodeName}, client.UnsafeDisableDeepCopy) != nil {
		return
	}
	names := lo.FilterMap(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) (string, bool) {
		w := podspec.Workload(pod)
		return fmt.Sprintf("%s %s/%s", w.Kind, w.Namespace, w.Name), !podutils.IsTerminal(pod) && !podutils.IsOwnedByDaemonSet(pod) && !podutils.IsOwnedByNode(pod)
	})
	slices.Sort(names)
	c.moved[claim.UID] = slices.Compact(names)
}

func movedSentence(workloads []string) string {
	if len(workloads) == 0 {
		return ""
	}
	return " It moved " + text.Series(workloads, mostInMessage, "and") + "."
}

func movedRecord(workloads []string) string {
	return strings.Join(lo.Slice(workloads, 0, mostRecorded), ",")
}
