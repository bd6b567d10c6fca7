package pod

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/text"
)

// This file says what a workload is for, and whose a pool is. A fix takes neither away.

// essentialKeys are the labels on which it depends whether a pod works at all, and not only where.
var essentialKeys = []string{corev1.LabelOSStable, corev1.LabelWindowsBuild, corev1.LabelArchStable, karpv1.CapacityTypeLabelKey}

// selectorPurpose returns the condition on which a pod could do without a selector, or "" if it is only a wish.
func (p *problem) selectorPurpose(r *scheduling.Requirement) string {
	switch {
	case r.Key == corev1.LabelOSStable || r.Key == corev1.LabelWindowsBuild:
		return "its images run on another operating system"
	case r.Key == corev1.LabelArchStable:
		return "its images run on another architecture"
	case r.Key == karpv1.CapacityTypeLabelKey && !r.Has(karpv1.CapacityTypeSpot):
		return "the pod may be interrupted"
	case karpv1.WellKnownLabels.Has(r.Key) && r.Key != karpv1.NodePoolLabelKey:
		return ""
	case slices.ContainsFunc(p.pools, func(other *pool) bool { return other.offers.Has(r.Key) && other.offers.Get(r.Key).HasIntersection(r) }):
		return "the pod may leave the pool that it selects"
	}
	return ""
}

// isOthers reports whether the pool's taints keep the pod off, and nothing shows that the pod was meant to go there.
func (p *problem) isOthers(ctx context.Context) bool {
	taints := p.untolerated()
	if len(taints) == 0 || len(p.pools) == 1 || lo.EveryBy(taints, p.asksForWhatItGuards) {
		return false
	}
	// A label that an open pool has too, such as env=prod, says nothing.
	if aim := p.aim(); aim > 0 && !slices.ContainsFunc(p.problems(p.pod, p.pools), func(other *problem) bool {
		return other.term == p.term && len(other.untolerated()) == 0 && other.aim() >= aim
	}) {
		return false
	}
	return !p.runsItsWorkload(ctx)
}

var wordSeparators = regexp.MustCompile(`[./_-]`)

// asksForWhatItGuards recognises a taint that keeps ordinary pods off special machines, for a pod that asks for those:
// nvidia.com/gpu or sku=gpu for a GPU, and os=windows or arch=arm64 for a selector of that value.
func (p *problem) asksForWhatItGuards(taint corev1.Taint) bool {
	var asked []string
	for name := range resources.RequestsForPods(p.pod) {
		if domain, device, qualified := strings.Cut(string(name), "/"); qualified {
			vendor, _, _ := strings.Cut(domain, ".")
			asked = append(asked, vendor, wordSeparators.Split(device, 2)[0])
		}
	}
	for _, key := range essentialKeys {
		// Most pods could say linux, amd64 or on-demand, and mean nothing by it.
		if r := p.wants.Get(key); r.Operator() == corev1.NodeSelectorOpIn && r.Len() == 1 {
			asked = append(asked, lo.Without(r.Values(), string(corev1.Linux), karpv1.ArchitectureAmd64, karpv1.CapacityTypeOnDemand)...)
		}
	}
	return lo.Some(asked, append(wordSeparators.Split(strings.ToLower(taint.Key), -1), strings.ToLower(taint.Value)))
}

// runsItsWorkload reports whether a pod of the same workload is on one of the pool's nodes.
func (p *problem) runsItsWorkload(ctx context.Context) bool {
	own := podspec.Workload(p.pod)
	return workloadOf(p.pod) != nil && slices.ContainsFunc(p.nodes, func(node *state.StateNode) bool {
		return node.Labels()[karpv1.NodePoolLabelKey] == p.pool.Name &&
			slices.ContainsFunc(p.podsOn(ctx, node), func(other *corev1.Pod) bool { return podspec.Workload(other) == own })
	})
}

// allowed returns the machines that the pool's labels and requirements admit, but for some that are left out.
func (p *problem) allowed(except ...*constraint) []*machine {
	return p.admittedBy(p.constraints.only(kindPoolLabel, kindPoolRequirement).without(except...))
}

