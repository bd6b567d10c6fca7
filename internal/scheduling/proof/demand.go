package proof

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// ErrDevices is returned for a pod with resource claims, whose devices bring requirements that only a simulation knows.
var ErrDevices = errors.New("a pod claims devices")

// A demand is what a pod needs of a node, however far the scheduler relaxes it.
type demand struct {
	// pod may belong to the informer's cache, and is never written.
	pod *corev1.Pod
	*placement
	// volumes has the alternatives that its volumes allow. It is empty if they allow any node.
	volumes []scheduling.Requirements
}

// A placement is the part of a demand that many pods share: tolerations, node selector and node affinity.
type placement struct {
	// example is one of the pods.
	example *corev1.Pod
	// terms are alternatives, and there is at least one.
	terms []scheduling.Requirements
	// keys has every label that is mentioned, in preferences too.
	keys sets.Set[string]
	// unsure has the keys of NotIn and of preferences. Upstream merges a pod's requirements into those of its node, so
	// after a NotIn it takes the label for present. And it reads a contradiction as DoesNotExist.
	unsure sets.Set[string]
}

func (s *Survey) demandsOf(ctx context.Context, pods []*corev1.Pod) ([]*demand, error) {
	volumes := scheduler.NewVolumeTopology(s.Kube)
	demands := make([]*demand, len(pods))
	for i, pod := range pods {
		if podutils.HasDRARequirements(pod) && !options.FromContext(ctx).IgnoreDRARequests {
			return nil, ErrDevices
		}
		allowed, err := volumes.GetRequirements(ctx, pod)
		if err != nil {
			return nil, fmt.Errorf("reading the volumes of pod %s/%s: %w", pod.Namespace, pod.Name, err)
		}
		demands[i] = &demand{pod: pod, placement: s.placementOf(pod), volumes: allowed}
	}
	return demands, nil
}

// placementOf returns the same pointer for pods that are alike.
func (s *Survey) placementOf(pod *corev1.Pod) *placement {
	spec := &corev1.PodSpec{
		Tolerations: pod.Spec.Tolerations, NodeSelector: pod.Spec.NodeSelector,
		Affinity: &corev1.Affinity{NodeAffinity: lo.FromPtr(pod.Spec.Affinity).NodeAffinity},
	}
	key := string(lo.Must(spec.Marshal()))
	if s.placements[key] == nil {
		s.placements[key] = newPlacement(&corev1.Pod{Spec: *spec.DeepCopy()})
	}
	return s.placements[key]
}

func newPlacement(pod *corev1.Pod) *placement {
	p := &placement{example: pod, terms: podspec.Alternatives(pod), unsure: scheduling.NewNodeSelectorRequirements(podspec.Preferred(pod)...).Keys()}
	p.keys = p.unsure.Clone()
	for _, requirements := range p.terms {
		maps.Copy(p.keys, requirements.Keys())
		addNotIn(p.unsure, requirements)
	}
	return p
}

func addNotIn(keys sets.Set[string], requirements scheduling.Requirements) {
	for key, requirement := range requirements {
		if requirement.Operator() == corev1.NodeSelectorOpNotIn {
			keys.Insert(key)
		}
	}
}

func (d *demand) addUnsure(keys sets.Set[string]) {
	maps.Copy(keys, d.unsure)
	for _, alternative := range d.volumes {
		addNotIn(keys, alternative)
	}
}

func (p *placement) tolerates(taints []corev1.Taint) bool {
	return podspec.Tolerates(p.example, taints)
}

// facts are what is known of the labels of a node, a pool, a type or an offering.
type facts struct {
	scheduling.Requirements
	// lacks tells whether a label that the requirements do not mention is known to be absent.
	lacks func(key string) bool
}

func always(string) bool { return true }
func never(string) bool  { return false }

// mayMeet is false only if upstream would refuse each of the alternatives, whatever else is merged into them.
func (f facts) mayMeet(alternatives []scheduling.Requirements, unsure sets.Set[string]) bool {
	return len(alternatives) == 0 || slices.ContainsFunc(alternatives, func(wanted scheduling.Requirements) bool {
		for key, need := range wanted {
			if f.rulesOut(need, unsure.Has(key)) {
				return false
			}
		}
		return true
	})
}

func (f facts) rulesOut(need *scheduling.Requirement, unsure bool) bool {
	have, mentioned := f.Requirements[need.Key]
	if mentioned && have.Operator() == corev1.NodeSelectorOpIn {
		return !have.HasIntersection(need)
	}
	absent := mentioned && have.Operator() == corev1.NodeSelectorOpDoesNotExist || !mentioned && f.lacks(need.Key)
	return absent && !unsure && need.Operator() == corev1.NodeSelectorOpIn
}

func (f facts) maySuit(d *demand, unsure sets.Set[string]) bool {
	return f.mayMeet(d.terms, unsure) && f.mayMeet(d.volumes, unsure)
}
