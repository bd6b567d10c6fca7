package explain

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	volumeutils "sigs.k8s.io/karpenter/pkg/utils/volume"

	"github.com/plumbline/plumbline/internal/text"
)

const (
	required   = "requiredDuringSchedulingIgnoredDuringExecution"
	termsField = "spec.affinity.nodeAffinity." + required + ".nodeSelectorTerms"
)

func (p *problem) selectorConstraints() constraints {
	var cs constraints
	for _, key := range sortedKeys(p.pod.Spec.NodeSelector) {
		value := p.pod.Spec.NodeSelector[key]
		c := p.selector("nodeSelector", fmt.Sprintf("spec.nodeSelector[%s]", key), in(key, value), func(pod *corev1.Pod, values []string) {
			if delete(pod.Spec.NodeSelector, key); len(values) > 0 {
				pod.Spec.NodeSelector[key] = values[0]
			}
		})
		c.impose = func(t *trial) { t.pod.Spec.NodeSelector[key] = value }
		cs = append(cs, c)
	}
	terms := requiredTerms(p.pod)
	if len(terms) == 0 {
		return cs
	}
	for i, expression := range terms[p.term].MatchExpressions {
		r := scheduling.NewRequirement(expression.Key, expression.Operator, expression.Values...)
		c := p.selector("node affinity", fmt.Sprintf("%s[%d].matchExpressions[%d]", termsField, p.term, i), r, func(pod *corev1.Pod, values []string) {
			switch term := &requiredTerms(pod)[p.term]; {
			case len(values) > 0:
				term.MatchExpressions[i].Values = values
			case len(term.MatchExpressions) > 1:
				term.MatchExpressions = slices.Delete(term.MatchExpressions, i, i+1)
			default: // An empty term would match no node.
				pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
			}
		})
		c.impose = func(t *trial) { t.expressions = append(t.expressions, expression) }
		cs = append(cs, c)
	}
	return cs
}

// selector is a constraint that edit can give other values, or remove if given none.
func (p *problem) selector(name, field string, r *scheduling.Requirement, edit func(*corev1.Pod, []string)) *constraint {
	c := &constraint{kind: kindSelector, object: p.podObject(), field: field, fact: selectorFact{name, r}}
	c.remedies = func(s *solution) []remedy {
		if meant, advice := p.zones.confusion(r); len(meant) > 0 {
			return []remedy{{text: advice, likely: true, pod: func(pod *corev1.Pod) { edit(pod, meant) }}, p.removal(name, r, s, edit)}
		}
		return []remedy{p.removal(name, r, s, edit)}
	}
	return c.onLabel(r)
}

func (p *problem) removal(name string, r *scheduling.Requirement, s *solution, edit func(*corev1.Pod, []string)) remedy {
	advice := fmt.Sprintf("Remove %s from the pod's %s", r.Key, name)
	if values := lo.Reject(s.values(r.Key), func(value string, _ int) bool { return r.Has(value) }); len(values) > 0 && len(values) <= 4 && !isZoneKey(r.Key) {
		advice += ", or allow " + list(values, 4, "or")
	} else if r.Operator() == corev1.NodeSelectorOpIn {
		advice = fmt.Sprintf("Change or remove %s in the pod's %s", r.Key, name)
	}
	return remedy{text: advice + ".", pod: func(pod *corev1.Pod) { edit(pod, nil) }}
}

// confusion notices zone names given as IDs, and IDs given as names. It returns the values that were meant.
func (z zoneMap) confusion(r *scheduling.Requirement) (meant []string, advice string) {
	if !isZoneKey(r.Key) || r.Operator() != corev1.NodeSelectorOpIn {
		return nil, ""
	}
	otherKey, _ := lo.FindKeyBy(nouns, func(key, _ string) bool { return isZoneKey(key) && key != r.Key })
	for _, value := range sorted(r.Values()) {
		other := z.counterpart(otherKey, value)
		if other != "" && advice == "" {
			advice = fmt.Sprintf("Write %s for %s, which is a %s.", other, text.Quote(value), lo.Ternary(otherKey == corev1.LabelTopologyZone, "zone name, not an ID", "zone ID, not a name"))
		}
		meant = append(meant, lo.CoalesceOrEmpty(other, value))
	}
	return lo.Ternary(advice != "", meant, nil), advice
}

