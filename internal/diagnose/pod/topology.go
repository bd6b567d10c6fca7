package pod

import (
	"context"
	"fmt"
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// mostDomains bounds the work on a topology key with very many values, such as the instance type.
const mostDomains = 8

// domains are the values of a topology key that a pool makes the scheduler count.
type domains struct {
	counted []string
	// launchable leaves out values that the pool names though none of its types has them.
	launchable []string
}

func (q *inquiry) allDomains(ctx context.Context, pod *corev1.Pod, pools []*pool) map[string]map[*pool][]string {
	keys := slices.Concat(q.attractingKeys(pod), q.scheduledBy(podspec.KeysOf(podspec.AntiAffinityTerms(pod))), lo.Map(q.avoiders, func(r avoider, _ int) string { return r.key }))
	all := map[string]map[*pool][]string{}
	for _, key := range lo.Without(sorted(keys), corev1.LabelHostname) {
		all[key] = map[*pool][]string{}
		for _, p := range pools {
			if p.ready() && !q.stopped(ctx) {
				all[key][p] = lo.Without(q.domainsOf(ctx, p, key).counted, q.respelling.Uncounted(&pod.Spec, key)...)
			}
		}
	}
	return all
}

// domainsOf follows the scheduler: a pool brings the values that it allows and a type has, and those that it names.
func (e *Explainer) domainsOf(ctx context.Context, p *pool, key string) domains {
	if known, ok := p.domains[key]; ok {
		return known
	}
	types, err := e.cluster.InstanceTypes(ctx, p.NodePool)
	if err != nil || len(types) == 0 {
		return domains{}
	}
	allowed := apis.Requirements(e.respelling.Actual(p.NodePool)).Get(key)
	var had, named []string
	for _, it := range types {
		if it.Requirements.Has(key) {
			had = append(had, it.Requirements.Get(key).Values()...)
		} else {
			// For NotIn these are the excluded values. The scheduler counts them all the same.
			named = allowed.Values()
		}
	}
	if allowed.Operator() == corev1.NodeSelectorOpIn {
		named = allowed.Values()
	}
	launchable := lo.Filter(lo.Uniq(lo.Ternary(len(had) > 0, had, named)), func(value string, _ int) bool { return allowed.Has(value) })
	p.domains[key] = domains{sorted(slices.Concat(launchable, named)), launchable}
	return p.domains[key]
}

// trialDomains are the real domains less those that are lifted. They do not grow when the pool is relaxed, or that
// could make a spread harder. The exception is a pod that is pinned outside all of them: to reach its zone would make
// that a domain, and without this its spread would be blamed for a missing subnet.
func (p *problem) trialDomains(t *trial, active constraints) map[string]map[*pool][]string {
	pins := slices.Concat(p.volumeNeeds, active.only(kindSelector).requirements())
	wanted := slices.Concat(pins, active.only(kindPoolLabel, kindPoolRequirement).requirements())
	if len(admitted(subnetZones(p.pool.class), wanted)) == 0 {
		there := admitted(p.unreachable, wanted)
		pins = append(pins, in(corev1.LabelTopologyZone, zoneNames(there)...), in(awsv1.LabelTopologyZoneID, zoneIDs(there)...))
	}
	all := maps.Clone(p.domains)
	for key, byPool := range p.domains {
		all[key] = lo.MapValues(byPool, func(values []string, _ *pool) []string { return lo.Without(values, t.ignoredDomains[key]...) })
		counted := lo.Flatten(lo.Values(all[key]))
		for _, pin := range pins {
			if pin.Key == key && pin.Operator() == corev1.NodeSelectorOpIn && !slices.ContainsFunc(counted, pin.Has) {
				all[key][p.pool] = append(all[key][p.pool], pin.Values()...)
			}
		}
	}
	return all
}

// moreDomains widens the pool by some values of a topology key. The search cannot find that, as it holds the domains fixed.
func (p *problem) moreDomains(key string, count int) (remedies []remedy) {
	if slices.Contains(essentialKeys, key) {
		return nil
	}
	// Either of a zone's labels may be what narrows the pool.
	for i, written := range p.pool.Spec.Template.Spec.Requirements {
		if written.Operator != corev1.NodeSelectorOpIn || written.Key != key && (!isZoneKey(written.Key) || !isZoneKey(key)) {
			continue
		}
		possible := sorted(lo.FlatMap(p.catalog.machines, func(m *machine, _ int) []string { return m.Requirements.Get(written.Key).Values() }))
		if more := lo.Slice(lo.Without(possible, written.Values...), 0, count); len(more) > 0 {
			remedies = append(remedies, remedy{text: fmt.Sprintf("Add %s to NodePool %s's requirements[%d], for %s.", text.Series(more, 3, "and"), p.pool.Name, i, written.Key), alongside: true,
				pools: p.editPool(func(np *karpv1.NodePool) {
					np.Spec.Template.Spec.Requirements[i].Values = slices.Concat(written.Values, more)
				})})
		}
	}
	return remedies
}

// apartRemedies are for pods that must keep apart, and have run out of places. They all keep the pods apart.
func (p *problem) apartRemedies(key string) []remedy {
	remedies := p.moreDomains(key, max(p.observed.Alike, 1))
	if slices.ContainsFunc(podspec.AntiAffinityTerms(p.pod), func(term corev1.PodAffinityTerm) bool {
		return term.TopologyKey == key && podspec.Matches(p.pod, term, p.pod) == podspec.Yes
	}) && workloadOf(p.pod) != nil {
		remedies = append(remedies, remedy{text: p.inWorkload(fmt.Sprintf("Run fewer replicas: each needs a %s of its own.", noun(key))), givesUp: lastResort, alongside: true})
	}
	return remedies
}

type topologyKeyFact struct {
	// meant is empty unless key is an alias or a misspelling.
	key, meant string
	alias      bool
	// unsetBy is the pool, if its nodes lack the key.
	unsetBy string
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
		for _, term := range slices.Concat(lo.ToSlicePtr(podspec.AffinityTerms(pod)), lo.ToSlicePtr(podspec.AntiAffinityTerms(pod))) {
			keys = append(keys, &term.TopologyKey)
		}
		for _, key := range keys {
			*key = lo.Ternary(*key == f.key, f.meant, *key)
		}
	}}}
}

