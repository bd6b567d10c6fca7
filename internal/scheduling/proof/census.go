package proof

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/apis"
)

// A census has what spreads are judged by, and is the same for every candidate of a survey. Upstream works all this
// out again in each simulation. Here each part is read once, when it is first asked for.
type census struct {
	*Survey
	// nodes are the API server's, by name. Upstream counts pods on those, and not on the nodes of its own state.
	nodes      map[string]*corev1.Node
	known      labelCache
	nodeLabels map[*corev1.Node]scheduling.Requirements

	// ofBystanders has their spreads, and leaving their UIDs.
	ofBystanders roster
	leaving      sets.Set[types.UID]
	// addsToleration is true if a pool has a PreferNoSchedule taint, which the scheduler then tolerates as a last resort.
	addsToleration bool

	tallies map[group]*tally
	domains map[string]map[string]*domain
	// zones has every zone that a pool or a node is in, and zoneless is true if a node is in none.
	zones    sets.Set[string]
	zoneless bool
	launcher *launcher
}

// A tally has the running pods that a group counts, but for the bystanders.
type tally struct {
	// For a spread by hostname, a domain is a node's name.
	inDomain map[string]int
	domainOf map[types.UID]string
	// bystanders is how many of those the group would count, once they were placed.
	bystanders int
}

// A domain is a value of a label. It has the pools and the active nodes that make it known to the scheduler.
type domain struct {
	pools sets.Set[*pool]
	nodes []*state.StateNode
}

func (s *Survey) takeCensus(ctx context.Context) (*census, error) {
	if s.census != nil {
		return s.census, nil
	}
	var nodes corev1.NodeList
	if err := s.Kube.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing nodes: %w", err)
	}
	c := &census{
		Survey: s, nodes: lo.KeyBy(lo.ToSlicePtr(nodes.Items), (*corev1.Node).GetName),
		known: labelCache{}, nodeLabels: map[*corev1.Node]scheduling.Requirements{},
		ofBystanders: roster{}, leaving: sets.New[types.UID](), tallies: map[group]*tally{}, domains: map[string]map[string]*domain{},
	}
	for _, d := range s.bystanders {
		c.ofBystanders.add(s.spreadsOf(ctx, d))
		c.leaving.Insert(d.pod.UID)
	}
	for _, p := range s.pools {
		if _, err := s.choicesOf(ctx, p); err != nil {
			return nil, err
		}
		for _, taint := range p.Spec.Template.Spec.Taints {
			c.addsToleration = c.addsToleration || taint.Effect == corev1.TaintEffectPreferNoSchedule
		}
	}
	c.findZones()
	c.launcher, s.census = newLauncher(s), c
	return c, nil
}

func (c *census) findZones() {
	c.zones = sets.KeySet(c.domainsOf(corev1.LabelTopologyZone))
	for _, node := range c.active {
		c.zoneless = c.zoneless || !lo.HasKey(node.Labels(), corev1.LabelTopologyZone)
		for alias, key := range karpv1.NormalizedLabels {
			if zone, labelled := node.Labels()[alias]; labelled && key == corev1.LabelTopologyZone {
				c.zones.Insert(zone)
			}
		}
	}
}

func (c *census) tallyOf(ctx context.Context, sp spread) (*tally, error) {
	if t := c.tallies[sp.group]; t != nil {
		return t, nil
	}
	pods, err := runningPods(ctx, c.Kube, sp.namespace, sp.selector)
	if err != nil {
		return nil, err
	}
	t := &tally{inDomain: map[string]int{}, domainOf: map[types.UID]string{}}
	for _, pod := range pods {
		node := c.nodes[pod.Spec.NodeName]
		if node == nil || c.leaving.Has(pod.UID) {
			continue
		}
		value, labelled := node.Labels[sp.key]
		if sp.key == corev1.LabelHostname {
			value, labelled = node.Name, true
		}
		if labelled && c.includes(sp, node) {
			t.inDomain[value]++
			t.domainOf[pod.UID] = value
		}
	}
	t.bystanders = lo.CountBy(c.bystanders, func(d *demand) bool { return sp.counts(d.pod) })
	c.tallies[sp.group] = t
	return t, nil
}

// runningPods returns those that a topology counts. They may belong to the informer's cache.
func runningPods(ctx context.Context, kube client.Reader, namespace string, selector *metav1.LabelSelector) ([]*corev1.Pod, error) {
	var pods corev1.PodList
	if err := kube.List(ctx, &pods, scheduler.TopologyListOptions(namespace, selector.DeepCopy()), client.UnsafeDisableDeepCopy); err != nil {
		return nil, fmt.Errorf("listing the pods that a spread or an anti-affinity selects: %w", err)
	}
	return lo.Reject(lo.ToSlicePtr(pods.Items), func(pod *corev1.Pod, _ int) bool { return scheduler.IgnoredForTopology(pod) }), nil
}

// includes applies the spread's nodeAffinityPolicy and nodeTaintsPolicy.
func (c *census) includes(sp spread, node *corev1.Node) bool {
	filter := scheduler.TopologyNodeFilter{Requirements: sp.terms, Tolerations: sp.example.Spec.Tolerations}
	if sp.honorsTaints {
		filter.TaintPolicy = corev1.NodeInclusionPolicyHonor
	}
	if sp.honorsAffinity && len(sp.terms[0]) > 0 {
		filter.AffinityPolicy = corev1.NodeInclusionPolicyHonor
		if c.nodeLabels[node] == nil {
			c.nodeLabels[node] = c.known.requirementsOf(node.Labels)
		}
	}
	return filter.Matches(node.Spec.Taints, c.nodeLabels[node])
}

func (c *census) domainsOf(key string) map[string]*domain {
	if c.domains[key] != nil {
		return c.domains[key]
	}
	domains := map[string]*domain{}
	at := func(value string) *domain {
		if domains[value] == nil {
			domains[value] = &domain{pools: sets.New[*pool]()}
		}
		return domains[value]
	}
	for _, p := range c.pools {
		for _, value := range p.domainsOf(key) {
			at(value).pools.Insert(p)
		}
	}
	for _, node := range c.active {
		if value, labelled := node.Labels()[key]; labelled {
			at(value).nodes = append(at(value).nodes, node)
		}
	}
	c.domains[key] = domains
	return domains
}

// domainsOf returns the values that the pool names, or else those that it allows of any type, even one that it excludes.
func (p *pool) domainsOf(key string) []string {
	allowed := apis.Requirements(p.NodePool).Get(key)
	if allowed.Operator() == corev1.NodeSelectorOpIn && len(p.types) > 0 {
		return allowed.Values()
	}
	values := sets.New[string]()
	for _, it := range p.types {
		if has := it.Requirements[key]; has != nil && has.Operator() == corev1.NodeSelectorOpIn {
			values.Insert(has.Values()...)
		}
	}
	return lo.Filter(values.UnsortedList(), func(value string, _ int) bool { return allowed.Has(value) })
}

// isKnown tells whether the scheduler is sure to weigh the domain for the spread, with no pod in it and the node gone.
func (c *census) isKnown(d *domain, sp spread, gone string) bool {
	for p := range d.pools {
		if !sp.honorsTaints || p.isOpenTo(sp.placement) {
			return true
		}
	}
	return lo.ContainsBy(d.nodes, func(node *state.StateNode) bool {
		return node.Node != nil && node.Name() != gone && c.includes(sp, node.Node)
	})
}
