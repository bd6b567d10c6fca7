package whypod

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	jsonpatch "github.com/evanphx/json-patch/v5"
	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// review does for each fix what the controller cannot. It tries a change to a class, which needs instance types of its
// own. It turns a patch for the pod into one for its workload, and it counts the nodes that would be replaced.
func (v *investigation) review(ctx context.Context, pod *corev1.Pod, e podcause.Explanation) []diagnose.Fix {
	working := lo.Filter(e.Fixes, func(fix diagnose.Fix, _ int) bool {
		for i, patch := range fix.Patches {
			switch {
			case patch.Kind == "Pod" && e.Workload != nil:
				fix.Patches[i].Workload = v.workloadPatch(ctx, pod, *e.Workload, patch)
			// Other changes to a class act through its status, which only AWS can work out.
			case patch.Kind == "EC2NodeClass" && e.Cause == podcause.CauseResources:
				works, err := v.tryClass(ctx, pod, patch, len(e.Remaining) == 0)
				v.note("whether a change to EC2NodeClass "+patch.Name+" works", err)
				return works || err != nil
			}
		}
		return true
	})
	return lo.FilterMap(working, func(fix diagnose.Fix, _ int) (diagnose.Fix, bool) { return v.price(ctx, v.withoutLossyPatches(fix)) })
}

// withoutLossyPatches leaves only the words of a fix to a container or a volume that a snapshot holds in part.
// A merge patch repeats a whole list, and would take away the variables and arguments that the snapshot lacks.
func (v *investigation) withoutLossyPatches(fix diagnose.Fix) diagnose.Fix {
	if v.Redacted && slices.ContainsFunc(fix.Patches, func(patch diagnose.Patch) bool { return partialLists.Match(patch.Merge) }) {
		fix.Patches = nil
	}
	return fix
}

var partialLists = regexp.MustCompile(`"(containers|initContainers|volumes)":`)

// patched returns a copy of an object with a merge patch applied.
func patched[T any](object *T, merge []byte) (*T, error) {
	content, err := jsonpatch.MergePatch(lo.Must(json.Marshal(object)), merge)
	if err != nil {
		return nil, err
	}
	after := new(T)
	return after, json.Unmarshal(content, after)
}

// tryClass reports whether every running pod still fits its type after a patch, and whether the pod then has room.
func (v *investigation) tryClass(ctx context.Context, pod *corev1.Pod, patch diagnose.Patch, mustFit bool) (bool, error) {
	fleet, err := v.Fleet(ctx)
	if err != nil {
		return false, err
	}
	before, found := lo.Find(fleet.Classes, func(class *awsv1.EC2NodeClass) bool { return class.Name == patch.Name })
	if !found {
		return false, errors.New("it is gone")
	}
	after, err := patched(before, patch.Merge)
	if err != nil {
		return false, err
	}
	if shrinks, err := v.shrinksBelowAPod(ctx, before, after); shrinks || err != nil || !mustFit {
		return !shrinks, err
	}
	facts := v.facts
	facts.InstanceTypes = func(ctx context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
		if apis.ClassName(pool) == after.Name {
			return v.InStock(ctx, actual(fleet, pool), after)
		}
		return v.facts.InstanceTypes(ctx, pool)
	}
	explainer, err := podcause.New(ctx, facts)
	if err != nil {
		return false, err
	}
	e, err := explainer.Explain(ctx, pod, podcause.Observed{})
	return !e.Stuck(), err
}

func (v *investigation) shrinksBelowAPod(ctx context.Context, before, after *awsv1.EC2NodeClass) (bool, error) {
	var claims karpv1.NodeClaimList
	if err := v.List(ctx, &claims, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	byName := func(class *awsv1.EC2NodeClass) (map[string]*cloudprovider.InstanceType, error) {
		types, err := v.Sold(ctx, &karpv1.NodePool{Name: "any"}, class)
		return lo.KeyBy(types, func(it *cloudprovider.InstanceType) string { return it.Name }), err
	}
	old, oldErr := byName(before)
	changed, err := byName(after)
	if err = cmp.Or(oldErr, err); err != nil {
		return false, err
	}
	for _, claim := range claims.Items {
		instanceType := claim.Labels[corev1.LabelInstanceTypeStable]
		if apis.ClassNamedBy(claim.Spec.NodeClassRef) != before.Name || claim.Status.NodeName == "" || old[instanceType] == nil {
			continue
		}
		var pods corev1.PodList
		if err := v.List(ctx, &pods, client.MatchingFields{"spec.nodeName": claim.Status.NodeName}, client.UnsafeDisableDeepCopy); err != nil {
			return false, err
		}
		if slices.ContainsFunc(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod) bool {
			requests := resources.RequestsForPods(pod)
			return resources.Fits(requests, old[instanceType].Allocatable()) && !resources.Fits(requests, changed[instanceType].Allocatable())
		}) {
			return true, nil
		}
	}
	return false, nil
}

// workloadPatch returns nil if the change cannot be made in the workload's template. A patch for the pod repeats what
// admission added to it, such as the mount of its token, and the API server would refuse that in a template.
func (v *investigation) workloadPatch(ctx context.Context, pod *corev1.Pod, owner diagnose.Object, patch diagnose.Patch) *diagnose.Patch {
	w, known := newWorkload(owner.Kind)
	if !known || owner.Kind == "Job" || v.Direct.Get(ctx, client.ObjectKey{Namespace: owner.Namespace, Name: owner.Name}, w.Object) != nil {
		return nil
	}
	before := w.DeepCopyObject().(client.Object)
	spec, err := changeTemplate(w.template.Spec, pod, patch.Merge)
	// A container that a webhook injects is not the template's to change.
	if err != nil || len(spec.Containers) != len(w.template.Spec.Containers) || len(spec.InitContainers) != len(w.template.Spec.InitContainers) {
		return nil
	}
	w.template.Spec = spec
	merge, err := client.MergeFrom(before).Data(w.Object)
	// The API server copies matchLabelKeys into a pod's selectors, and in a template they would outlive the revision.
	if revision := pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; err != nil || (revision != "" && bytes.Contains(merge, []byte(revision))) {
		return nil
	}
	return &diagnose.Patch{Object: owner, Merge: merge}
}

// changeTemplate makes in a template only the changes that a merge patch makes in a pod.
func changeTemplate(template corev1.PodSpec, pod *corev1.Pod, merge []byte) (corev1.PodSpec, error) {
	after, err := patched(pod, merge)
	if err != nil {
		return corev1.PodSpec{}, err
	}
	encode := func(spec corev1.PodSpec) []byte { return lo.Must(json.Marshal(spec)) }
	changes, err := strategicpatch.CreateTwoWayMergePatch(encode(pod.Spec), encode(after.Spec), corev1.PodSpec{})
	if err != nil {
		return corev1.PodSpec{}, err
	}
	content, err := strategicpatch.StrategicMergePatch(encode(template), changes, corev1.PodSpec{})
	if err != nil {
		return corev1.PodSpec{}, err
	}
	var changed corev1.PodSpec
	err = json.Unmarshal(content, &changed)
	return changed, err
}
