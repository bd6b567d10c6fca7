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

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/running"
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
	// since is when it began, if that was after the pod was last refused.
	since    time.Time
	provider podcause.Provider
}

func otherWait(pod *corev1.Pod) wait {
	switch {
	case podutils.IsScheduled(pod):
		return wait{summary: fmt.Sprintf("The pod has a node: %s.", pod.Spec.NodeName)}
	case len(pod.Spec.SchedulingGates) > 0:
		return wait{summary: fmt.Sprintf("The pod waits for its scheduling gate %s to be removed. Until then no scheduler looks at it.", pod.Spec.SchedulingGates[0].Name),
			advice: "Check the controller that owns that gate.", patience: otherPatience}
	case apis.ForFargate(pod):
		return wait{summary: "The pod is meant for Fargate, which is still starting a node for it. That is not Karpenter's to launch.",
			advice: "That usually takes a minute or two. Read the pod's events, and check its Fargate profile's subnets and role.", patience: otherPatience, provider: podcause.ProviderFargate}
	case podutils.IsPreempting(pod):
		// From Kubernetes 1.35, kube-scheduler also sets the field while it binds a pod, which takes as long as its volumes do.
		return wait{summary: fmt.Sprintf("Its scheduler has chosen node %s for the pod, and may just be binding it.", pod.Status.NominatedNodeName),
			advice: "Read the events of the pod and of its volumes' claims, and check that the scheduler runs.", patience: otherPatience}
	case !podutils.FailedToSchedule(pod) && len(pod.Spec.ResourceClaims) > 0:
		return wait{summary: "Its scheduler has not marked the pod Unschedulable, and Karpenter waits for that. kube-scheduler passes over a pod until its ResourceClaims exist.",
			advice: "Check that each of spec.resourceClaims, or its template, exists in the pod's namespace.", patience: schedulerPatience}
	case !podutils.FailedToSchedule(pod):
		return wait{summary: fmt.Sprintf("Its scheduler, %s, has not marked the pod Unschedulable, and Karpenter waits for that.", pod.Spec.SchedulerName),
			advice: "Check that the scheduler runs, and that the pod's schedulerName is right.", patience: schedulerPatience}
	}
	return wait{}
}

// byNominatedNode corrects the wait of a nominated pod by what is on the node: it may be gone, or pods may be leaving it.
func (v *investigation) byNominatedNode(ctx context.Context, pod *corev1.Pod, w wait) wait {
	name := pod.Status.NominatedNodeName
	// What Fargate nominates is not the name of a Node.
	if name == "" || apis.ForFargate(pod) {
		return w
	}
	var node corev1.Node
	if apierrors.IsNotFound(v.Get(ctx, client.ObjectKey{Name: name}, &node)) {
		return wait{summary: fmt.Sprintf("The pod's status.nominatedNodeName is %s, a node that is gone. Karpenter ignores a pod while that field is set.", name),
			advice: "Clear that field, or delete the pod so that its workload makes another.", patience: schedulerPatience}
	}
	// A pod may have waited long for a node that has only just come.
	w.since = node.CreationTimestamp.Time
	var others corev1.PodList
	v.note("the pods on node "+name, v.List(ctx, &others, client.MatchingFields{"spec.nodeName": name}))
	for _, other := range others.Items {
		if other.DeletionTimestamp != nil {
			w.summary, w.advice = fmt.Sprintf("The pod waits for other pods to leave node %s.", name), "Check why the pods that are terminating there do not end."
			w.since = lo.Latest(w.since, other.DeletionTimestamp.Add(-time.Duration(lo.FromPtr(other.DeletionGracePeriodSeconds))*time.Second))
		}
	}
	return w
}

