package explain

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/controller/intercept"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// A pod with no word against it is looked at anyway: with all of its shape after firstLook, and with those that wait
// for the same node after patience.
const (
	firstLook = 3 * time.Second
	patience  = 20 * time.Second
)

// groupKey is equal for pods that one analysis serves.
type groupKey struct {
	shape string
	// failed is whether Karpenter last found no node. Otherwise it may have a claim in mind, or EC2 may be refusing.
	failed                 bool
	nodeClaim, launchError string
	// unmarked is set if kube-scheduler has not marked the pods Unschedulable.
	unmarked bool
}

type group struct {
	groupKey
	pods []*corev1.ObjectReference
	// sample is one of the pods. It belongs to the informer's cache, and is let go at the end of a round.
	sample *corev1.Pod
	// latest is the newest word on any of the pods.
	latest intercept.LastEvents

	answer     podcause.Explanation
	analysedAt time.Time
	cost       time.Duration
	// doubtful is set while the answer rests on an event that may have been overtaken.
	doubtful bool
	// stale is set if the answer must be checked before anyone else is told it.
	stale bool
}

func (g *group) stuck() bool { return !g.analysedAt.IsZero() && !g.doubtful && g.answer.Stuck() }

// urgent groups have no answer that can be used, or have had the new event that their answer waited for.
func (g *group) urgent() bool {
	return g.analysedAt.IsZero() || g.stale || (g.doubtful && g.latest.FailedAt.After(g.analysedAt))
}

// accept holds back an answer that blames other pods, or nothing, until Karpenter has failed the pod again since.
// The event may be from before someone mended the cause.
func (g *group) accept(answer podcause.Explanation, at time.Time) {
	repeated := !g.analysedAt.IsZero() && answer.Key() == g.answer.Key() && (!g.doubtful || g.latest.FailedAt.After(g.analysedAt))
	g.answer, g.analysedAt, g.doubtful = answer, at, answer.FitsAlone && !repeated
	// That kube-scheduler passes over a good node may be true only for the moment after room was freed on it.
	g.stale = answer.Cause == podcause.CauseNodeMismatch && len(answer.UnusedNodeClaims) == 0 && !repeated
}

// A member is what is remembered of a pending pod between rounds.
type member struct {
	reference *corev1.ObjectReference
	shape     string
	// unused are the NodeClaims that were launched for it in vain.
	unused []string
}

// regroup sorts the pending pods that deserve a look into groups, which keep their answers.
func (c *Controller) regroup(ctx context.Context) error {
	now := c.Clock.Now()
	var pods corev1.PodList
	if err := c.Pods.List(ctx, &pods, client.MatchingFields{"spec.nodeName": ""}, client.UnsafeDisableDeepCopy); err != nil {
		return fmt.Errorf("listing pending pods: %w", err)
	}
	members, groups := map[types.UID]member{}, map[groupKey]*group{}
	for _, pod := range lo.ToSlicePtr(pods.Items) {
		if !waits(pod) {
			continue
		}
		last := c.PodEvents.Of(pod.UID)
		key, due := c.keyOf(pod, last, now)
		if members[pod.UID] = (member{}); !due {
			continue
		}
		m := c.member(pod)
		members[pod.UID], key.shape = m, m.shape
		g := groups[key]
		if g == nil {
			g = lo.CoalesceOrEmpty(c.groups[key], &group{groupKey: key})
			g.pods, g.sample, groups[key] = nil, pod, g
		}
		if c.members[pod.UID].reference == nil && g.answer.Stuck() && now.Sub(g.analysedAt) > freshFor {
			g.stale = true
		}
		if g.pods = append(g.pods, m.reference); last.FailedAt.After(g.latest.FailedAt) {
			g.latest = last
		}
	}
	c.members, c.groups = members, groups
	c.PodEvents.Keep(c.pending, now)
	return nil
}

// waits reports whether a pod may be waiting for a node. kube-scheduler does not mark one that waits for its volume.
func waits(pod *corev1.Pod) bool {
	hasClaim := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.PersistentVolumeClaim != nil || v.Ephemeral != nil })
	return podutils.IsActive(pod) && (podutils.IsProvisionable(pod) || (podutils.IsOwnedByDaemonSet(pod) && podutils.FailedToSchedule(pod)) ||
		(hasClaim && len(pod.Spec.SchedulingGates) == 0))
}

// keyOf returns a pod's key but for its shape, and whether it is time to look at the pod.
func (c *Controller) keyOf(pod *corev1.Pod, last intercept.LastEvents, now time.Time) (groupKey, bool) {
	age := now.Sub(pod.CreationTimestamp.Time)
	if !podutils.IsProvisionable(pod) {
		return groupKey{unmarked: !podutils.FailedToSchedule(pod) || podutils.IsPreempting(pod)}, age >= patience
	}
	key := c.standing(pod, last, now)
	if key != (groupKey{}) {
		return key, true
	}
	// An old pod that has only now been planned for has not waited for that node. In a burst, each node would be a group.
	if name := client.ObjectKeyFromObject(pod); age >= patience && now.Sub(c.State.PodSchedulingSuccessTime(name)) >= patience {
		key.nodeClaim = c.State.PodNodeClaimMapping(name)
	}
	return key, age >= firstLook
}

// standing is what is held against a pod.
func (c *Controller) standing(pod *corev1.Pod, last intercept.LastEvents, now time.Time) groupKey {
	name := client.ObjectKeyFromObject(pod)
	// Some failures, such as having no Ready pool, reach Karpenter's state but emit no event.
	silentlyFailed := !c.State.PodSchedulingDecisionTime(name).IsZero() && c.State.PodSchedulingSuccessTime(name).IsZero()
	key := groupKey{failed: last.Failure != "" || silentlyFailed}
	// One refusal is routine: Karpenter moves on to other offerings.
	if !key.failed && last.Refusals > 1 && now.Sub(last.RefusedAt) < intercept.RefusalMemory {
		key.launchError = c.Refusals.CodeIn(last.Refusal)
	}
	return key
}

func (c *Controller) member(pod *corev1.Pod) member {
	if m := c.members[pod.UID]; m.reference != nil && m.reference.ResourceVersion == pod.ResourceVersion {
		return m
	}
	return member{shape: podcause.Shape(pod), unused: c.members[pod.UID].unused, reference: &corev1.ObjectReference{
		APIVersion: "v1", Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion}}
}

func (c *Controller) pending(pod types.UID) bool {
	_, ok := c.members[pod]
	return ok
}