func (m *machine) accelerated() bool {
	return slices.ContainsFunc(accelerators, func(name corev1.ResourceName) bool { return !resources.IsZero(m.Capacity[name]) })
}

// guarded marks a remedy that widens requirement c to after, if the pool's other pods could then get a machine of a
// kind that they never had. That is allowed only in a tainted pool, for a pod that asks for that kind,
// and if no other workload of the pool could be moved to Spot or to another architecture.
func (p *problem) guarded(ctx context.Context, r remedy, c *constraint, after *scheduling.Requirement, s *solution) remedy {
	now := p.allowed()
	gained := lo.Filter(p.allowed(c), func(m *machine, _ int) bool {
		return m.Requirements.Intersects(scheduling.NewRequirements(after)) == nil
	})
	usual := architectures(now)
	foreign := lo.Reject(gained, func(m *machine, _ int) bool { return slices.Contains(usual, m.architecture()) })
	// exposed tells whether a pod with those terms could be moved to what is new.
	exposed := func(wants scheduling.Requirements) bool {
		return slices.ContainsFunc(foreign, func(m *machine) bool { return m.meets(wants) })
	}
	condition, asked := "", false
	switch {
	case c.requirement.Key == corev1.LabelOSStable && c.requirement.Operator() == corev1.NodeSelectorOpIn && lo.Some(c.requirement.Values(), []string{string(corev1.Linux), string(corev1.Windows)}):
		r.onlyIf = "the pool's pods run on another operating system"
		return r
	case len(now) == 0:
		return r
	case c.requirement.Key == karpv1.CapacityTypeLabelKey && after.Has(karpv1.CapacityTypeSpot) && !c.requirement.Has(karpv1.CapacityTypeSpot):
		condition = "all of the pool's pods may be interrupted"
		exposed = func(wants scheduling.Requirements) bool {
			return wants.Get(karpv1.CapacityTypeLabelKey).Has(karpv1.CapacityTypeSpot)
		}
	case lo.EveryBy(s.machines, (*machine).accelerated) && !slices.ContainsFunc(now, (*machine).accelerated):
		condition, asked = "the pool's other pods may keep such costly nodes running", p.accelerator() != ""
	case len(foreign) > 0:
		condition = "all of the pool's pods have images for both architectures"
	default:
		return r
	}
	r.givesUp, r.needsOwnPool = spills, asked || p.selectsAgainst(ctx, c)
	r.onlyIf = p.spillCondition(condition, r.needsOwnPool, p.otherWorkloads(ctx, exposed))
	return r
}

// spillCondition is "" if a widening reaches no pod but the one that asks for it.
func (p *problem) spillCondition(condition string, asked bool, exposed []string) string {
	switch {
	case len(exposed) > 0:
		return fmt.Sprintf("%s (%s could be moved)", condition, text.Series(exposed, 3, "and"))
	case asked && len(p.pool.Spec.Template.Spec.Taints) > 0:
		return ""
	}
	return condition
}

// otherWorkloads names those that run in the pool, and have terms that pass a test. A DaemonSet's pods are never moved.
func (p *problem) otherWorkloads(ctx context.Context, test func(scheduling.Requirements) bool) []string {
	seen := sets.New(podspec.Workload(p.pod))
	var names []string
	for _, node := range p.nodes {
		if node.Labels()[karpv1.NodePoolLabelKey] != p.pool.Name {
			continue
		}
		for _, pod := range p.podsOn(ctx, node) {
			w := podspec.Workload(pod)
			if !seen.Has(w) && w.Kind != "DaemonSet" && slices.ContainsFunc(podspec.Alternatives(pod), test) {
				names = append(names, pod.Namespace+"/"+w.Name)
			}
			seen.Insert(w)
		}
	}
	return sorted(names)
}

// selectsAgainst reports whether the pod's own selectors rule out what a constraint allows.
func (p *problem) selectsAgainst(ctx context.Context, c *constraint) bool {
	return !p.passes(ctx, append(p.constraints.only(kindSelector), c))
}

// accelerator returns the GPU or the like that the pod requests, or "".
func (p *problem) accelerator() corev1.ResourceName {
	return lo.FindOrElse(accelerators, "", func(name corev1.ResourceName) bool { return !resources.IsZero(p.need(name)) })
}
