package pod

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/prune"
)

// A problem asks whether one pool can launch a node for a pod, under one of the pod's ORed affinity terms.
type problem struct {
	*inquiry
	// pod and pools hide the inquiry's: they differ while a fix is being checked.
	pod   *corev1.Pod
	pools []*pool
	pool  *pool
	term  int
	wants scheduling.Requirements

	// The rest is set by load.
	catalog     *catalog
	constraints constraints
	// volumeNeeds is every requirement of the pod's volumes, whichever alternative it is in.
	volumeNeeds []*scheduling.Requirement
	// domains has, for each topology key, the values that each ready pool brings.
	domains map[string]map[*pool][]string
	// unreachable are the zones that the problem mentions and the class has no subnet in, and hypothetical their offerings.
	unreachable  []zone
	hypothetical map[string]cloudprovider.Offerings
	// typeGroup numbers the machines. Those with one number are the same to the scheduler, but for what admits checks.
	typeGroup []int
	// exhausted has, for each machine, the resources of which it has too little for any pod.
	exhausted [][]corev1.ResourceName
	// lifted is the least that must go for the rest to pass. It is set by correction.
	lifted constraints
	// assumed were taken out of constraints, since a type that is newer than the catalog may meet them.
	assumed constraints
}

// problems are in the order in which the scheduler tries them.
func (q *inquiry) problems(pod *corev1.Pod, pools []*pool) []*problem {
	var problems []*problem
	for term, wants := range podspec.Alternatives(pod) {
		for _, target := range pools {
			problems = append(problems, &problem{inquiry: q, pod: pod, pools: pools, pool: target, term: term, wants: wants})
		}
	}
	return problems
}

func (p *problem) untolerated() []corev1.Taint {
	return podspec.Untolerated(p.pod, p.pool.Spec.Template.Spec.Taints)
}

// mismatch is the cost of what the scheduler refuses before it looks at instance types, which are slow to fetch.
func (p *problem) mismatch() int {
	return costOfTaint*len(p.untolerated()) + costOfWrongKind*lo.CountBy(p.wants.Values(), func(r *scheduling.Requirement) bool {
		return !p.pool.offers.IsCompatible(scheduling.NewRequirements(r), scheduling.AllowUndefinedWellKnownLabels)
	})
}

// aim counts the signs that the pod's author had this pool in mind.
func (p *problem) aim() int {
	if p.pool.oversized != nil {
		return 0
	}
	aim := 0
	for key, r := range p.wants {
		if r.Operator() != corev1.NodeSelectorOpIn || (karpv1.WellKnownLabels.Has(key) && key != karpv1.NodePoolLabelKey) {
			continue
		}
		misplaced, onMetadata := p.pool.Labels[key]
		if (p.pool.offers.Has(key) && p.pool.offers.Get(key).HasIntersection(r)) || (onMetadata && r.Has(misplaced)) {
			aim += 2
		} else if p.nearlyOffers(r) {
			aim++
		}
	}
	// A toleration with the right key shows the aim even if its value or effect is wrong.
	if slices.ContainsFunc(p.pool.Spec.Template.Spec.Taints, func(taint corev1.Taint) bool {
		return slices.ContainsFunc(p.pod.Spec.Tolerations, func(t corev1.Toleration) bool { return t.Key == taint.Key || resembles(t.Key, taint.Key) })
	}) {
		aim++
	}
	return aim
}

// nearlyOffers reports whether the pool has a label but for a misspelling of its key or its value.
func (p *problem) nearlyOffers(r *scheduling.Requirement) bool {
	return slices.ContainsFunc(p.pool.offers.Values(), func(offered *scheduling.Requirement) bool {
		if offered.Key != r.Key {
			return slices.ContainsFunc(r.Values(), offered.Has) && offered.Operator() == corev1.NodeSelectorOpIn && resembles(r.Key, offered.Key)
		}
		return len(misspellings(r.Values(), offered.Values())) > 0
	})
}

// load gathers the constraints. It reports false if the pool has no instance types.
func (p *problem) load(ctx context.Context) bool {
	if p.catalog != nil {
		return p.catalog.err == nil
	}
	if p.fail(p.pool.oversized); p.stopped(ctx) {
		p.catalog = &catalog{err: p.err}
		return false
	}
	if p.catalog = p.catalogOf(ctx, p.pool); p.catalog.err != nil {
		return false
	}
	p.daemonsOf(p.pool, p.catalog)
	p.domains = p.allDomains(ctx, p.pod, p.pools)
	for _, r := range rules {
		for _, c := range r.constraints(p, ctx) {
			c.rule, p.constraints = r, append(p.constraints, c)
		}
	}
	for _, c := range p.constraints {
		if c.admits != nil && !p.stopped(ctx) {
			c.admitted = lo.Map(p.catalog.machines, func(m *machine, _ int) bool { return c.admits(m) })
		}
	}
	p.typeGroup = p.groupAlike()
	return true
}

// groupAlike groups the machines by what no constraint's admits checks: offerings, DaemonSets and topology labels.
func (p *problem) groupAlike() []int {
	keys := lo.Map(p.volumeNeeds, func(r *scheduling.Requirement, _ int) string { return r.Key })
	keys = lo.Reject(sorted(append(keys, lo.Keys(p.domains)...)), func(key string, _ int) bool { return isZoneKey(key) })
	type typeGroup struct {
		pattern int
		daemons *daemonGroup
		labels  string
	}
	groups := numbering[typeGroup]{}
	return lo.Map(p.catalog.machines, func(m *machine, i int) int {
		return groups.id(typeGroup{m.pattern, p.pool.daemons.byMachine[i], prune.LabelValues(m.InstanceType, keys...)})
	})
}