func (f topologyKeyFact) note() string {
	switch {
	case f.alias:
		return ", and Karpenter does not translate that old key when it is a topologyKey"
	case f.unsetBy != "":
		return fmt.Sprintf(", and NodePool %s does not set the label %s", f.unsetBy, f.key)
	}
	return ""
}

// scheduledBy returns the topology keys as the scheduler is given them, in sorted order.
func (e *Explainer) scheduledBy(keys []string) []string {
	return sorted(lo.Map(keys, func(key string, _ int) string { return e.respelling.TopologyKey(key) }))
}

// attractingKeys are the topology keys on which the scheduler picks one domain for the pod.
func (e *Explainer) attractingKeys(pod *corev1.Pod) []string {
	return e.scheduledBy(podspec.NeededKeys(pod))
}

// A topologyFact knows whether the pods that it turns on may yet come or go.
type topologyFact interface{ waiting() Waiting }

// topologyCause is the cause of any conflict that turns on other pods.
func topologyCause(_ *problem, f *finding, _ bool) (Cause, Waiting) {
	var outlooks []Waiting
	for _, c := range f.conflict {
		if fact, ok := c.fact.(topologyFact); ok {
			outlooks = append(outlooks, fact.waiting())
		}
	}
	decisive := []Waiting{WaitingWillNotHelp, WaitingMayHelp, WaitingUnlikely}
	return CauseTopology, lo.FindOrElse(decisive, WaitingHelpsIfFreed, func(w Waiting) bool { return slices.Contains(outlooks, w) })
}
