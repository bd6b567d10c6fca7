package pod

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/text"
)

const kindSpread kind = "spread"

var spreadRule = rule{
	kind: kindSpread, side: sideAsked, step: stepTopology, cost: costOfWaiting, cause: topologyCause, prevails: true,
	constraints: func(p *problem, ctx context.Context) (cs constraints) {
		for i, spread := range p.pod.Spec.TopologySpreadConstraints {
			if spread.WhenUnsatisfiable == corev1.DoNotSchedule && !p.stopped(ctx) {
				cs = append(cs, p.spreadConstraint(ctx, i, spread))
			}
		}
		return cs
	},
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
		object: diagnose.Pod(p.pod), field: fmt.Sprintf("spec.topologySpreadConstraints[%d]", i), fact: f,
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
	return []remedy{{givesUp: spills, text: fmt.Sprintf("Set nodeTaintsPolicy: Honor in the pod's topologySpreadConstraints[%d]%s.", i, lower), pod: func(pod *corev1.Pod) {
		spread := &pod.Spec.TopologySpreadConstraints[i]
		if spread.NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor); f.tooFewDomains() {
			spread.MinDomains = new(int32(len(f.domains)))
		}
	}}}
}

func (p *problem) minDomainsRemedies(i int, f spreadFact) []remedy {
	if !f.tooFewDomains() {
		return nil
	}
	remedies := p.moreDomains(f.spread.TopologyKey, int(*f.spread.MinDomains)-len(f.domains))
	if isZoneKey(f.spread.TopologyKey) && len(subnetZones(p.pool.class)) < int(*f.spread.MinDomains) {
		remedies = append(remedies, remedy{alongside: true, unrehearsable: turnsOnAWS,
			text: fmt.Sprintf("Give EC2NodeClass %s subnets in %d zones, and let the pool use them.", p.pool.class.Name, *f.spread.MinDomains)})
	}
	return append(remedies, remedy{text: fmt.Sprintf("Lower minDomains to %d in the pod's topologySpreadConstraints[%d].", len(f.domains), i), likely: true,
		pod: func(pod *corev1.Pod) { pod.Spec.TopologySpreadConstraints[i].MinDomains = new(int32(len(f.domains))) }})
}

type spreadFact struct {
	spread corev1.TopologySpreadConstraint
	key    topologyKeyFact
	// domains are those in which the pod could get a node. They are found only if it has a minDomains.
	domains []string
}

func (f spreadFact) tooFewDomains() bool {
	return len(f.domains) > 0 && len(f.domains) < int(lo.FromPtr(f.spread.MinDomains))
}

func (f spreadFact) statement(zoneMap) string {
	statement := fmt.Sprintf("the pod must spread over %s with maxSkew %d", noun(f.spread.TopologyKey), f.spread.MaxSkew)
	if f.spread.MinDomains != nil {
		statement += fmt.Sprintf(" and minDomains %d", *f.spread.MinDomains)
	}
	if f.tooFewDomains() {
		statement += fmt.Sprintf(", and can get nodes only in %s", text.Series(f.domains, 4, "and"))
	}
	return statement + f.key.note()
}

func (f spreadFact) waiting() Waiting {
	if f.key.unusable() || f.tooFewDomains() {
		return WaitingWillNotHelp
	}
	return WaitingUnlikely
}
