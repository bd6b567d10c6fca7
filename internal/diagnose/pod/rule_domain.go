package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

const kindDomain kind = "domain"

var domainRule = rule{
	kind: kindDomain, side: sideOffered, step: stepTopology, cost: costOfWaiting, constraints: (*problem).domainConstraints,
}

// domainConstraints are the domains that the pod's spread counts though this pool cannot launch there.
func (p *problem) domainConstraints(ctx context.Context) constraints {
	var cs constraints
	for _, key := range lo.Without(p.scheduledBy(podspec.SpreadKeys(p.pod)), corev1.LabelHostname) {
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
	c := &constraint{requirement: r, impose: func(*trial) {}}
	c.lift = func(t *trial) { t.ignoredDomains[key] = append(t.ignoredDomains[key], domain) }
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
			pools: lo.SliceToMap(sources, func(other *pool) (string, func(*karpv1.NodePool)) { return other.Name, drop })}}
	}
	return c
}

type domainFact struct {
	domain *scheduling.Requirement
	pools  []string
}

func (f domainFact) statement(z zoneMap) string {
	return fmt.Sprintf("%s counts as a domain because of %s %s", z.describe(f.domain), plural(len(f.pools), "NodePool"), text.Series(f.pools, 2, "and"))
}
