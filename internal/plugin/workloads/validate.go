package workloads

import (
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// Fault is why the API server refuses an object, or its pods. Message is a sentence.
type Fault struct{ Field, Message string }

func fault(field, problem string) Fault { return Fault{field, field + " " + problem + "."} }

// TemplateField is the path to an object's pod template.
func TemplateField(o client.Object) string {
	if _, isCronJob := o.(*batchv1.CronJob); isCronJob {
		return "spec.jobTemplate.spec.template"
	}
	return "spec.template"
}

func podSpecField(o client.Object) string {
	if _, isPod := o.(*corev1.Pod); isPod {
		return "spec"
	}
	return TemplateField(o) + ".spec"
}

// Validate has those of the API server's rules that bear on which pods are made. live is nil for a new object.
func Validate(live, after client.Object) []Fault {
	var faults []Fault
	if after.GetName() == "" {
		faults = append(faults, fault("metadata.name", "is missing"))
	} else if len(validation.IsDNS1123Subdomain(after.GetName())) > 0 {
		faults = append(faults, fault("metadata.name", "must be at most 253 lower-case letters, digits, dashes and dots"))
	}
	if budget, isBudget := after.(*policyv1.PodDisruptionBudget); isBudget {
		if budget.Spec.MinAvailable != nil && budget.Spec.MaxUnavailable != nil {
			faults = append(faults, fault("spec.maxUnavailable", "cannot be set together with spec.minAvailable"))
		}
		return slices.Concat(faults, invalidShare("spec.minAvailable", budget.Spec.MinAvailable), invalidShare("spec.maxUnavailable", budget.Spec.MaxUnavailable))
	}
	if count, _ := Replicas(after); count < 0 {
		faults = append(faults, fault("spec.replicas", "is negative"))
	}
	if d, isDeployment := after.(*appsv1.Deployment); isDeployment && d.Spec.Strategy.RollingUpdate != nil {
		faults = slices.Concat(faults, invalidShare("spec.strategy.rollingUpdate.maxSurge", d.Spec.Strategy.RollingUpdate.MaxSurge),
			invalidShare("spec.strategy.rollingUpdate.maxUnavailable", d.Spec.Strategy.RollingUpdate.MaxUnavailable))
	}
	faults = append(faults, invalidTemplate(after)...)
	for _, field := range changedImmutables(live, after) {
		faults = append(faults, fault(field, "cannot be changed: delete the object first, or give it a new name"))
	}
	return faults
}

func invalidShare(field string, share *intstr.IntOrString) []Fault {
	if n, err := intstr.GetScaledValueFromIntOrPercent(share, 100, true); share != nil && (err != nil || n < 0) {
		return []Fault{fault(field, "must be a number or a percentage, and not negative")}
	}
	return nil
}

func invalidTemplate(o client.Object) (faults []Fault) {
	template := podspec.Template(o)
	if len(template.Spec.Containers) == 0 {
		faults = append(faults, fault(podSpecField(o)+".containers", "is missing"))
	}
	// A base of Kustomize's may have neither labels nor a selector yet.
	if written := selectorOf(o); written != nil && len(template.Labels) > 0 {
		if selector, err := metav1.LabelSelectorAsSelector(written); err != nil || !selector.Matches(labels.Set(template.Labels)) {
			faults = append(faults, fault("spec.selector", "does not match the template's labels"))
		}
	}
	if problem := overLimit(&template.Spec); problem != "" {
		faults = append(faults, Fault{podSpecField(o) + ".containers", "The " + problem + "."})
	}
	return faults
}

// overLimit words a request that is negative or above its limit, or returns "".
func overLimit(spec *corev1.PodSpec) string {
	for _, c := range containersOf(spec) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			request := c.Resources.Requests[name]
			if limit, limited := c.Resources.Limits[name]; limited && request.Cmp(limit) > 0 {
				return fmt.Sprintf("%s request of container %s, %s, is above its limit of %s", name, c.Name, &request, &limit)
			} else if request.Sign() < 0 {
				return fmt.Sprintf("%s request of container %s is negative", name, c.Name)
			}
		}
	}
	return ""
}

func selectorOf(o client.Object) *metav1.LabelSelector {
	switch o := o.(type) {
	case *appsv1.Deployment:
		return o.Spec.Selector
	case *appsv1.StatefulSet:
		return o.Spec.Selector
	case *appsv1.DaemonSet:
		return o.Spec.Selector
	case *appsv1.ReplicaSet:
		return o.Spec.Selector
	}
	return nil
}

func changedImmutables(live, after client.Object) (fields []string) {
	if live == nil {
		return nil
	}
	if selectorOf(after) != nil && !equality.Semantic.DeepEqual(selectorOf(live), selectorOf(after)) {
		fields = append(fields, "spec.selector")
	}
	var fixed []string
	switch live := live.(type) {
	case *appsv1.StatefulSet:
		fixed = []string{"serviceName", "podManagementPolicy", "volumeClaimTemplates"}
	case *batchv1.Job:
		// A suspended Job may be aimed elsewhere, and an indexed one may be resized.
		if !lo.FromPtr(live.Spec.Suspend) && !SameTemplate(live, after) {
			fields = append(fields, "spec.template")
		}
		if fixed = []string{"completionMode"}; lo.FromPtr(live.Spec.CompletionMode) != batchv1.IndexedCompletion {
			fixed = append(fixed, "completions")
		}
	default:
		return fields
	}
	from, to := Spec(live), Spec(after)
	for _, name := range fixed {
		if !reflect.DeepEqual(from[name], to[name]) {
			fields = append(fields, "spec."+name)
		}
	}
	return fields
}
