package workloads

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// The API server's validation is in k8s.io/kubernetes, which cannot be imported. These are the rules that an edit most
// often breaks. Each holds in every version, since a false refusal is worse than a missed one.

// defaultDeadline is a Deployment's progressDeadlineSeconds.
const defaultDeadline = 600

// BrokenRules adds to Validate. written is the manifest in full, where a snapshot leaves only part of live and after.
func BrokenRules(live, written, after client.Object) []Fault {
	faults := slices.Concat(stuckStrategy(after), shortDeadline(live, written, after))
	// Admission may complete a bare pod before it is validated, and a template that is stored has been taken.
	if _, isPod := after.(*corev1.Pod); isPod || live != nil && SameTemplate(live, after) {
		return faults
	}
	field, own, merged := podSpecField(after), podspec.Template(written).Spec, podspec.Template(after).Spec
	if len(own.EphemeralContainers) > 0 {
		faults = append(faults, fault(field+".ephemeralContainers", "is not allowed in a template"))
	}
	for i, t := range own.Tolerations {
		if t.Operator == corev1.TolerationOpExists && t.Value != "" {
			faults = append(faults, fault(fmt.Sprintf("%s.tolerations[%d].value", field, i), "must be empty when the operator is Exists"))
		}
	}
	return slices.Concat(faults, strayMounts(written, after), overcommitted(field, &merged))
}

func stuckStrategy(o client.Object) []Fault {
	isZero := func(share *intstr.IntOrString) bool {
		return share != nil && strings.TrimSuffix(share.String(), "%") == "0"
	}
	const problem = "cannot be 0 when maxSurge is 0"
	switch o := o.(type) {
	case *appsv1.Deployment:
		if r := o.Spec.Strategy.RollingUpdate; r != nil && isZero(r.MaxUnavailable) && isZero(r.MaxSurge) {
			return []Fault{fault("spec.strategy.rollingUpdate.maxUnavailable", problem)}
		}
	case *appsv1.DaemonSet:
		r := lo.FromPtr(o.Spec.UpdateStrategy.RollingUpdate)
		if o.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType && isZero(r.MaxUnavailable) && (r.MaxSurge == nil || isZero(r.MaxSurge)) {
			return []Fault{fault("spec.updateStrategy.rollingUpdate.maxUnavailable", problem)}
		}
	}
	return nil
}

func shortDeadline(live, written, after client.Object) []Fault {
	own, isDeployment := written.(*appsv1.Deployment)
	if !isDeployment {
		return nil
	}
	deadline := cmp.Or(own.Spec.ProgressDeadlineSeconds, after.(*appsv1.Deployment).Spec.ProgressDeadlineSeconds)
	// Every stored Deployment has a deadline, so this one is from a snapshot, and may have any.
	if stored, exists := live.(*appsv1.Deployment); exists && deadline == nil && stored.Spec.ProgressDeadlineSeconds == nil {
		return nil
	}
	if seconds := lo.FromPtrOr(deadline, defaultDeadline); own.Spec.MinReadySeconds >= seconds {
		return []Fault{fault("spec.minReadySeconds", fmt.Sprintf("must be less than spec.progressDeadlineSeconds, which is %d", seconds))}
	}
	return nil
}

// strayMounts counts the volumes that others have added to the live object too.
func strayMounts(written, after client.Object) (faults []Fault) {
	volumes := map[string]bool{}
	for _, o := range []client.Object{written, after} {
		for _, volume := range podspec.Template(o).Spec.Volumes {
			volumes[volume.Name] = true
		}
		if set, isSet := o.(*appsv1.StatefulSet); isSet {
			for _, claim := range set.Spec.VolumeClaimTemplates {
				volumes[claim.Name] = true
			}
		}
	}
	check := func(list string, containers []corev1.Container) {
		for i, c := range containers {
			for j, mount := range c.VolumeMounts {
				if !volumes[mount.Name] {
					faults = append(faults, fault(fmt.Sprintf("%s.%s[%d].volumeMounts[%d].name", podSpecField(written), list, i, j), "names no volume of the pod"))
				}
			}
		}
	}
	check("initContainers", podspec.Template(written).Spec.InitContainers)
	check("containers", podspec.Template(written).Spec.Containers)
	return faults
}

// overcommitted finds the requests for devices and huge pages that have no limit, or a higher one.
func overcommitted(field string, spec *corev1.PodSpec) (faults []Fault) {
	for _, c := range containersOf(spec) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			request := c.Resources.Requests[name]
			limit, limited := c.Resources.Limits[name]
			if exact := isExtended(string(name)) || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix); exact && (!limited || request.Cmp(limit) < 0) {
				faults = append(faults, Fault{field + ".containers", fmt.Sprintf("The %s request of container %s needs a limit that equals it.", name, c.Name)})
			}
		}
	}
	return faults
}
