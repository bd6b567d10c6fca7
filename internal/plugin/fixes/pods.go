package fixes

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/plugin/workloads"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

var partialLists = regexp.MustCompile(`"(containers|initContainers|volumes)":`)

// A podEdit is only what a patch changes in one pod, so that the same can be done to its template and to its like.
// The patch itself repeats what admission has added, such as the mount of the pod's token.
type podEdit struct {
	pod *corev1.Pod
	// changes is a strategic merge patch for a PodTemplateSpec.
	changes []byte
}

func (e podEdit) to(template corev1.PodTemplateSpec) (changed corev1.PodTemplateSpec, err error) {
	content, err := strategicpatch.StrategicMergePatch(encode(template), e.changes, template)
	if err == nil {
		err = json.Unmarshal(content, &changed)
	}
	return changed, err
}

func (e podEdit) toPod(pod *corev1.Pod) (*corev1.Pod, error) {
	changed, err := e.to(podspec.Template(pod))
	after := *pod
	after.Labels, after.Annotations, after.Spec = changed.Labels, changed.Annotations, changed.Spec
	return &after, err
}

// patchPod finds where the change belongs: in the workload's template, on the pod itself, or in pods that are made again.
func (d *draft) patchPod(ctx context.Context, patch *diagnose.Patch) ([]string, error) {
	pod := &corev1.Pod{}
	if err := d.picture.Get(ctx, client.ObjectKey{Namespace: patch.Namespace, Name: patch.Name}, pod); err != nil {
		return nil, missing(patch.Object, err)
	}
	patch.Merge = keyByKey(patch.Merge, pod)
	after, err := patched(pod, patch.Merge)
	if err != nil {
		return nil, err
	}
	edit := podEdit{pod: pod}
	if edit.changes, err = strategicpatch.CreateTwoWayMergePatch(encode(podspec.Template(pod)), encode(podspec.Template(after)), corev1.PodTemplateSpec{}); err != nil {
		return nil, fmt.Errorf("comparing %s with its patch: %w", patch.Object, err)
	}
	edit.changes = keyByKey(edit.changes, podspec.Template(pod))
	owner := workloadOf(pod)
	if before, after := d.editTemplate(ctx, owner, edit); after != nil {
		patch.Workload = &diagnose.Patch{Object: owner, Merge: keyByKey(lo.Must(client.MergeFrom(before).Data(after)), before)}
		return []string{strategicCommand(before, after)}, d.rollOut(ctx, before, after, edit)
	}
	switch {
	case d.hasEdited(owner, edit):
		return nil, nil
	case !changesSpec(patch.Merge):
		return []string{mergeCommand(*patch)}, d.changeInPlace(edit)
	case owner.Kind == kindPod:
		return []string{remakeCommand(pod, after)}, d.makeAgain(edit, []*corev1.Pod{pod})
	}
	return []string{byHand}, d.makeAgain(edit, d.podsOf(ctx, owner))
}

// hasEdited tells whether an earlier patch, for another of the workload's pods, has made the same change to its template.
func (d *draft) hasEdited(owner diagnose.Object, edit podEdit) bool {
	for _, r := range d.attempt.Workloads {
		if objectOf(r.After) == owner && r.Live != nil {
			changed, err := edit.to(podspec.Template(r.Live))
			return err == nil && !bytes.Equal(encode(changed), encode(podspec.Template(r.Live))) && templateOf(r.After) != nil
		}
	}
	return false
}

// podsOf needs the pods to have been read.
func (d *draft) podsOf(ctx context.Context, owner diagnose.Object) []*corev1.Pod {
	return lo.Filter(lo.Must(snapshot.All[corev1.Pod](ctx, d.picture.Snapshot)), func(pod *corev1.Pod, _ int) bool {
		return pod.Namespace == owner.Namespace && podutils.IsActive(pod) && workloadOf(pod) == owner
	})
}

// templateOf returns nil for a kind whose template cannot be changed, such as a Job.
func templateOf(workload client.Object) *corev1.PodTemplateSpec {
	switch w := workload.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Template
	case *appsv1.StatefulSet:
		return &w.Spec.Template
	case *appsv1.DaemonSet:
		return &w.Spec.Template
	case *appsv1.ReplicaSet:
		return &w.Spec.Template
	}
	return nil
}

// editTemplate returns no object if the change cannot be made in the workload's template, or makes no difference there.
func (d *draft) editTemplate(ctx context.Context, owner diagnose.Object, edit podEdit) (before, after client.Object) {
	if templateOf(blank(owner.Kind)) == nil {
		return nil, nil
	}
	before, err := d.workload(ctx, owner)
	// A ReplicaSet's own controller, such as Argo's Rollout, would undo the change.
	if err != nil || owner.Kind == "ReplicaSet" && len(before.GetOwnerReferences()) > 0 {
		return nil, nil
	}
	after = before.DeepCopyObject().(client.Object)
	template := templateOf(after)
	changed, err := edit.to(*template)
	// A container that a webhook injects is not the template's to change.
	if err != nil || len(changed.Spec.Containers) != len(template.Spec.Containers) || len(changed.Spec.InitContainers) != len(template.Spec.InitContainers) {
		return nil, nil
	}
	changed.Spec = withoutPodsOwn(changed.Spec, template.Spec, edit.pod)
	if *template = changed; workloads.SameTemplate(before, after) {
		return nil, nil
	}
	return before, after
}

// rollOut also deletes the pods that the workload would leave as they are, waiting.
func (d *draft) rollOut(ctx context.Context, before, after client.Object, edit podEdit) error {
	d.revise(before, after)
	owner := objectOf(after)
	set, isStateful := after.(*appsv1.StatefulSet)
	inert := owner.Kind == "ReplicaSet" || isStateful && set.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType
	if !inert && (!isStateful || set.Spec.PodManagementPolicy == appsv1.ParallelPodManagement) {
		return nil
	}
	stale := lo.Filter(d.podsOf(ctx, owner), func(pod *corev1.Pod, _ int) bool { return pod.Spec.NodeName == "" || inert && pod.UID == edit.pod.UID })
	if d.deleted = lo.Union(d.deleted, stale); inert {
		return d.makeAgain(edit, stale)
	}
	d.attempt.Unblocked = append(d.attempt.Unblocked, owner)
	return nil
}

func (d *draft) changeInPlace(edit podEdit) (err error) {
	changed, uid := d.attempt.Rest.Pods, edit.pod.UID
	changed[uid], err = edit.toPod(lo.ValueOr(changed, uid, edit.pod))
	return err
}

// makeAgain plays the pods as deleted, and made anew with the change.
func (d *draft) makeAgain(edit podEdit, pods []*corev1.Pod) error {
	rollouts := &d.attempt.Rest.Rollouts
	for _, pod := range pods {
		i := slices.IndexFunc(*rollouts, func(r rehearsal.Rollout) bool { return r.Dropped[0].UID == pod.UID })
		if i < 0 {
			successor := *pod
			successor.UID = types.UID("made-again/" + pod.Namespace + "/" + pod.Name)
			successor.Spec.NodeName, successor.Status = "", corev1.PodStatus{Phase: corev1.PodPending}
			i, *rollouts = len(*rollouts), append(*rollouts, rehearsal.Rollout{Dropped: []*corev1.Pod{pod}, New: []*corev1.Pod{&successor}})
		}
		successor, err := edit.toPod((*rollouts)[i].New[0])
		if err != nil {
			return err
		}
		(*rollouts)[i].New[0] = successor
	}
	return nil
}
