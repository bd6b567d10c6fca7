package proof

import (
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// neverRelaxes tells whether the pod's ScheduleAnyway spreads bind it as hard ones would. Upstream drops them only when
// it can place the pod nowhere, not even on a new node of any price. So they bind if a new node is sure to take the pod.
//
// The rest of the proof may err by finding too many places. This must err by finding too few.
func (f *fencing) neverRelaxes(m *mover, spreads []spread) bool {
	if !needsOnlyANode(m.demand) || f.repellers.repel(m.pod) || f.launcher.repellers.repel(m.pod) {
		return false
	}
	// A new node meets any spread by hostname. Two others may each pick a domain that the other rules out.
	wide := lo.Reject(spreads, func(sp spread, _ int) bool { return sp.key == corev1.LabelHostname })
	if len(wide) == 0 {
		return f.launcher.launches(m, nil)
	}
	k := f.skews[wide[0].group]
	if len(wide) > 1 || k == nil || k.possible == nil || len(k.running) < max(1, k.minDomains) {
		return false
	}
	// The zone with the least count always meets the spread, and that may be any of them.
	return f.launcher.launches(m, sets.List(k.possible))
}

// needsOnlyANode is true if labels, taints and requests decide whether an empty node takes the pod, spreads aside.
func needsOnlyANode(d *demand) bool {
	return !d.terms[0].Has(corev1.LabelHostname) && !podspec.HasClaims(d.pod) && len(scheduling.GetHostPorts(d.pod)) == 0 &&
		len(podspec.AffinityTerms(d.pod)) == 0 && !slices.ContainsFunc(podspec.AntiAffinityTerms(d.pod), reachesOtherNodes)
}

func reachesOtherNodes(term corev1.PodAffinityTerm) bool {
	return term.TopologyKey != corev1.LabelHostname
}

// repellers are the selectors of the required anti-affinities that could keep another pod from a new node. They are by
// namespace, where "" is any, and then by their text.
type repellers map[string]map[string]labels.Selector

func (r repellers) add(pod *corev1.Pod) {
	for _, term := range podspec.AntiAffinityTerms(pod) {
		if !reachesOtherNodes(term) || term.LabelSelector == nil {
			continue
		}
		selector, err := metav1.LabelSelectorAsSelector(term.LabelSelector)
		if err != nil {
			continue // Upstream takes it to select nothing.
		}
		namespaces := podspec.Namespaces(pod, term)
		if term.NamespaceSelector != nil {
			namespaces = []string{metav1.NamespaceAll}
		}
		for _, namespace := range namespaces {
			if r[namespace] == nil {
				r[namespace] = map[string]labels.Selector{}
			}
			r[namespace][selector.String()] = selector
		}
	}
}

func (r repellers) repel(pod *corev1.Pod) bool {
	for _, namespace := range []string{pod.Namespace, metav1.NamespaceAll} {
		for _, selector := range r[namespace] {
			if selector.Matches(labels.Set(pod.Labels)) {
				return true
			}
		}
	}
	return false
}

// A launcher knows the new nodes that the scheduler is sure to be able to plan.
type launcher struct {
	pools     []surePool
	repellers repellers
	answers   map[launch]bool
}

type launch struct {
	*placement
	requests, zones string
}

// A surePool is a pool at its least able.
type surePool struct {
	*pool
	// overhead is the most that DaemonSets could take of a node.
	overhead corev1.ResourceList
	// withinLimits are the types that its limits allow for a second new node. A plan that has two is no command, so
	// it does not matter what is relaxed after that.
	withinLimits []choice
}

// newLauncher needs each pool's choices to have been read.
func newLauncher(s *Survey) *launcher {
	l := &launcher{repellers: repellers{}, answers: map[launch]bool{}}
	s.Cluster.ForPodsWithAntiAffinity(func(pod *corev1.Pod, _ *corev1.Node) bool {
		l.repellers.add(pod)
		return true
	})
	for _, d := range s.bystanders {
		l.repellers.add(d.pod)
	}
	for _, p := range s.pools {
		// Upstream may drop a pending pod's node for its minValues afterwards, so any number could use up the limits.
		if len(p.Spec.Limits) > 0 && p.labels.HasMinValues() && len(s.bystanders) > 0 {
			continue
		}
		daemons := lo.FilterMap(s.daemons, func(d daemon, _ int) (*corev1.Pod, bool) { return d.example, d.mayRunIn(p) })
		l.pools = append(l.pools, surePool{p, resources.RequestsForPods(daemons...), s.withinLimits(p)})
	}
	return l
}

func (s *Survey) withinLimits(p *pool) []choice {
	left := corev1.ResourceList(p.Spec.Limits)
	if len(left) == 0 {
		return p.choices
	}
	for _, node := range s.active {
		if node.Labels()[karpv1.NodePoolLabelKey] == p.Name {
			left = resources.Subtract(left, node.Capacity())
		}
	}
	// Upstream charges a planned node at the largest of its types.
	oneNode := corev1.ResourceList{resources.Node: resource.MustParse("1")}
	largest := resources.MaxResources(lo.Map(p.choices, func(c choice, _ int) corev1.ResourceList { return c.Capacity })...)
	left = resources.Subtract(left, resources.Merge(largest, oneNode))
	return lo.Filter(p.choices, func(c choice, _ int) bool {
		return resources.Fits(nil, resources.Subtract(left, resources.Merge(c.Capacity, oneNode)))
	})
}

// launches tells whether a new node is sure to take the pod in each of the zones or, with none, anywhere.
func (l *launcher) launches(m *mover, zones []string) bool {
	key := launch{m.placement, resources.String(m.requests), strings.Join(zones, ",")}
	if _, known := l.answers[key]; !known {
		l.answers[key] = l.covers(m, zones)
	}
	return l.answers[key]
}

func (l *launcher) covers(m *mover, zones []string) bool {
	uncovered := sets.New(zones...)
	for _, p := range l.pools {
		if !p.isOpenTo(m.placement) || !p.labels.IsCompatible(m.terms[0], scheduling.AllowUndefinedWellKnownLabels) {
			continue
		}
		needs := scheduling.NewRequirements(slices.Concat(p.labels.Values(), m.terms[0].Values())...)
		if len(zones) == 0 && p.takes(m.requests, needs) {
			return true
		}
		// The scheduler picks one of the zones that the pool allows before it looks for a type, and tries no other.
		allowed := lo.Filter(zones, func(zone string, _ int) bool { return needs.Get(corev1.LabelTopologyZone).Has(zone) })
		takesIn := func(zone string) bool {
			inZone := scheduling.NewRequirement(corev1.LabelTopologyZone, corev1.NodeSelectorOpIn, zone)
			return p.takes(m.requests, scheduling.NewRequirements(append(needs.Values(), inZone)...))
		}
		if uncovered.HasAny(allowed...) && lo.EveryBy(allowed, takesIn) && uncovered.Delete(allowed...).Len() == 0 {
			return true
		}
	}
	return false
}

// takes does not count on a reservation, which may be full.
func (p surePool) takes(requests corev1.ResourceList, needs scheduling.Requirements) bool {
	requests = resources.Merge(requests, p.overhead)
	suits := func(of *cloudprovider.Offering) bool {
		return of.CapacityType() != karpv1.CapacityTypeReserved && needs.IsCompatible(of.Requirements, scheduling.AllowUndefinedWellKnownLabels)
	}
	holds := func(group cloudprovider.AllocatableOfferings) bool {
		return resources.Fits(requests, group.Allocatable) && slices.ContainsFunc(group.Offerings, suits)
	}
	var types cloudprovider.InstanceTypes
	for _, c := range p.withinLimits {
		if !slices.ContainsFunc(c.AllocatableOfferingsList(), holds) || c.Requirements.Intersects(needs) != nil {
			continue
		}
		if types = append(types, c.InstanceType); !needs.HasMinValues() {
			return true
		}
	}
	_, _, tooFew := types.SatisfiesMinValues(needs)
	return len(types) > 0 && tooFew == nil
}
