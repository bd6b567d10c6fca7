package snapshotfile

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about the messages of events and conditions, which may quote what the snapshot leaves out.

const failedCreate = "FailedCreate"

var reasonsRead = []string{
	apis.ReasonSchedulingExplained, apis.ReasonNodeRemoved, "Provisioning", "ProvisioningFailed", "ProvisioningSucceeded",
	events.InsufficientCapacityError, events.Nominated, events.Unconsolidatable, events.DisruptionBlocked, events.ConsolidationCandidate, events.DisruptionTerminating,
}

// isRead is false for an event that no command looks at. It needs noteWorkload to have seen every workload, and noteEviction every event.
func (r *redactor) isRead(object runtime.Object) bool {
	e, isEvent := object.(*corev1.Event)
	switch {
	case !isEvent, history.IsAboutLife(e), history.IsEviction(e):
		return true
	case history.NodeIn(e) != "":
		return r.evicted[string(e.InvolvedObject.UID)]
	case e.Reason == failedCreate || e.Reason == "SuccessfulCreate":
		return r.private[string(e.InvolvedObject.UID)] != nil
	}
	return slices.Contains(reasonsRead, e.Reason) || e.Reason == events.FailedScheduling && e.Source.Component == "karpenter"
}

// noteEviction keeps the events that name an evicted pod's node. Those of all other pods would swell the file.
func (r *redactor) noteEviction(object runtime.Object) {
	if e, isEvent := object.(*corev1.Event); isEvent && history.IsEviction(e) {
		r.evicted[string(e.InvolvedObject.UID)] = true
	}
}

// shortestSecret keeps values such as "1" and "true" from garbling a message.
const shortestSecret = 5

// noteWorkload prepares for the refusals of a workload's pods, in which an admission policy may quote any part of them.
func (r *redactor) noteWorkload(object runtime.Object) {
	switch object.(type) {
	case *appsv1.ReplicaSet, *appsv1.StatefulSet, *appsv1.DaemonSet, *batchv1.Job:
	default:
		return
	}
	template := podspec.Template(object)
	r.private[string(object.(client.Object).GetUID())] = func(message string) string {
		values := lo.Values(template.Annotations)
		for _, c := range slices.Concat(template.Spec.InitContainers, template.Spec.Containers) {
			values = slices.Concat(values, c.Command, c.Args, lo.Map(c.Env, func(v corev1.EnvVar, _ int) string { return v.Value }))
		}
		slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
		for _, value := range lo.Filter(values, func(value string, _ int) bool { return len(value) >= shortestSecret }) {
			message = strings.NewReplacer(value, withheld, strings.Trim(strconv.Quote(value), `"`), withheld).Replace(message)
		}
		return message
	}
}

// launchTemplateName ends in a quick hash of the user data, among other things.
var launchTemplateName = regexp.MustCompile(`(karpenter\.k8s\.aws/(zone-id/)?)[0-9a-f]{12,}`)

func (r *redactor) redactMessages(kept object) {
	about := lo.CoalesceMapOrEmpty(at(kept, "involvedObject"), at(kept, "metadata"))
	for _, holder := range append(itemsOf(at(kept, "status")["conditions"]), kept) {
		message, has := holder["message"].(string)
		if !has {
			continue
		}
		if withhold := r.private[fmt.Sprint(about["uid"])]; withhold != nil {
			message = withhold(message)
		}
		holder["message"] = launchTemplateName.ReplaceAllString(text.WithoutUserData(message), "${1}...")
	}
}
