package holds

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	preferencesBind = " Karpenter treats a preference as required, for as long as a new node could satisfy it."
	mayShare        = "One failure may then take more of its pods."
)

// workload is a pod, as an example of its replicas.
type workload struct {
	diagnose.Object
	pod *corev1.Pod
}

func workloadOf(pod *corev1.Pod) workload {
	return workload{diagnose.Object(podspec.Workload(pod)), pod}
}

// lift takes the path of a field within the pod, and the sentence that follows the workload's name.
func (w workload) lift(cause nodecause.Cause, h harm, field, message string, change func(*corev1.Pod)) lift {
	if w.Kind != "Pod" {
		field = "spec.template." + field
	}
	return lift{cause: nodecause.Reason{Cause: cause, Source: w.At(field), Message: w.String() + " " + message}, harm: h,
		apply: func(d *draft) { d.editWorkload(w.pod, change) }}
}

// removal is the lift of a term, which is required unless h is podPreference.
func (w workload) removal(h harm, field, term, cost string, change func(*corev1.Pod)) lift {
	l := w.lift(nodecause.PodConstraint, h, field, "has a "+term+".", change)
	if h == podPreference {
		l.cause.Cause, l.cause.Message = nodecause.Preference, l.cause.Message+preferencesBind
	} else {
		l.cause.Message += " That leaves its pods no other place."
	}
	l.advice, l.cost = fmt.Sprintf("Remove the %s from %s.", term, w), cost
	return l
}

// podLifts are for the workloads on a node, and for those elsewhere that will not have them near.
func (s *Search) podLifts(n *node) (lifts []lift) {
	own := lo.UniqBy(n.movers, podspec.Workload)
	for _, pod := range own {
		w := workloadOf(pod)
		lifts = slices.Concat(lifts, w.spreads(), w.podTerms(), w.preferredNodes(), w.selectors(n), w.attachments(n))
	}
	for _, other := range s.avoiders {
		w := workloadOf(other)
		if slices.ContainsFunc(own, func(pod *corev1.Pod) bool { return workloadOf(pod).Object == w.Object }) {
			continue
		}
		for i, term := range podspec.AntiAffinityTerms(other) {
			if slices.ContainsFunc(own, func(pod *corev1.Pod) bool { return podspec.Matches(other, term, pod) != podspec.No }) {
				l := w.requiredTerm(antiAffinity, i, term)
				l.cause.Message = fmt.Sprintf("%s has a required pod anti-affinity on %s, which keeps this node's pods away from its own.", w, term.TopologyKey)
				lifts = append(lifts, l)
			}
		}
	}
	return lifts
}

func without[T any](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return equality.Semantic.DeepEqual(item, other) })
}

func (w workload) spreads() []lift {
	return lo.Map(w.pod.Spec.TopologySpreadConstraints, func(spread corev1.TopologySpreadConstraint, i int) lift {
		h := lo.Ternary(spread.WhenUnsatisfiable == corev1.ScheduleAnyway, podPreference, guarantee)
		return w.removal(h, fmt.Sprintf("spec.topologySpreadConstraints[%d]", i), fmt.Sprintf("%s spread over %s", spread.WhenUnsatisfiable, spread.TopologyKey), mayShare, func(pod *corev1.Pod) {
			// A pod has only one spread for each pair of these.
			pod.Spec.TopologySpreadConstraints = slices.DeleteFunc(pod.Spec.TopologySpreadConstraints, func(other corev1.TopologySpreadConstraint) bool {
				return other.TopologyKey == spread.TopologyKey && other.WhenUnsatisfiable == spread.WhenUnsatisfiable
			})
		})
	})
}

// The fields of a pod's affinity that are about other pods.
const affinity, antiAffinity = "podAffinity", "podAntiAffinity"

var termWords = map[string]string{affinity: "pod affinity", antiAffinity: "pod anti-affinity"}

// podTerms points at the two lists of one of those fields.
type podTerms struct {
	required  *[]corev1.PodAffinityTerm
	preferred *[]corev1.WeightedPodAffinityTerm
}

func (t podTerms) all() []corev1.PodAffinityTerm {
	return slices.Concat(*t.required, lo.Map(*t.preferred, func(term corev1.WeightedPodAffinityTerm, _ int) corev1.PodAffinityTerm { return term.PodAffinityTerm }))
}

