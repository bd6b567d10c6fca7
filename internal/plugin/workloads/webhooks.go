package workloads

import (
	"cmp"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// perPodLabels are given by a controller, or when a pod is bound.
var perPodLabels = append([]string{appsv1.DefaultDeploymentUniqueLabelKey, appsv1.ControllerRevisionHashLabelKey, appsv1.StatefulSetPodNameLabel,
	appsv1.PodIndexLabel, batchv1.JobCompletionIndexAnnotation, "pod-template-generation", corev1.LabelTopologyZone, corev1.LabelTopologyRegion}, jobLabels...)

// carryOver gives a new pod what today's have beyond their template. No webhook can be asked, and it is likely to do the same again.
func (p *play) carryOver(pod *corev1.Pod) {
	if p.live == nil || p.sample == nil || !p.isCurrent(p.sample) {
		return
	}
	template, sample := podspec.Template(p.live), p.sample.DeepCopy()
	// What only some pods have was put there by hand, or by the application.
	for key, value := range lo.OmitByKeys(sample.Labels, slices.Concat(perPodLabels, lo.Keys(template.Labels), lo.Keys(pod.Labels))) {
		if lo.EveryBy(p.pods, func(other *corev1.Pod) bool { return other.Labels[key] == value }) {
			pod.Labels[key] = value
		}
	}
	const guard = karpv1.DoNotDisruptAnnotationKey
	if len(p.pods) > 1 && !lo.HasKey(template.Annotations, guard) && lo.EveryBy(p.pods, func(other *corev1.Pod) bool { return lo.HasKey(other.Annotations, guard) }) {
		pod.Annotations = lo.Assign(map[string]string{guard: sample.Annotations[guard]}, pod.Annotations)
	}
	p.carryResources(&pod.Spec, &template.Spec, sample)
	written := lo.Map(append(containersOf(&template.Spec), containersOf(&pod.Spec)...), func(c *corev1.Container, _ int) string { return c.Name })
	injected := func(c corev1.Container, _ int) bool { return !slices.Contains(written, c.Name) }
	pod.Spec.InitContainers = append(lo.Filter(sample.Spec.InitContainers, injected), pod.Spec.InitContainers...)
	pod.Spec.Containers = append(pod.Spec.Containers, lo.Filter(sample.Spec.Containers, injected)...)
	// The old RuntimeClass's selector and tolerations cannot be told from a webhook's.
	if lo.FromPtr(template.Spec.RuntimeClassName) == lo.FromPtr(pod.Spec.RuntimeClassName) {
		p.carryPlacement(&pod.Spec, &template.Spec, &sample.Spec)
	}
}

// isCurrent is false for a pod that may be of an earlier template, whose own fields would pass for a webhook's.
func (p *play) isCurrent(pod *corev1.Pod) bool {
	switch live := p.live.(type) {
	case *appsv1.Deployment:
		return live.Status.UpdatedReplicas > 0 || live.Status.Replicas == 0
	case *appsv1.StatefulSet:
		return !heldBack(live, pod)
	case *appsv1.DaemonSet:
		generation, latest := pod.Labels["pod-template-generation"], live.Annotations[appsv1.DeprecatedTemplateGeneration]
		return generation == "" || latest == "" || generation == latest
	}
	return true
}

// carryResources follows a webhook such as the vertical autoscaler's, for a container whose resources the change leaves alone.
func (p *play) carryResources(spec, template *corev1.PodSpec, sample *corev1.Pod) {
	byName := func(spec *corev1.PodSpec) map[string]*corev1.Container {
		return lo.KeyBy(containersOf(spec), func(c *corev1.Container) string { return c.Name })
	}
	before, admitted := byName(template), byName(&sample.Spec)
	for name, c := range byName(spec) {
		// A LimitRange may have changed since, and is applied anew.
		defaulted := !p.LimitRanges.Unlisted && strings.Contains(sample.Annotations["kubernetes.io/limit-ranger"]+";", " container "+name+";")
		if before[name] != nil && admitted[name] != nil && !defaulted && equality.Semantic.DeepEqual(before[name].Resources, c.Resources) {
			c.Resources = admitted[name].Resources
		}
	}
}

func (p *play) carryPlacement(spec, template, sample *corev1.PodSpec) {
	if added := lo.OmitByKeys(sample.NodeSelector, lo.Keys(template.NodeSelector)); len(added) > 0 {
		spec.NodeSelector = lo.Assign(added, spec.NodeSelector)
	}
	// Kubernetes' own are worked out anew, from the new pod.
	own := template.DeepCopy()
	setDefaults(own)
	addTolerations(own)
	tolerate(spec, lo.Reject(sample.Tolerations, func(t corev1.Toleration, _ int) bool {
		return tolerates(own.Tolerations, t) || p.Kind == "DaemonSet" && strings.HasPrefix(t.Key, "node.kubernetes.io/")
	})...)
	if len(template.TopologySpreadConstraints)+len(spec.TopologySpreadConstraints) == 0 {
		// With matchLabelKeys, a selector names the old revision.
		spec.TopologySpreadConstraints = lo.Filter(sample.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint, _ int) bool { return len(c.MatchLabelKeys) == 0 })
	}
	// A DaemonSet's pod has an affinity for its own node.
	if added := lo.FromPtr(sample.Affinity).NodeAffinity; added != nil && p.Kind != "DaemonSet" &&
		cmp.Or(lo.FromPtr(template.Affinity).NodeAffinity, lo.FromPtr(spec.Affinity).NodeAffinity) == nil {
		spec.Affinity = cmp.Or(spec.Affinity, &corev1.Affinity{})
		spec.Affinity.NodeAffinity = added
	}
}