func (v *investigation) explainWait(pod *corev1.Pod, w wait) podcause.Explanation {
	if w.advice == "" || min(v.waited(pod), v.Clock.Since(w.since)) < w.patience {
		return podcause.Explanation{Cause: podcause.CauseNone, Provider: w.provider, Summary: w.summary}
	}
	return podcause.Explanation{Cause: podcause.CauseUnsupported, Provider: w.provider, Summary: strings.TrimSpace(w.summary + " " + schedulerSays(pod)),
		Fixes: []diagnose.Fix{{Text: w.advice}}}
}

func scheduledCondition(pod *corev1.Pod) corev1.PodCondition {
	return lo.FindOrElse(pod.Status.Conditions, corev1.PodCondition{}, func(c corev1.PodCondition) bool { return c.Type == corev1.PodScheduled })
}

// waited is zero if it is not known.
func (v *investigation) waited(pod *corev1.Pod) time.Duration {
	since := lo.Latest(pod.CreationTimestamp.Time, scheduledCondition(pod).LastTransitionTime.Time)
	return lo.Ternary(since.IsZero(), 0, v.Clock.Since(since))
}

func schedulerSays(pod *corev1.Pod) string {
	if message := scheduledCondition(pod).Message; message != "" && len(pod.Spec.SchedulingGates) == 0 {
		// What follows repeats the count of nodes.
		beforePreemption, _, _ := strings.Cut(message, " preemption: ")
		// The plugin for ResourceClaims adds this to every refusal, whether or not the pod has any.
		refusal := strings.TrimSuffix(beforePreemption, " no new claims to deallocate,")
		return "The scheduler says: " + text.Truncate(refusal, podcause.MostQuoted)
	}
	return ""
}

// overdue is for a pod in whose way the simulation found nothing. If nothing has come of that, it is stuck anyway.
func (v *investigation) overdue(pod *corev1.Pod, e podcause.Explanation) podcause.Explanation {
	if v.Problem() == "" && v.waited(pod) < schedulerPatience || e.Expected == podcause.ExpectedStartingNode {
		return e
	}
	if e.Expected == "" {
		// How long another provider takes is not for us to judge.
		if e.Summary = strings.TrimSpace(e.Summary + " " + schedulerSays(pod)); e.Provider == "" {
			e.Cause = podcause.CauseUnsupported
		}
		return e
	}
	if v.Problem() != "" {
		return podcause.Explanation{Cause: podcause.CauseUnknown, NodePool: e.NodePool, Workload: e.Workload,
			Summary: fmt.Sprintf("NodePool %s could launch a node for this pod, but Karpenter is down.", e.NodePool), Fixes: []diagnose.Fix{{Text: running.Remedy}}}
	}
	// Karpenter repeats a nomination every two minutes, for as long as it runs.
	last, spoke := v.history.lastWord(pod)
	if v.history == nil || (spoke && v.Clock.Since(last.LastTimestamp.Time) < otherPatience) {
		return e
	}
	return podcause.Explanation{Cause: podcause.CauseUnknown, NodePool: e.NodePool, Workload: e.Workload,
		Summary: fmt.Sprintf("NodePool %s could launch a node for this pod, but Karpenter has launched none in %s, and is silent about it.", e.NodePool, duration.HumanDuration(v.waited(pod))),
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
			e = v.explainWait(pod, wait)
		case v.failure(pod) != "":
			e = podcause.Unknown(podcause.Observed{Failure: v.failure(pod)})
		case v.waited(pod) >= lo.Ternary(last.Reason == events.Nominated, diagnose.StartupTime(pod.Spec.NodeSelector), schedulerPatience):
			e = podcause.Explanation{Cause: podcause.CauseUnknown, Summary: strings.TrimSpace(fmt.Sprintf(
				"The pod has had no node for %s, and no event says why. %s", duration.HumanDuration(v.waited(pod)), schedulerSays(pod)))}
		}
		group := newGroup(alike, e)
		if group.FromEvents = true; answer != nil && e.Stuck() {
			group.Controller, group.Message = answer, answer.Message
		}
		return group
	})
}