func podTermsOf(pod *corev1.Pod) map[string]podTerms {
	terms, both := map[string]podTerms{}, lo.FromPtr(pod.Spec.Affinity)
	if a := both.PodAffinity; a != nil {
		terms[affinity] = podTerms{&a.RequiredDuringSchedulingIgnoredDuringExecution, &a.PreferredDuringSchedulingIgnoredDuringExecution}
	}
	if a := both.PodAntiAffinity; a != nil {
		terms[antiAffinity] = podTerms{&a.RequiredDuringSchedulingIgnoredDuringExecution, &a.PreferredDuringSchedulingIgnoredDuringExecution}
	}
	return terms
}

func (w workload) podTerms() (lifts []lift) {
	byField := podTermsOf(w.pod)
	for _, field := range slices.Sorted(maps.Keys(byField)) {
		for i, term := range *byField[field].required {
			lifts = append(lifts, w.requiredTerm(field, i, term))
		}
		for i, term := range *byField[field].preferred {
			path := fmt.Sprintf("spec.affinity.%s.preferredDuringSchedulingIgnoredDuringExecution[%d]", field, i)
			words := fmt.Sprintf("preferred %s on %s", termWords[field], term.PodAffinityTerm.TopologyKey)
			lifts = append(lifts, w.removal(podPreference, path, words, termCost(field), func(pod *corev1.Pod) {
				if terms, has := podTermsOf(pod)[field]; has {
					*terms.preferred = without(*terms.preferred, term)
				}
			}))
		}
	}
	return lifts
}

func (w workload) requiredTerm(field string, i int, term corev1.PodAffinityTerm) lift {
	path := fmt.Sprintf("spec.affinity.%s.requiredDuringSchedulingIgnoredDuringExecution[%d]", field, i)
	return w.removal(guarantee, path, fmt.Sprintf("required %s on %s", termWords[field], term.TopologyKey), termCost(field), func(pod *corev1.Pod) {
		if terms, has := podTermsOf(pod)[field]; has {
			*terms.required = without(*terms.required, term)
		}
	})
}

func termCost(field string) string {
	return lo.Ternary(field == antiAffinity, mayShare, "Its pods may then run far from those that they want beside them.")
}

func nodeAffinityOf(pod *corev1.Pod) *corev1.NodeAffinity {
	return lo.CoalesceOrEmpty(lo.FromPtr(pod.Spec.Affinity).NodeAffinity, &corev1.NodeAffinity{})
}

func (w workload) preferredNodes() []lift {
	return lo.Map(nodeAffinityOf(w.pod).PreferredDuringSchedulingIgnoredDuringExecution, func(term corev1.PreferredSchedulingTerm, i int) lift {
		wanted := lo.Map(term.Preference.MatchExpressions, func(r corev1.NodeSelectorRequirement, _ int) string { return expressionWords(r) })
		path := fmt.Sprintf("spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[%d]", i)
		return w.removal(podPreference, path, "preferred node affinity for "+text.Series(wanted, 2, "and"), "Its pods may then run on any node that they allow.", func(pod *corev1.Pod) {
			a := nodeAffinityOf(pod)
			a.PreferredDuringSchedulingIgnoredDuringExecution = without(a.PreferredDuringSchedulingIgnoredDuringExecution, term)
		})
	})
}

func expressionWords(r corev1.NodeSelectorRequirement) string {
	return nodecause.Requirement(karpv1.NodeSelectorRequirementWithMinValues{Key: r.Key, Operator: r.Operator, Values: r.Values})
}

// selectors has a lift for each label that a pod requires, be it in its nodeSelector or in its affinity.
func (w workload) selectors(n *node) (lifts []lift) {
	fields, wanted := map[string]string{}, map[string]string{}
	for _, term := range podspec.RequiredTerms(w.pod) {
		for _, r := range term.MatchExpressions {
			fields[r.Key], wanted[r.Key] = "spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution", expressionWords(r)
		}
	}
	for key, value := range w.pod.Spec.NodeSelector {
		fields[key], wanted[key] = "spec.nodeSelector["+key+"]", key+"="+value
	}
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		// No program runs on another system.
		if label := normalized(key); label == corev1.LabelOSStable || label == corev1.LabelWindowsBuild {
			continue
		}
		l := w.lift(nodecause.PodConstraint, purpose, fields[key], fmt.Sprintf("requires %s, which keeps its pods off the nodes that could take them.", wanted[key]),
			func(pod *corev1.Pod) { unselect(pod, key) })
		if slices.Contains(sizeKeys, normalized(key)) && !hasSpecialHardware(n) {
			l = w.lift(nodecause.PodPinsSize, podSelector, fields[key], fmt.Sprintf("requires %s, which rules out the cheaper types.", wanted[key]), func(pod *corev1.Pod) {
				unselect(pod, key)
				keepArchitecture(pod, n.Claim.Labels[corev1.LabelArchStable])
			})
			l.advice, l.cost = fmt.Sprintf("Stop selecting by %s in %s.", key, w), "Its pods may then run on other types of the same architecture."
		}
		lifts = append(lifts, l)
		if slices.Contains(withinFamilyKeys, normalized(key)) && hasSpecialHardware(n) {
			lifts = append(lifts, w.anySize(n, key, fields[key], wanted[key]))
		}
	}
	return lifts
}

