package workloads

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// prototype is a pod of a workload as admission leaves it, but for its name. The labels are its controller's.
func (p *play) prototype(from client.Object, owner *metav1.OwnerReference, labels map[string]string) *corev1.Pod {
	template := podspec.Template(from)
	pod := (&corev1.Pod{Namespace: p.Namespace, Labels: lo.Assign(template.Labels, labels), Annotations: template.Annotations,
		Spec: template.Spec, Status: corev1.PodStatus{Phase: corev1.PodPending}}).DeepCopy()
	if owner != nil {
		pod.OwnerReferences = []metav1.OwnerReference{*owner}
	}
	p.carryOver(pod)
	setDefaults(&pod.Spec)
	p.applyLimitRanges(&pod.Spec)
	p.applyRuntimeClass(&pod.Spec)
	p.applyPriorityClass(&pod.Spec)
	addTolerations(&pod.Spec)
	resolveLabelKeys(pod)
	return pod
}

func (p *play) reject(field, format string, args ...any) {
	p.Rejected = cmp.Or(p.Rejected, &Fault{podSpecField(p.after) + "." + field, "The API server would refuse its pods: " + fmt.Sprintf(format, args...) + "."})
}

func containersOf(spec *corev1.PodSpec) []*corev1.Container {
	return slices.Concat(lo.ToSlicePtr(spec.InitContainers), lo.ToSlicePtr(spec.Containers))
}

// withDefaults returns nil for an empty list, as the API server does.
func withDefaults(own, defaults corev1.ResourceList) corev1.ResourceList {
	if len(defaults) == 0 {
		return own
	}
	return lo.Assign(defaults, own)
}

func setDefaults(spec *corev1.PodSpec) {
	spec.SchedulerName, spec.RestartPolicy = cmp.Or(spec.SchedulerName, corev1.DefaultSchedulerName), cmp.Or(spec.RestartPolicy, corev1.RestartPolicyAlways)
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, new(int64(corev1.DefaultTerminationGracePeriodSeconds)))
	var requested []corev1.ResourceName
	for _, c := range containersOf(spec) {
		c.Resources.Requests = withDefaults(c.Resources.Requests, c.Resources.Limits)
		requested = append(requested, lo.Keys(c.Resources.Requests)...)
		for _, port := range lo.ToSlicePtr(c.Ports) {
			if port.Protocol = cmp.Or(port.Protocol, corev1.ProtocolTCP); spec.HostNetwork {
				port.HostPort = port.ContainerPort
			}
		}
	}
	if whole := spec.Resources; whole != nil {
		whole.Requests = withDefaults(whole.Requests, lo.OmitByKeys(whole.Limits, requested))
	}
}

func (p *play) applyLimitRanges(spec *corev1.PodSpec) {
	for _, limitRange := range p.LimitRanges.in(p.Namespace) {
		for _, item := range limitRange.Spec.Limits {
			if item.Type != corev1.LimitTypeContainer {
				continue
			}
			// One from the input has yet to be given these defaults of its own.
			limits := withDefaults(item.Default, item.Max)
			requests := withDefaults(withDefaults(item.DefaultRequest, limits), item.Min)
			for _, c := range containersOf(spec) {
				c.Resources.Limits, c.Resources.Requests = withDefaults(c.Resources.Limits, limits), withDefaults(c.Resources.Requests, requests)
			}
			if problem := cmp.Or(overLimit(spec), outOfRange(spec, item)); problem != "" {
				p.reject("containers", "under LimitRange %s, the %s", limitRange.Name, problem)
			}
		}
	}
	if p.LimitRanges.Unlisted && slices.ContainsFunc(containersOf(spec), func(c *corev1.Container) bool {
		return !lo.HasKey(c.Resources.Requests, corev1.ResourceCPU) || !lo.HasKey(c.Resources.Requests, corev1.ResourceMemory)
	}) {
		p.note("LimitRanges cannot be listed, so a request that it leaves out is taken to be 0.")
	}
}

func outOfRange(spec *corev1.PodSpec, item corev1.LimitRangeItem) string {
	for _, c := range containersOf(spec) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			request, limit, least := c.Resources.Requests[name], c.Resources.Limits[name], item.Min[name]
			if most, bounded := item.Max[name]; bounded && limit.Cmp(most) > 0 {
				return fmt.Sprintf("%s limit of container %s, %s, is above the maximum of %s", name, c.Name, &limit, &most)
			} else if request.Cmp(least) < 0 {
				return fmt.Sprintf("%s request of container %s, %s, is below the minimum of %s", name, c.Name, &request, &least)
			}
		}
	}
	return ""
}

