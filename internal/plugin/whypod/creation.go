package whypod

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"github.com/samber/lo/parallel"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/text"
)

// This file is about workloads whose pods the API server refuses. There is then no pod to be pending.

// A shortage is a workload that has fewer pods than it wants.
type shortage struct {
	kind   string
	object client.Object
	labels map[string]string
	// refusal is the API server's last, if the workload's status has it.
	refusal string
}

// failedCreates covers the workloads whose pods a selector would match.
func (v *investigation) failedCreates(ctx context.Context, selector labels.Selector) []Group {
	if selector == nil {
		return nil
	}
	var groups []Group
	for _, s := range v.shortages(ctx) {
		if !selector.Matches(labels.Set(s.labels)) {
			continue
		}
		if refusal := v.lastRefusal(ctx, s); refusal != "" {
			groups = append(groups, s.group(refusal))
		}
	}
	return groups
}

func (v *investigation) shortages(ctx context.Context) (all []shortage) {
	var (
		replicaSets  appsv1.ReplicaSetList
		statefulSets appsv1.StatefulSetList
		daemonSets   appsv1.DaemonSetList
		jobs         batchv1.JobList
	)
	kinds := []string{"ReplicaSets", "StatefulSets", "DaemonSets", "Jobs"}
	for i, err := range parallel.Map([]client.ObjectList{&replicaSets, &statefulSets, &daemonSets, &jobs}, func(list client.ObjectList, _ int) error {
		return v.Direct.List(ctx, list, client.InNamespace(v.Namespace))
	}) {
		v.note("whether "+kinds[i]+" can create their pods", err)
	}
	for _, w := range lo.ToSlicePtr(replicaSets.Items) {
		failure, failed := lo.Find(w.Status.Conditions, func(c appsv1.ReplicaSetCondition) bool {
			return c.Reason == failedCreate && c.Status == corev1.ConditionTrue
		})
		if failed && w.Status.Replicas < lo.FromPtrOr(w.Spec.Replicas, 1) {
			all = append(all, shortage{"ReplicaSet", w, w.Spec.Template.Labels, failure.Message})
		}
	}
	for _, w := range lo.ToSlicePtr(statefulSets.Items) {
		if w.Status.Replicas < lo.FromPtrOr(w.Spec.Replicas, 1) {
			all = append(all, shortage{kind: "StatefulSet", object: w, labels: w.Spec.Template.Labels})
		}
	}
	for _, w := range lo.ToSlicePtr(daemonSets.Items) {
		// A DaemonSet that has never made a pod may have no status at all.
		if w.Status.CurrentNumberScheduled < w.Status.DesiredNumberScheduled || w.Status.ObservedGeneration < w.Generation {
			all = append(all, shortage{kind: "DaemonSet", object: w, labels: w.Spec.Template.Labels})
		}
	}
	for _, w := range lo.ToSlicePtr(jobs.Items) {
		if lacksPods(w) {
			all = append(all, shortage{kind: "Job", object: w, labels: w.Spec.Template.Labels})
		}
	}
	return all
}

func lacksPods(job *batchv1.Job) bool {
	over := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue })
	wanted := lo.FromPtrOr(job.Spec.Parallelism, 1)
	if job.Spec.Completions != nil {
		wanted = min(wanted, *job.Spec.Completions-job.Status.Succeeded)
	}
	return !over && job.Status.Active < wanted
}

const failedCreate = "FailedCreate"

// lastRefusal returns "" if the workload has made a pod since.
func (v *investigation) lastRefusal(ctx context.Context, s shortage) string {
	if s.refusal != "" {
		return s.refusal
	}
	var list corev1.EventList
	v.note("why workloads lack pods", v.Direct.List(ctx, &list, client.InNamespace(s.object.GetNamespace()), client.MatchingFields{"involvedObject.name": s.object.GetName()}))
	last := latest(lo.Filter(list.Items, func(e corev1.Event, _ int) bool {
		return e.InvolvedObject.UID == s.object.GetUID() && (e.Reason == failedCreate || e.Reason == "SuccessfulCreate")
	}))
	return lo.Ternary(last.Reason == failedCreate, last.Message, "")
}

// adviceByRefusal goes by the words of the API server's admission plugins. The first that matches counts.
var adviceByRefusal = []struct {
	words, advice string
	waiting       podcause.Waiting
}{
	{"exceeded quota", "Raise that ResourceQuota, or lower the requests or the number of pods.", podcause.WaitingHelpsIfFreed},
	{"failed quota", "Give every container the requests and limits that the ResourceQuota counts.", podcause.WaitingWillNotHelp},
	{"no PriorityClass", "Create that PriorityClass, or correct priorityClassName.", podcause.WaitingWillNotHelp},
	{"service account", "Create that ServiceAccount, or correct serviceAccountName.", podcause.WaitingWillNotHelp},
	{"RuntimeClass", "Create that RuntimeClass, or correct runtimeClassName.", podcause.WaitingWillNotHelp},
	{"violates PodSecurity", "Change the pod template to meet the namespace's Pod Security level.", podcause.WaitingWillNotHelp},
	{"usage per", "Bring the requests and limits within the namespace's LimitRange.", podcause.WaitingWillNotHelp},
	{"failed calling webhook", "Check that the webhook's server runs.", podcause.WaitingMayHelp},
}

func (s shortage) group(refusal string) Group {
	object := diagnose.Object{Kind: s.kind, Namespace: s.object.GetNamespace(), Name: s.object.GetName()}
	if owner := metav1.GetControllerOf(s.object); owner != nil && s.kind == "ReplicaSet" {
		object.Kind, object.Name = owner.Kind, owner.Name
	}
	e := podcause.Explanation{Cause: podcause.CauseFailedCreate, Workload: &object,
		Summary: fmt.Sprintf("%s %s cannot create its pods (FailedCreate): %s.", object.Kind, object.Name, strings.TrimSuffix(text.Truncate(refusal, podcause.MostQuoted), "."))}
	for _, known := range adviceByRefusal {
		if strings.Contains(refusal, known.words) {
			e.Fixes, e.Waiting = []diagnose.Fix{{Text: known.advice}}, known.waiting
			break
		}
	}
	return Group{Namespace: object.Namespace, Pods: []string{}, Stuck: true, Explanation: e, Message: text.Line(e.Summary, podcause.MaxMessageLength)}
}
