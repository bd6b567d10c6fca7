package pod

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

func (q *inquiry) unmarked(context.Context) (Explanation, bool) {
	return Explanation{Cause: CauseNone, Summary: "The pod is not marked Unschedulable, and Karpenter waits for that."}, q.observed.Unmarked
}

// ignored explains a pod that the provisioner never gives to its scheduler. To find the field, it shows the
// provisioner's validation one field at a time.
func (q *inquiry) ignored(ctx context.Context) (Explanation, bool) {
	provisioner := provisioning.NewProvisioner(q.client, snapshot.NoEvents{}, nil, q.emptyCluster, q.cluster.Clock, nil, nil)
	validate := func(spec corev1.PodSpec) error {
		return provisioner.Validate(ctx, &corev1.Pod{ObjectMeta: q.pod.ObjectMeta, Spec: *spec.DeepCopy()})
	}
	if errors.Is(validate(q.pod.Spec), provisioning.KarpenterManagedLabelDoesNotExistError) {
		return q.shunsKarpenter(ctx), true
	}
	for _, key := range sortedKeys(q.pod.Spec.NodeSelector) {
		if err := validate(corev1.PodSpec{NodeSelector: map[string]string{key: q.pod.Spec.NodeSelector[key]}}); err != nil {
			return q.refused(CauseUnsupported, "spec.nodeSelector["+key+"]", "its nodeSelector on "+key, err, q.changeSelector(key)), true
		}
	}
	if err := validate(corev1.PodSpec{Affinity: q.pod.Spec.Affinity}); err != nil {
		return q.refused(CauseUnsupported, termsField, "its node affinity", err, q.inWorkload("Change or remove that term.")), true
	}
	if explanation, refused := q.refusedVolume(ctx); refused {
		return explanation, true
	}
	if !podutils.HasDRARequirements(q.pod) {
		return Explanation{}, false
	}
	if options.FromContext(ctx).IgnoreDRARequests {
		return q.refused(CauseUnsupported, "spec.resourceClaims", "its resourceClaims", errors.New("IGNORE_DRA_REQUESTS is true"),
			"Request an extended resource instead, or switch that setting off."), true
	}
	if q.observed.Failure == "" {
		return Explanation{Cause: CauseNone, Summary: "Plumbline does not simulate resourceClaims, and Karpenter reports no failure."}, true
	}
	return Unknown(q.observed), true
}

func (q *inquiry) changeSelector(key string) string {
	if meant := q.meantKey(key); meant != "" {
		return q.inWorkload(fmt.Sprintf("Change that key to %s.", meant))
	}
	return q.inWorkload("Change or remove that selector.")
}

func (q *inquiry) refusedVolume(ctx context.Context) (Explanation, bool) {
	for i, volume := range q.pod.Spec.Volumes {
		alone := &corev1.Pod{ObjectMeta: q.pod.ObjectMeta, Spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}}
		err := scheduler.NewVolumeTopology(q.client).ValidatePersistentVolumeClaims(ctx, alone)
		if err == nil {
			continue
		}
		var fromServer apierrors.APIStatus
		if errors.As(err, &fromServer) && !apierrors.IsNotFound(err) {
			// Not being allowed to read a claim says nothing about the claim.
			q.fail(err)
		}
		v := q.volume(ctx, volume)
		// Another controller may be about to create or bind the claim.
		age := q.since(q.pod.CreationTimestamp, lo.FromPtr(v.claim).CreationTimestamp)
		if age < lo.Ternary(v.claim == nil, firstLook, settling) {
			return tooEarly("", "the claim of volume %s is not bound yet", volume.Name), true
		}
		e := q.refused(CauseVolume, fmt.Sprintf("spec.volumes[%d]", i), "its volume "+volume.Name, err, v.unboundAdvice())
		e.Waiting = lo.Ternary(age < time.Minute, WaitingMayHelp, WaitingUnlikely)
		if v.claim == nil {
			statement := fmt.Sprintf("its volume %s needs PersistentVolumeClaim %s, which does not exist in namespace %s, so Karpenter ignores the pod",
				volume.Name, podspec.ClaimName(q.pod, volume), q.pod.Namespace)
			e.Summary, e.Conflict[0].Statement = statement+".", statement
		} else if statement, others := q.missingClass(ctx, v.claim); statement != "" {
			e.Summary, e.Conflict[0].Statement, e.Waiting = sentences(statement+".", others), statement, WaitingUnlikely
		}
		return e, true
	}
	return Explanation{}, false
}

// missingClass returns no statement unless an unbound claim names a StorageClass that does not exist.
func (q *inquiry) missingClass(ctx context.Context, claim *corev1.PersistentVolumeClaim) (statement, others string) {
	spec := claim.Spec
	wanted := lo.FromPtr(spec.StorageClassName)
	var classes storagev1.StorageClassList
	if wanted == "" || spec.VolumeName != "" || q.client.List(ctx, &classes) != nil {
		return "", ""
	}
	names := lo.Map(classes.Items, func(class storagev1.StorageClass, _ int) string { return class.Name })
	if slices.Contains(names, wanted) {
		return "", ""
	}
	others = "The cluster has no StorageClass."
	if slices.Sort(names); len(names) > 0 {
		others = fmt.Sprintf("The cluster has %s.", text.Series(names, 5, "and"))
	}
	return fmt.Sprintf("its claim %s asks for StorageClass %s, which does not exist, so Karpenter ignores the pod", claim.Name, wanted), others
}

func (q *inquiry) refused(cause Cause, field, part string, err error, advice string) Explanation {
	// Upstream follows some errors with a list of every well-known label.
	reason, _, _ := strings.Cut(err.Error(), "; specify a well known label")
	statement := fmt.Sprintf("Karpenter ignores it because of %s: %s", part, quoted(reason))
	return Explanation{Cause: cause, Summary: statement + ".", Fixes: []diagnose.Fix{{Text: advice}}, Waiting: WaitingWillNotHelp,
		Conflict: []Constraint{newConstraint(diagnose.Pod(q.pod), field, statement)}}
}
