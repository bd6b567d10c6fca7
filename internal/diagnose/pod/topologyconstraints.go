package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/text"
)

func (p *problem) topologyConstraints(ctx context.Context) constraints {
	p.domains = p.allDomains(ctx, p.pod, p.pools)
	cs := p.domainConstraints(ctx)
	for i, spread := range p.pod.Spec.TopologySpreadConstraints {
		if spread.WhenUnsatisfiable == corev1.DoNotSchedule && !p.stopped(ctx) {
			cs = append(cs, p.spreadConstraint(ctx, i, spread))
		}
	}
	for i, term := range affinityTerms(p.pod) {
		cs = append(cs, p.affinityConstraint(i, p.affinityFact(ctx, term), func(a *corev1.Affinity) *[]corev1.PodAffinityTerm {
			return &a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}))
	}
	for i, term := range antiAffinityTerms(p.pod) {
		cs = append(cs, p.affinityConstraint(i, podAffinityFact{anti: true, term: term}, func(a *corev1.Affinity) *[]corev1.PodAffinityTerm {
			return &a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
		}))
	}
	// A new node is a new host, so only wider domains can be held against it.
	if wide := lo.Reject(p.avoiders, func(r avoider, _ int) bool { return r.key == corev1.LabelHostname }); len(wide) > 0 {
		cs = append(cs, p.avoiderConstraint(wide))
	}
	return cs
}

// topologyKey finds what is wrong with a key. Karpenter translates old keys in selectors, but not in topologies.
func (p *problem) topologyKey(key string) topologyKeyFact {
	f := topologyKeyFact{key: key, meant: karpv1.NormalizedLabels[key]}
	if f.alias = f.meant != ""; !f.alias && key != corev1.LabelHostname && !karpv1.WellKnownLabels.Has(key) && !p.pool.offers.Has(key) {
		f.meant, f.unsetBy = p.meantKey(key), p.pool.Name
	}
	return f
}

func (f topologyKeyFact) unusable() bool { return f.alias || f.unsetBy != "" }

// corrections rewrite the key in all of the pod's terms, since each would fail for the same reason.
func (f topologyKeyFact) corrections() []remedy {
	if f.meant == "" {
		return nil
	}
	return []remedy{{text: fmt.Sprintf("Write %s as the topologyKey.", f.meant), likely: true, pod: func(pod *corev1.Pod) {
		keys := lo.Map(lo.ToSlicePtr(pod.Spec.TopologySpreadConstraints), func(s *corev1.TopologySpreadConstraint, _ int) *string { return &s.TopologyKey })
		for _, term := range slices.Concat(lo.ToSlicePtr(affinityTerms(pod)), lo.ToSlicePtr(antiAffinityTerms(pod))) {
			keys = append(keys, &term.TopologyKey)
		}
		for _, key := range keys {
			*key = lo.Ternary(*key == f.key, f.meant, *key)
		}
	}}}
}

func (p *problem) spreadConstraint(ctx context.Context, i int, spread corev1.TopologySpreadConstraint) *constraint {
	f := spreadFact{spread: spread, key: p.topologyKey(spread.TopologyKey)}
	key := p.respelling.TopologyKey(spread.TopologyKey)
	for _, other := range lo.Ternary(spread.MinDomains != nil && key != corev1.LabelHostname, p.problems(p.pod, p.pools), nil) {
		if other.term == p.term && other.pool.ready() && (other.pool == p.pool || other.mismatch() == 0) {
			f.domains = sorted(append(f.domains, lo.Filter(p.domainsOf(ctx, other.pool, key).launchable, func(domain string, _ int) bool { return p.wants.Get(key).Has(domain) })...))
		}
	}
	relax := remedy{text: fmt.Sprintf("Set whenUnsatisfiable: ScheduleAnyway in the pod's topologySpreadConstraints[%d]%s.",
		i, lo.Ternary(spread.MinDomains != nil, ", and remove its minDomains", "")), pod: func(pod *corev1.Pod) {
		relaxed := &pod.Spec.TopologySpreadConstraints[i]
		relaxed.WhenUnsatisfiable, relaxed.MinDomains = corev1.ScheduleAnyway, nil
	}}
	return &constraint{
		kind: kindSpread, object: p.podObject(), field: fmt.Sprintf("spec.topologySpreadConstraints[%d]", i), fact: f,
		impose: func(t *trial) {
			t.pod.Spec.TopologySpreadConstraints = append(t.pod.Spec.TopologySpreadConstraints, spread)
		},
		remedies: func(*solution) []remedy {
			return slices.Concat(f.key.corrections(), p.minDomainsRemedies(i, f), honourTaints(i, f), []remedy{relax})
		},
	}
}