// values returns those that a label could have on the node.
func (s *solution) values(key string) []string {
	allowed := s.labels.Get(key)
	values := lo.FlatMap(s.machines, func(m *machine, _ int) []string { return m.Requirements.Get(key).Values() })
	if len(values) == 0 && allowed.Operator() == corev1.NodeSelectorOpIn {
		values = allowed.Values()
	}
	return lo.Filter(sorted(values), func(value string, _ int) bool { return allowed.Has(value) })
}

func (p *problem) volumeConstraints(ctx context.Context) constraints {
	var cs constraints
	for _, volume := range p.pod.Spec.Volumes {
		claim, err := volumeutils.GetPersistentVolumeClaim(ctx, p.client, p.pod, volume)
		if p.fail(err); claim == nil {
			continue
		}
		alone := &corev1.Pod{ObjectMeta: p.pod.ObjectMeta, Spec: corev1.PodSpec{Volumes: []corev1.Volume{volume}}}
		needs, err := scheduler.NewVolumeTopology(p.client).GetRequirements(ctx, alone)
		p.fail(err)
		for _, need := range needs {
			p.volumeNeeds = append(p.volumeNeeds, need.Values()...)
		}
		cs = append(cs, volumeConstraint(volume, volumeFact{claim, lo.Reject(needs, func(need scheduling.Requirements, _ int) bool { return len(need) == 0 })}))
	}
	return cs
}

func volumeConstraint(volume corev1.Volume, f volumeFact) *constraint {
	c := &constraint{kind: kindVolume, fact: f, impose: func(t *trial) { t.pod.Spec.Volumes = append(t.pod.Spec.Volumes, volume) }}
	var advice string
	switch claim := f.claim; {
	case len(f.needs) == 0:
		c.object = Object{"PersistentVolumeClaim", claim.Namespace, claim.Name}
		advice = "Attach fewer volumes."
	case claim.Spec.VolumeName != "":
		c.object, c.field = Object{Kind: "PersistentVolume", Name: claim.Spec.VolumeName}, "spec.nodeAffinity"
		advice = fmt.Sprintf("Restore volume %s from a snapshot in a zone that suits the rest: a volume cannot move.", claim.Name)
	default:
		c.object, c.field = Object{Kind: "StorageClass", Name: lo.FromPtr(claim.Spec.StorageClassName)}, "allowedTopologies"
		advice = fmt.Sprintf("Give volume %s a StorageClass with wider allowedTopologies.", claim.Name)
	}
	c.remedies = func(*solution) []remedy { return []remedy{{text: advice}} }
	return c
}

// hostPortConstraints covers the ports that a DaemonSet holds. No other port can matter on a new node.
func (p *problem) hostPortConstraints() constraints {
	var cs constraints
	for i, container := range p.pod.Spec.Containers {
		for j, port := range container.Ports {
			wanted := scheduling.GetHostPorts(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Ports: []corev1.ContainerPort{port}}}}})
			holder, held := lo.Find(p.pool.daemons.pods, func(daemon *corev1.Pod) bool {
				return len(wanted) > 0 && slices.ContainsFunc(scheduling.GetHostPorts(daemon), wanted[0].Matches)
			})
			if !held {
				continue
			}
			cs = append(cs, &constraint{
				kind:   kindHostPort,
				object: p.podObject(), field: fmt.Sprintf("spec.containers[%d].ports[%d].hostPort", i, j),
				fact:   hostPortFact{port.HostPort, holder, p.pool.Name},
				impose: func(t *trial) { t.pod.Spec.Containers[0].Ports = append(t.pod.Spec.Containers[0].Ports, port) },
				remedies: func(*solution) []remedy {
					return []remedy{{text: "Change or remove the pod's hostPort.", pod: func(pod *corev1.Pod) { pod.Spec.Containers[i].Ports[j].HostPort = 0 }}}
				},
			})
		}
	}
	return cs
}
