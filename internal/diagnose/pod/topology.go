package pod

import (
	"context"
	"fmt"
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/text"
)

// An avoider is a running pod whose required anti-affinity may select the pending one.
type avoider struct {
	Object
	key, domain string
}

func (q *inquiry) findAvoiders() []avoider {
	var found []avoider
	q.cluster.State.ForPodsWithAntiAffinity(func(other *corev1.Pod, node *corev1.Node) bool {
		for _, term := range antiAffinityTerms(other) {
			selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
			inScope := term.NamespaceSelector != nil || slices.Contains(term.Namespaces, q.pod.Namespace) ||
				(len(term.Namespaces) == 0 && other.Namespace == q.pod.Namespace)
			if err == nil && inScope && selector.Matches(labels.Set(q.pod.Labels)) {
				found = append(found, avoider{Object{"Pod", other.Namespace, other.Name}, term.TopologyKey, node.Labels[term.TopologyKey]})
			}
		}
		return true
	})
	return found
}

func affinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	return lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAffinity).RequiredDuringSchedulingIgnoredDuringExecution
}

func antiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	return lo.FromPtr(lo.FromPtr(pod.Spec.Affinity).PodAntiAffinity).RequiredDuringSchedulingIgnoredDuringExecution
}

// termKey, like the other keys here, is the one that the scheduler goes by.
func (e *Explainer) termKey(term corev1.PodAffinityTerm, _ int) string {
	return e.respelling.TopologyKey(term.TopologyKey)
}

func (e *Explainer) spreadKeys(pod *corev1.Pod) []string {
	return lo.FilterMap(pod.Spec.TopologySpreadConstraints, func(s corev1.TopologySpreadConstraint, _ int) (string, bool) {
		return e.respelling.TopologyKey(s.TopologyKey), s.WhenUnsatisfiable == corev1.DoNotSchedule
	})
}

// attractingKeys are the topology keys on which the scheduler picks one domain for the pod.
func (e *Explainer) attractingKeys(pod *corev1.Pod) []string {
	return sorted(append(e.spreadKeys(pod), lo.Map(affinityTerms(pod), e.termKey)...))
}

// mostDomains bounds the work on a topology key with very many values, such as the instance type.
const mostDomains = 8

// domains are the values of a topology key that a pool makes the scheduler count.
type domains struct {
	counted []string
	// launchable leaves out values that the pool names though none of its types has them.
	launchable []string
}

func (q *inquiry) allDomains(ctx context.Context, pod *corev1.Pod, pools []*pool) map[string]map[*pool][]string {
	keys := slices.Concat(q.attractingKeys(pod), lo.Map(antiAffinityTerms(pod), q.termKey), lo.Map(q.avoiders, func(r avoider, _ int) string { return r.key }))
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
	written := scheduling.NewNodeSelectorRequirementsWithMinValues(e.respelling.Actual(p.NodePool).Spec.Template.Spec.Requirements...)
	written.Add(scheduling.NewLabelRequirements(p.Spec.Template.Labels).Values()...)
	allowed := written.Get(key)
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

// domainConstraints are the domains that the pod's spread counts though this pool cannot launch there.
func (p *problem) domainConstraints(ctx context.Context) constraints {
	var cs constraints
	for _, key := range lo.Without(sorted(p.spreadKeys(p.pod)), corev1.LabelHostname) {
		foreign := lo.Without(sorted(lo.Flatten(lo.Values(p.domains[key]))), p.domainsOf(ctx, p.pool, key).launchable...)
		for _, domain := range lo.Slice(foreign, 0, mostDomains) {
			cs = append(cs, p.domainConstraint(ctx, key, domain))
		}
	}
	return cs
}

func (p *problem) domainConstraint(ctx context.Context, key, domain string) *constraint {
	sources := lo.Filter(p.pools, func(other *pool, _ int) bool { return slices.Contains(p.domains[key][other], domain) })
	names := sorted(lo.Map(sources, func(other *pool, _ int) string { return other.Name }))
	r := in(key, domain)
	c := &constraint{kind: kindDomain, requirement: r, impose: func(*trial) {}}
	c.object, c.field, c.fact = sources[0].object(), "spec.template.spec.requirements", domainFact{r, names}
	if slices.ContainsFunc(sources, func(other *pool) bool { return slices.Contains(p.domainsOf(ctx, other, key).launchable, domain) }) {
		return c
	}
	// No pool can launch there, so none loses by dropping it.
	drop := func(np *karpv1.NodePool) {
		for i, written := range np.Spec.Template.Spec.Requirements {
			if written.Key == key && written.Operator == corev1.NodeSelectorOpIn && len(written.Values) > 1 {
				np.Spec.Template.Spec.Requirements[i].Values = lo.Without(written.Values, domain)
			}
		}
	}
	c.remedies = func(*solution) []remedy {
		return []remedy{{text: fmt.Sprintf("Remove %s from the requirements of %s, which cannot launch there.", domain, text.Series(names, 2, "and")), likely: true,
			pools: lo.SliceToMap(sources, func(other *pool) (*pool, func(*karpv1.NodePool)) { return other, drop })}}
	}
	return c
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