// honourTaints stops a spread from counting domains that only pools which the pod does not tolerate can reach.
func honourTaints(i int, f spreadFact) []remedy {
	if lo.FromPtr(f.spread.NodeTaintsPolicy) == corev1.NodeInclusionPolicyHonor {
		return nil
	}
	lower := lo.Ternary(f.tooFewDomains(), fmt.Sprintf(", and lower its minDomains to %d", len(f.domains)), "")
	return []remedy{{text: fmt.Sprintf("Set nodeTaintsPolicy: Honor in the pod's topologySpreadConstraints[%d]%s.", i, lower), pod: func(pod *corev1.Pod) {
		spread := &pod.Spec.TopologySpreadConstraints[i]
		if spread.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor); f.tooFewDomains() {
			spread.MinDomains = new(int32(len(f.domains)))
		}
	}}}
}

func (f spreadFact) tooFewDomains() bool {
	return len(f.domains) > 0 && len(f.domains) < int(lo.FromPtr(f.spread.MinDomains))
}

func (p *problem) minDomainsRemedies(i int, f spreadFact) []remedy {
	if !f.tooFewDomains() {
		return nil
	}
	var remedies []remedy
	// Either of a zone's labels may be what narrows the pool.
	for j, written := range p.pool.Spec.Template.Spec.Requirements {
		sameKey := written.Key == f.spread.TopologyKey || (isZoneKey(written.Key) && isZoneKey(f.spread.TopologyKey))
		possible := sorted(lo.FlatMap(p.catalog.machines, func(m *machine, _ int) []string { return m.Requirements.Get(written.Key).Values() }))
		more := lo.Slice(lo.Without(possible, written.Values...), 0, int(*f.spread.MinDomains)-len(f.domains))
		if sameKey && written.Operator == corev1.NodeSelectorOpIn && len(more) > 0 {
			remedies = append(remedies, remedy{text: fmt.Sprintf("Add %s to NodePool %s's requirements[%d].", text.Series(more, 3, "and"), p.pool.Name, j), alongside: true,
				pools: p.editPool(func(np *karpv1.NodePool) {
					np.Spec.Template.Spec.Requirements[j].Values = slices.Concat(written.Values, more)
				})})
		}
	}
	if isZoneKey(f.spread.TopologyKey) && len(subnetZones(p.pool.class)) < int(*f.spread.MinDomains) {
		remedies = append(remedies, remedy{alongside: true,
			text: fmt.Sprintf("Give EC2NodeClass %s subnets in %d zones, and let the pool use them.", p.pool.class.Name, *f.spread.MinDomains)})
	}
	return append(remedies, remedy{text: fmt.Sprintf("Lower minDomains to %d in the pod's topologySpreadConstraints[%d].", len(f.domains), i), likely: true,
		pod: func(pod *corev1.Pod) { pod.Spec.TopologySpreadConstraints[i].MinDomains = new(int32(len(f.domains))) }})
}