// withinFamilyKeys tell the sizes of one family apart.
var withinFamilyKeys = []string{corev1.LabelInstanceTypeStable, awsv1.LabelInstanceSize, awsv1.LabelInstanceCPU, awsv1.LabelInstanceMemory}

// anySize trades a selector for a size for one for the node's family, whose other sizes have the same kind of GPU and disks.
func (w workload) anySize(n *node, key, field, wanted string) lift {
	family := labelOf(n.instanceType, awsv1.LabelInstanceFamily)
	l := w.lift(nodecause.PodPinsSize, podSelector, field, fmt.Sprintf("requires %s, which rules out the smaller sizes of %s.", wanted, family), func(pod *corev1.Pod) {
		unselect(pod, key)
		pod.Spec.NodeSelector = lo.Assign(pod.Spec.NodeSelector, map[string]string{awsv1.LabelInstanceFamily: family})
	})
	l.advice = fmt.Sprintf("Select the family %s in %s, in place of %s.", family, w, key)
	l.cost = "A smaller size has the same kind of hardware, but may have less local disk or fewer accelerators than the pods use without requesting them."
	return l
}

func normalized(key string) string { return lo.ValueOr(karpv1.NormalizedLabels, key, key) }

// hasSpecialHardware tells whether a pod that selects the node's type may mean its GPU or its disks.
func hasSpecialHardware(n *node) bool {
	return slices.ContainsFunc([]string{awsv1.LabelInstanceGPUName, awsv1.LabelInstanceAcceleratorName, awsv1.LabelInstanceLocalNVME}, func(key string) bool { return n.Claim.Labels[key] != "" })
}

func unselect(pod *corev1.Pod, key string) {
	delete(pod.Spec.NodeSelector, key)
	terms := podspec.RequiredTerms(pod)
	for i := range terms {
		terms[i].MatchExpressions = slices.DeleteFunc(terms[i].MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == key })
		// A term that asks for nothing would match no node.
		if len(terms[i].MatchExpressions)+len(terms[i].MatchFields) == 0 {
			nodeAffinityOf(pod).RequiredDuringSchedulingIgnoredDuringExecution = nil
		}
	}
}

// keepArchitecture is for a pod whose choice of types may have been all that said what its image runs on.
func keepArchitecture(pod *corev1.Pod, architecture string) {
	if architecture != "" && !lo.EveryBy(podspec.Alternatives(pod), func(wanted scheduling.Requirements) bool { return wanted.Has(corev1.LabelArchStable) }) {
		pod.Spec.NodeSelector = lo.Assign(pod.Spec.NodeSelector, map[string]string{corev1.LabelArchStable: architecture})
	}
}

// attachments are a pod's volumes and host ports, which it cannot do without.
func (w workload) attachments(n *node) (lifts []lift) {
	if volumes := podspec.ClaimVolumes(w.pod); len(volumes) > 0 {
		names := lo.Map(volumes, func(v corev1.Volume, _ int) string { return v.Name })
		message := fmt.Sprintf("has the volume %s, so its pod can move only to a node that can attach that. This one is in %s.", text.Series(names, 2, "and"), n.offering.Zone)
		lifts = append(lifts, w.lift(nodecause.Volume, immovable, "spec.volumes", message, func(pod *corev1.Pod) { pod.Spec.Volumes = nil }))
	}
	if ports := scheduling.GetHostPorts(w.pod); len(ports) > 0 {
		numbers := lo.Uniq(lo.Map(ports, func(port scheduling.HostPort, _ int) string { return fmt.Sprint(port.Port) }))
		message := fmt.Sprintf("takes the host port %s, which is in use on the nodes that have room.", strings.Join(numbers, ", "))
		lifts = append(lifts, w.lift(nodecause.PodConstraint, immovable, "spec.containers[].ports[].hostPort", message, func(pod *corev1.Pod) {
			for i := range pod.Spec.Containers {
				pod.Spec.Containers[i].Ports = nil
			}
		}))
	}
	return lifts
}
