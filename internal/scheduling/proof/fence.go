package proof

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

// A mover is a pod of the candidate, in one attempt at a proof.
type mover struct {
	*demand
	requests corev1.ResourceList
	fence    fence
	// zonal is a spread by zone that binds the pod and is sure to count it where it lands, if there is one.
	zonal *skew
}

// A fence is where spreads keep pods from going. The zero value keeps them from nowhere.
type fence struct {
	// domains has, by label, the values that remain.
	domains scheduling.Requirements
	caps    []nodeCap
}

// A nodeCap is a spread by hostname. It keeps a pod from the nodes that run more than most of the pods that it selects.
type nodeCap struct {
	onNode map[string]int
	most   int
}

// within returns the fence with further requirements.
func (f fence) within(requirements ...*scheduling.Requirement) fence {
	domains := scheduling.NewRequirements(f.domains.Values()...)
	domains.Add(requirements...)
	return fence{domains, f.caps}
}

// admits is false only if upstream would refuse such labels. It refuses a node that lacks a spread's key.
func (f fence) admits(labels facts, unsure sets.Set[string]) bool {
	for key, need := range f.domains {
		if labels.rulesOut(need, unsure.Has(key)) || !labels.Has(key) && labels.lacks(key) && !unsure.Has(key) {
			return false
		}
	}
	return true
}

func (f fence) admitsHost(node *host, unsure sets.Set[string]) bool {
	return f.admits(node.labels, unsure) && !slices.ContainsFunc(f.caps, func(c nodeCap) bool { return c.onNode[node.name] > c.most })
}

// fencing works out the fences for the pods of one candidate.
type fencing struct {
	*census
	node string
	pods Pods
	// ofMovers has the spreads of those pods, and repellers their anti-affinities.
	ofMovers  roster
	repellers repellers
	skews     map[group]*skew
}

// addFences gives the movers the fences of their spreads, and tells whether there are any.
func (s *Survey) addFences(ctx context.Context, node string, pods Pods, movers []*mover) (fenced bool, err error) {
	f := &fencing{node: node, pods: pods, ofMovers: roster{}, repellers: repellers{}, skews: map[group]*skew{}}
	spreads := make([][]spread, len(movers))
	for i, m := range movers {
		spreads[i] = s.spreadsOf(ctx, m.demand)
		f.ofMovers.add(spreads[i])
		f.repellers.add(m.pod)
	}
	if len(f.ofMovers) == 0 {
		return false, nil
	}
	if f.census, err = s.takeCensus(ctx); err != nil {
		return false, err
	}
	for i, m := range movers {
		if err := f.enclose(ctx, m, spreads[i]); err != nil {
			return false, err
		}
		fenced = fenced || len(m.fence.domains)+len(m.fence.caps) > 0
	}
	return fenced, nil
}

func (f *fencing) enclose(ctx context.Context, m *mover, spreads []spread) error {
	understood := lo.Filter(spreads, func(sp spread, _ int) bool {
		return sp.isPlain(f.addsToleration) && !f.ofMovers.mayConfuse(sp) && !f.ofBystanders.mayConfuse(sp)
	})
	for _, sp := range understood {
		if err := f.count(ctx, sp); err != nil {
			return err
		}
	}
	keepsSoft := slices.ContainsFunc(understood, func(sp spread) bool { return sp.soft }) && f.neverRelaxes(m, spreads)
	for _, sp := range understood {
		if sp.soft && !keepsSoft {
			continue
		}
		counted := sp.counts(m.pod)
		if sp.key == corev1.LabelHostname {
			// There can always be a new node, so upstream takes the least count for zero.
			m.fence.caps = append(m.fence.caps, nodeCap{f.tallies[sp.group].inDomain, sp.maxSkew - lo.Ternary(counted, 1, 0)})
			continue
		}
		k := f.skews[sp.group]
		m.fence = m.fence.within(scheduling.NewRequirement(sp.key, corev1.NodeSelectorOpNotIn, k.closed(counted)...))
		if counted && k.possible != nil && f.recordsEach(sp) {
			m.zonal = k
		}
	}
	return nil
}

// count makes sure of the spread's tally and, unless it is by hostname, of its skew.
func (f *fencing) count(ctx context.Context, sp spread) error {
	t, err := f.tallyOf(ctx, sp)
	if err != nil || sp.key == corev1.LabelHostname || f.skews[sp.group] != nil {
		return err
	}
	k := &skew{spread: sp, running: maps.Clone(t.inDomain), moving: t.bystanders}
	for _, d := range f.pods.demands {
		if sp.counts(d.pod) {
			k.moving++
		}
		if name, counted := t.domainOf[d.pod.UID]; counted {
			k.running[name]--
		}
	}
	// Whatever the nodeAffinityPolicy, upstream weighs only the domains that the pod allows.
	allowed := sp.terms[0].Get(sp.key)
	maps.DeleteFunc(k.running, func(name string, count int) bool { return count == 0 || !allowed.Has(name) })
	for name, d := range f.domainsOf(sp.key) {
		if k.running[name] == 0 && allowed.Has(name) && f.isKnown(d, sp, f.node) {
			k.running[name] = 0
		}
	}
	// A node with no zone can be taken to be in any that a pod names. See [placement.unsure].
	if sp.key == corev1.LabelTopologyZone && (!f.zoneless || !f.pods.unsure.Has(sp.key)) {
		k.possible = sets.KeySet(k.running).Insert(lo.Filter(f.zones.UnsortedList(), func(name string, _ int) bool { return allowed.Has(name) })...)
	}
	f.skews[sp.group] = k
	return nil
}

// recordsEach tells whether each pod that has the spread adds to the count of the domain that it is placed in. A count
// that starts anew forgets the pods that were placed before. And one that is placed thanks to a label in
// [placement.unsure] may be on a node that the spread does not include.
func (f *fencing) recordsEach(sp spread) bool {
	for key, need := range sp.terms[0] {
		if operator := need.Operator(); f.pods.unsure.Has(key) && (operator == corev1.NodeSelectorOpIn || operator == corev1.NodeSelectorOpExists) {
			return false
		}
	}
	return !f.addsToleration
}