func (p *play) applyRuntimeClass(spec *corev1.PodSpec) {
	name := lo.FromPtr(spec.RuntimeClassName)
	switch class, found := p.RuntimeClasses.get("", name); {
	case name == "":
	case found:
		scheduling := lo.FromPtr(class.Scheduling)
		spec.Overhead, spec.NodeSelector = lo.FromPtr(class.Overhead).PodFixed, lo.Assign(spec.NodeSelector, scheduling.NodeSelector)
		tolerate(spec, scheduling.Tolerations...)
	case !p.RuntimeClasses.Unlisted:
		p.reject("runtimeClassName", "there is no RuntimeClass %s", text.Quote(name))
	case p.sample != nil && lo.FromPtr(p.sample.Spec.RuntimeClassName) == name:
		spec.Overhead = p.sample.Spec.Overhead
	default:
		p.note("RuntimeClasses cannot be listed, so %s is taken to add no overhead and no selector.", text.Quote(name))
	}
}

// systemPriorities are those of the classes that every cluster has.
var systemPriorities = map[string]int32{"system-cluster-critical": 2_000_000_000, "system-node-critical": 2_000_001_000}

func (p *play) applyPriorityClass(spec *corev1.PodSpec) {
	name := spec.PriorityClassName
	class, found := p.PriorityClasses.get("", name)
	if name == "" {
		usual := lo.Filter(p.PriorityClasses.in(""), func(class *schedulingv1.PriorityClass, _ int) bool { return class.GlobalDefault })
		class, found = lo.MinBy(usual, func(a, b *schedulingv1.PriorityClass) bool { return a.Value < b.Value }), len(usual) > 0
	}
	unlisted := p.PriorityClasses.Unlisted
	switch {
	case found:
	case systemPriorities[name] > 0, name == "" && !unlisted:
		class = &schedulingv1.PriorityClass{Name: name, Value: systemPriorities[name]}
	case !unlisted:
		p.reject("priorityClassName", "there is no PriorityClass %s", text.Quote(name))
		return
	case p.sample != nil && podspec.Template(p.live).Spec.PriorityClassName == name:
		class = &schedulingv1.PriorityClass{Name: p.sample.Spec.PriorityClassName, Value: lo.FromPtr(p.sample.Spec.Priority), PreemptionPolicy: p.sample.Spec.PreemptionPolicy}
	default:
		if class = (&schedulingv1.PriorityClass{Name: name}); name != "" {
			p.note("PriorityClasses cannot be listed, so %s is taken to have the priority 0.", text.Quote(name))
		}
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, new(class.Value), cmp.Or(class.PreemptionPolicy, new(corev1.PreemptLowerPriority))
}

func tolerate(spec *corev1.PodSpec, tolerations ...corev1.Toleration) {
	for _, t := range tolerations {
		if !tolerates(spec.Tolerations, t) {
			spec.Tolerations = append(spec.Tolerations, t)
		}
	}
}

func tolerates(tolerations []corev1.Toleration, t corev1.Toleration) bool {
	return slices.ContainsFunc(tolerations, func(own corev1.Toleration) bool { return own.MatchToleration(&t) })
}

// addTolerations is DefaultTolerationSeconds and ExtendedResourceToleration, both of which EKS turns on.
func addTolerations(spec *corev1.PodSpec) {
	for _, key := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
			return cmp.Or(t.Key, key) == key && cmp.Or(t.Effect, corev1.TaintEffectNoExecute) == corev1.TaintEffectNoExecute
		}) {
			tolerate(spec, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(300))})
		}
	}
	for _, c := range containersOf(spec) {
		for _, name := range slices.Sorted(maps.Keys(c.Resources.Requests)) {
			if isExtended(string(name)) {
				tolerate(spec, corev1.Toleration{Key: string(name), Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule})
			}
		}
	}
}

func isExtended(resource string) bool {
	return strings.Contains(resource, "/") && !strings.Contains(resource, corev1.ResourceDefaultNamespacePrefix)
}

// resolveLabelKeys writes matchLabelKeys and mismatchLabelKeys into the selectors beside them.
func resolveLabelKeys(pod *corev1.Pod) {
	resolve := func(selector *metav1.LabelSelector, operator metav1.LabelSelectorOperator, keys []string) {
		for _, key := range keys {
			if value, has := pod.Labels[key]; has && selector != nil {
				selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		resolve(spread.LabelSelector, metav1.LabelSelectorOpIn, spread.MatchLabelKeys)
	}
	affinity := lo.FromPtr(pod.Spec.Affinity)
	for _, rules := range []corev1.PodAffinity{lo.FromPtr(affinity.PodAffinity), corev1.PodAffinity(lo.FromPtr(affinity.PodAntiAffinity))} {
		preferred := lo.Map(rules.PreferredDuringSchedulingIgnoredDuringExecution, func(t corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm { return t.PodAffinityTerm })
		for _, term := range append(preferred, rules.RequiredDuringSchedulingIgnoredDuringExecution...) {
			resolve(term.LabelSelector, metav1.LabelSelectorOpIn, term.MatchLabelKeys)
			resolve(term.LabelSelector, metav1.LabelSelectorOpNotIn, term.MismatchLabelKeys)
		}
	}
}
