package whypod

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// podHistory has each pod's events, oldest first.
type podHistory map[types.UID][]corev1.Event

func readHistory(ctx context.Context, reader client.Reader, namespace string, pods []*corev1.Pod) (podHistory, error) {
	selector := client.MatchingFields{"involvedObject.kind": "Pod"}
	if len(pods) == 1 {
		selector = client.MatchingFields{"involvedObject.name": pods[0].Name}
	}
	var list corev1.EventList
	if err := reader.List(ctx, &list, client.InNamespace(namespace), selector); err != nil {
		return nil, err
	}
	// Times are in whole seconds, and a refusal comes just after its nomination.
	rank := func(e corev1.Event) int { return lo.Ternary(e.Reason == events.Nominated, 0, 1) }
	slices.SortFunc(list.Items, func(a, b corev1.Event) int {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), rank(a)-rank(b))
	})
	return lo.GroupBy(list.Items, func(e corev1.Event) types.UID { return e.InvolvedObject.UID }), nil
}

// lastWord is the latest that Karpenter's scheduler has said of a pod.
func (h podHistory) lastWord(pod *corev1.Pod) (corev1.Event, bool) {
	last, _, found := lo.FindLastIndexOf(h[pod.UID], func(e corev1.Event) bool {
		return e.Source.Component == "karpenter" && slices.Contains([]string{events.FailedScheduling, events.InsufficientCapacityError, events.Nominated}, e.Reason)
	})
	return last, found
}

// failure is Karpenter's last word on a pod, unless that was to nominate it for a node.
func (v *investigation) failure(pod *corev1.Pod) string {
	last, found := v.history.lastWord(pod)
	if !found || last.Reason == events.Nominated {
		return ""
	}
	return fmt.Sprintf("(%s) %s", v.Ago(last.LastTimestamp.Time), text.WithoutUserData(strings.TrimPrefix(last.Message, "Failed to schedule pod, ")))
}

// refusalMemory is longer than Karpenter avoids an offering that EC2 has refused, and than it waits to repeat an event.
const refusalMemory = 5 * time.Minute

// launchError returns EC2's code if it has just refused launches for the pods, and that has kept them waiting.
func (v *investigation) launchError(ctx context.Context, pods []*corev1.Pod) string {
	// One refusal is routine: Karpenter moves on to other offerings.
	if v.failure(pods[0]) == "" && v.waited(pods[0]) < schedulerPatience {
		return ""
	}
	said := lo.FlatMap(pods, func(pod *corev1.Pod, _ int) []corev1.Event { return v.history[pod.UID] })
	refusals := lo.Filter(slices.Concat(said, v.claimRefusals(ctx, said)), func(e corev1.Event, _ int) bool {
		return e.Reason == events.InsufficientCapacityError && v.Clock.Since(e.LastTimestamp.Time) < refusalMemory
	})
	if len(refusals) == 0 {
		return ""
	}
	return cmp.Or(podcause.CodeIn(latest(refusals).Message), events.InsufficientCapacityError)
}

// claimRefusals returns those of the claims that pods were nominated for. Karpenter v1.14 tells the pods nothing of a
// refusal, and later ones tell only a few each second.
func (v *investigation) claimRefusals(ctx context.Context, ofPods []corev1.Event) []corev1.Event {
	claims := lo.Uniq(lo.Compact(lo.Map(ofPods, func(e corev1.Event, _ int) string { return history.NominatedClaim(e) })))
	if len(claims) > 0 && v.refusals == nil {
		// Events about objects that have no namespace are kept in this one.
		all, err := history.List(ctx, v.Direct, corev1.NamespaceDefault, "reason", events.InsufficientCapacityError)
		v.note("the launches that EC2 has refused", err)
		v.refusals = lo.GroupBy(all, func(e corev1.Event) string { return e.InvolvedObject.Kind + "/" + e.InvolvedObject.Name })
	}
	return lo.FlatMap(claims, func(claim string, _ int) []corev1.Event { return v.refusals["NodeClaim/"+claim] })
}

// explanation is the newest that the controller gave any of the pods, or nil.
func (h podHistory) explanation(pods []*corev1.Pod) *ControllerAnswer {
	var newest *ControllerAnswer
	for _, pod := range pods {
		for _, e := range h[pod.UID] {
			if e.Reason == apis.ReasonSchedulingExplained && (newest == nil || !e.LastTimestamp.Time.Before(newest.Time)) {
				newest = &ControllerAnswer{Message: e.Message, Time: e.LastTimestamp.UTC(), key: e.Annotations[apis.ExplanationAnnotation],
					cause: podcause.Cause(e.Annotations[apis.CauseAnnotation])}
			}
		}
	}
	return newest
}

// claimErrors passes on what a provisioner last said of a claim that keeps the pod waiting.
func (v *investigation) claimErrors(ctx context.Context, pod *corev1.Pod, e podcause.Explanation) string {
	if e.Cause != podcause.CauseVolume {
		return ""
	}
	claims := podspec.ClaimNames(pod)
	var list corev1.EventList
	v.note("what provisioners have said", v.Direct.List(ctx, &list, client.InNamespace(pod.Namespace), client.MatchingFields{"involvedObject.kind": "PersistentVolumeClaim"}))
	said := lo.Filter(list.Items, func(e corev1.Event, _ int) bool {
		return slices.Contains(claims, e.InvolvedObject.Name) && strings.HasPrefix(e.Reason, "Provisioning")
	})
	last := latest(said)
	repeats := strings.Contains(e.Summary, "which does not exist") && strings.HasSuffix(last.Message, "not found")
	if last.Reason == "ProvisioningFailed" && !repeats {
		return fmt.Sprintf("Claim %s failed to provision %s: %s", last.InvolvedObject.Name, v.Ago(last.LastTimestamp.Time), text.Truncate(last.Message, podcause.MostQuoted))
	}
	return ""
}

// latest prefers a warning among events of the same second.
func latest(all []corev1.Event) corev1.Event {
	return lo.MaxBy(all, func(a, b corev1.Event) bool {
		return cmp.Or(a.LastTimestamp.Compare(b.LastTimestamp.Time), cmp.Compare(a.Type, b.Type)) > 0
	})
}