// affinityFact finds where the pods that a term selects are running.
func (p *problem) affinityFact(ctx context.Context, term corev1.PodAffinityTerm) podAffinityFact {
	f := podAffinityFact{term: term, searched: lo.CoalesceSliceOrEmpty(term.Namespaces, []string{p.pod.Namespace})}
	selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
	if err != nil || term.LabelSelector == nil || selector.Empty() || term.NamespaceSelector != nil {
		return f
	}
	var pods corev1.PodList
	p.fail(p.client.List(ctx, &pods, client.MatchingLabelsSelector{Selector: selector}))
	pending := lo.Filter(p.competitors(ctx), func(other *corev1.Pod, _ int) bool { return selector.Matches(labels.Set(other.Labels)) })
	for _, other := range append(lo.ToSlicePtr(pods.Items), pending...) {
		switch {
		case podutils.IsTerminal(other):
		case !slices.Contains(f.searched, other.Namespace):
			f.elsewhere = append(f.elsewhere, other.Namespace)
		case podutils.IsScheduled(other):
			f.nodes = append(f.nodes, other.Spec.NodeName)
		default:
			f.pending = append(f.pending, other.Name)
		}
	}
	// A pod that selects its own kind may be the first of them.
	first := selector.Matches(labels.Set(p.pod.Labels)) && slices.Contains(f.searched, p.pod.Namespace)
	f.nodes, f.pending = sorted(f.nodes), lo.Ternary(len(f.nodes) == 0 && !first, sorted(f.pending), nil)
	f.elsewhere = lo.Ternary(len(f.nodes)+len(f.pending) == 0 && !first, sorted(f.elsewhere), nil)
	return f
}

func (p *problem) affinityConstraint(i int, f podAffinityFact, terms func(*corev1.Affinity) *[]corev1.PodAffinityTerm) *constraint {
	f.key = p.topologyKey(f.term.TopologyKey)
	return &constraint{
		kind: kindPodAffinity, object: p.podObject(), field: fmt.Sprintf("spec.affinity.%s.%s[%d]", f.part(), required, i), fact: f,
		impose: func(t *trial) { *terms(t.pod.Spec.Affinity) = append(*terms(t.pod.Spec.Affinity), f.term) },
		remedies: func(*solution) []remedy {
			remedies := f.key.corrections()
			if len(f.pending) > 0 {
				remedies = append(remedies, remedy{text: fmt.Sprintf("Get pod %s a node first.", f.pending[0])})
			}
			if len(f.elsewhere) > 0 {
				remedies = append(remedies, remedy{text: fmt.Sprintf("Add %s to that term's namespaces.", f.elsewhere[0]), likely: true, pod: func(pod *corev1.Pod) {
					term := &(*terms(pod.Spec.Affinity))[i]
					term.Namespaces = append(term.Namespaces, f.elsewhere[0])
				}})
			}
			return append(remedies, remedy{text: fmt.Sprintf("Remove that %s term, or make it preferred.", f.part()), pod: func(pod *corev1.Pod) {
				*terms(pod.Spec.Affinity) = slices.Delete(*terms(pod.Spec.Affinity), i, i+1)
			}})
		},
	}
}

func (p *problem) avoiderConstraint(avoiders []avoider) *constraint {
	first := lo.MinBy(avoiders, func(a, b avoider) bool { return a.Name < b.Name })
	names := lo.Map(avoiders, func(r avoider, _ int) string { return r.Namespace + "/" + r.Name })
	held := lo.FilterMap(avoiders, func(r avoider, _ int) (string, bool) { return r.domain, r.key == first.key })
	return &constraint{
		kind:   kindAvoider,
		object: first.Object, field: "spec.affinity.podAntiAffinity",
		fact:   avoidersFact{pods: sorted(names), domains: sorted(held), key: first.key},
		impose: func(t *trial) { t.avoided = true },
		remedies: func(*solution) []remedy {
			return []remedy{{text: "Narrow that podAntiAffinity, or make it preferred."}}
		},
	}
}
