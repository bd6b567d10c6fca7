package whypod

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about pods for which Karpenter launches nothing, and which may wait for good all the same.

const (
	// schedulerPatience is how long a scheduler may take to look at a pod, and Karpenter to answer it.
	schedulerPatience = 30 * time.Second
	// otherPatience is how long a pod may wait for something that is meant to take time, such as a scheduling gate.
	otherPatience = 5 * time.Minute
)

// A wait is for something other than a new node. The zero value is none.
type wait struct {
	summary string
	// advice is given once the wait has outlasted patience.
	advice   string
	patience time.Duration
}

func otherWait(pod *corev1.Pod) wait {
	switch {
	case podutils.IsScheduled(pod):
		return wait{summary: fmt.Sprintf("The pod has a node: %s.", pod.Spec.NodeName)}
	case len(pod.Spec.SchedulingGates) > 0:
		return wait{fmt.Sprintf("The pod waits for its scheduling gate %s to be removed. Until then no scheduler looks at it.", pod.Spec.SchedulingGates[0].Name),
			"Check the controller that owns that gate.", otherPatience}
	case podutils.IsPreempting(pod):
		return wait{fmt.Sprintf("The pod waits for other pods to leave node %s.", pod.Status.NominatedNodeName),
			"Check why the pods that are terminating there do not end.", otherPatience}
	case !podutils.FailedToSchedule(pod):
		return wait{fmt.Sprintf("Its scheduler, %s, has not marked the pod Unschedulable, and Karpenter waits for that.", pod.Spec.SchedulerName),
			"Check that the scheduler runs, and that the pod's schedulerName is right.", schedulerPatience}
	}
	return wait{}
}

// withoutNominee replaces the wait of a pod that its scheduler has nominated for a node which no longer exists.
func (v *investigation) withoutNominee(ctx context.Context, pod *corev1.Pod, w wait) wait {
	name := pod.Status.NominatedNodeName
	if name == "" || !apierrors.IsNotFound(v.cluster.Get(ctx, client.ObjectKey{Name: name}, &corev1.Node{})) {
		return w
	}
	return wait{fmt.Sprintf("The pod's status.nominatedNodeName is %s, a node that is gone. Karpenter ignores a pod while that field is set.", name),
		"Clear that field, or delete the pod so that its workload makes another.", schedulerPatience}
}

func (w wait) explain(pod *corev1.Pod) podcause.Explanation {
	if w.advice == "" || waited(pod) < w.patience {
		return podcause.Explanation{Cause: podcause.CauseNone, Summary: w.summary}
	}
	return podcause.Explanation{Cause: podcause.CauseUnsupported, Summary: strings.TrimSpace(w.summary + " " + schedulerSays(pod)),
		Fixes: []diagnose.Fix{{Text: w.advice}}}
}

func scheduledCondition(pod *corev1.Pod) corev1.PodCondition {
	return lo.FindOrElse(pod.Status.Conditions, corev1.PodCondition{}, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
}

// waited is zero if it is not known.
func waited(pod *corev1.Pod) time.Duration {
	since := lo.Latest(pod.CreationTimestamp.Time, scheduledCondition(pod).LastTransitionTime.Time)
	return lo.Ternary(since.IsZero(), 0, time.Since(since))
}

func schedulerSays(pod *corev1.Pod) string {
	if message := scheduledCondition(pod).Message; message != "" && len(pod.Spec.SchedulingGates) == 0 {
		return "The scheduler says: " + text.Truncate(message, podcause.MaxMessageLength)
	}
	return ""
}

// overdue is for a pod in whose way the simulation found nothing. If nothing has come of that, it is stuck anyway.
func (v *investigation) overdue(pod *corev1.Pod, e podcause.Explanation) podcause.Explanation {
	if waited(pod) < schedulerPatience || e.Expected == podcause.ExpectedStartingNode {
		return e
	}
	if e.Expected == "" {
		e.Cause, e.Summary = podcause.CauseUnsupported, strings.TrimSpace(e.Summary+" "+schedulerSays(pod))
		return e
	}
	// Karpenter repeats a nomination every two minutes, for as long as it runs.
	last, spoke := v.history.lastWord(pod)
	if v.history == nil || (spoke && time.Since(last.LastTimestamp.Time) < otherPatience) {
		return e
	}
	return podcause.Explanation{Cause: podcause.CauseUnknown, NodePool: e.NodePool, Workload: e.Workload,
		Summary: fmt.Sprintf("NodePool %s could launch a node for this pod, but Karpenter has launched none in %s, and is silent about it.", e.NodePool, duration.HumanDuration(waited(pod))),
		Fixes:   []diagnose.Fix{{Text: "Unless you have only just changed something, check that Karpenter is running, and read its log."}}}
}

// fromEvents is for someone who may not read the cluster. The controller may, and has left its answer in an event.
func (v *investigation) fromEvents(pods []*corev1.Pod) []Group {
	return lo.Map(v.partition(pods), func(alike []*corev1.Pod, _ int) Group {
		pod, answer := alike[0], v.history.explanation(alike)
		last, _ := v.history.lastWord(pod)
		e := podcause.Explanation{Cause: podcause.CauseNone, TooEarly: true, Summary: "It is too early to say: the pod has no node yet, and no event says why."}
		switch wait := otherWait(pod); {
		case answer != nil && !podutils.IsScheduled(pod):
			e = podcause.Explanation{Cause: cmp.Or(answer.cause, podcause.CauseUnknown), Summary: answer.Message}
		case wait.summary != "":
			e = wait.explain(pod)
		case v.history.failure(pod) != "":
			e = podcause.Unknown(podcause.Observed{Failure: v.history.failure(pod)})
		case waited(pod) >= lo.Ternary(last.Reason == events.Nominated, otherPatience, schedulerPatience):
			e = podcause.Explanation{Cause: podcause.CauseUnknown, Summary: strings.TrimSpace(fmt.Sprintf(
				"The pod has had no node for %s, and no event says why. %s", duration.HumanDuration(waited(pod)), schedulerSays(pod)))}
		}
		group := newGroup(alike, e)
		if group.FromEvents = true; answer != nil && e.Stuck() {
			group.Controller, group.Message = answer, answer.Message
		}
		return group
	})
}
