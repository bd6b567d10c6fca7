package pod

import (
	"context"
	"maps"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/plumbline/plumbline/internal/upstream"
)

// A trial is a world in which only some of a problem's constraints hold. It starts with none.
type trial struct {
	question
	// expressions become the pod's one affinity term.
	expressions []corev1.NodeSelectorRequirement
	// closed are the custom labels that an active constraint of the pool sets or withholds. Others may take any value.
	closed sets.Set[string]
	// ignoredDomains are the topology domains, by key, that do not count.
	ignoredDomains map[string][]string
	obstacles      []Obstacle
	onlySubnets    bool
	everyMachine   bool
}

// A solution is a node that the scheduler would launch.
type solution struct {
	labels   scheduling.Requirements
	machines []*machine
}

func (p *problem) passes(ctx context.Context, active constraints) bool {
	return p.solve(ctx, active) != nil
}

// solve asks the scheduler for a node under the active constraints alone. It returns nil if there is none.
// One instance type is tried for all that are like it, so a trial costs about as much as with a few dozen types.
func (p *problem) solve(ctx context.Context, active constraints) *solution {
	if p.stopped(ctx) {
		return nil
	}
	filters := lo.Filter(active, func(c *constraint, _ int) bool { return c.admitted != nil })
	candidates := lo.Filter(p.catalog.machines, func(m *machine, _ int) bool {
		return lo.EveryBy(filters, func(c *constraint) bool { return c.admitted[m.index] })
	})
	if len(candidates) == 0 {
		return nil
	}
	t := p.newTrial(active)
	group := func(m *machine) int { return lo.Ternary(t.everyMachine, m.index, p.typeGroup[m.index]) }
	groupOf := map[*cloudprovider.InstanceType]int{}
	for _, m := range lo.UniqBy(candidates, group) {
		it := p.instanceType(m, t)
		t.types, groupOf[it] = append(t.types, it), group(m)
	}
	claim := p.newNode(ctx, t.question)
	if claim == nil {
		return nil
	}
	passed := sets.New(lo.Map(claim.InstanceTypeOptions, func(it *cloudprovider.InstanceType, _ int) int { return groupOf[it] })...)
	return &solution{claim.Requirements, lo.Filter(candidates, func(m *machine, _ int) bool { return passed.Has(group(m)) })}
}

func (p *problem) newTrial(active constraints) *trial {
	t := &trial{closed: sets.New[string](), ignoredDomains: map[string][]string{}}
	t.daemons = p.pool.daemons.pods
	t.pod = &corev1.Pod{ObjectMeta: p.pod.ObjectMeta, Spec: corev1.PodSpec{
		Tolerations:  p.pod.Spec.Tolerations,
		NodeSelector: map[string]string{},
		Affinity:     &corev1.Affinity{PodAffinity: &corev1.PodAffinity{}, PodAntiAffinity: &corev1.PodAntiAffinity{}},
		Containers:   []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{}}}},
	}}
	t.pool = &karpv1.NodePool{ObjectMeta: metav1.ObjectMeta{Name: p.pool.Name}, Spec: karpv1.NodePoolSpec{Limits: karpv1.Limits{}}}
	t.pool.Spec.Template.Spec.NodeClassRef = p.pool.Spec.Template.Spec.NodeClassRef
	for _, c := range p.constraints {
		if c.lift != nil && !slices.Contains(active, c) {
			c.lift(t)
		}
	}
	for _, c := range active {
		c.impose(t)
	}
	if len(t.expressions) > 0 {
		t.pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: t.expressions}}}}
	}
	// A custom label that a pool does not mention is forbidden, so to lift a constraint on one is to allow any value.
	for _, key := range p.neededCustomLabels() {
		if !t.closed.Has(key) {
			t.require(karpv1.NodeSelectorRequirementWithMinValues{Key: key, Operator: corev1.NodeSelectorOpExists})
		}
	}
	t.domains = p.trialDomains(t, active)
	return t
}

func (t *trial) require(r karpv1.NodeSelectorRequirementWithMinValues) {
	t.pool.Spec.Template.Spec.Requirements = append(t.pool.Spec.Template.Spec.Requirements, r)
}

// neededCustomLabels are those that the node must have for the pod or its volumes.
func (p *problem) neededCustomLabels() []string {
	return sorted(lo.FilterMap(append(p.wants.Values(), p.volumeNeeds...), func(r *scheduling.Requirement, _ int) (string, bool) {
		positive := r.Operator() == corev1.NodeSelectorOpIn || r.Operator() == corev1.NodeSelectorOpExists
		return r.Key, positive && !karpv1.WellKnownLabels.Has(r.Key) && r.Key != corev1.LabelHostname
	}))
}

// instanceType returns a machine as it would be without the obstacles and the subnet limits that the trial lacks.
func (p *problem) instanceType(m *machine, t *trial) *cloudprovider.InstanceType {
	it := upstream.CopyInstanceType(m.InstanceType)
	it.Offerings = nil
	if exhausted := p.exhausted[m.index]; len(exhausted) > 0 {
		// The type gets this far only if the constraints on those resources are lifted, so it is given plenty.
		it.Capacity, it.Overhead = maps.Clone(m.Capacity), &cloudprovider.InstanceTypeOverhead{KubeReserved: m.Overhead.Total()}
		for _, name := range exhausted {
			it.Capacity[name], it.Overhead.KubeReserved[name] = m.Capacity[name], resource.MustParse("-1P")
		}
	}
	var gained []zone
	for _, o := range m.Offerings {
		if obstacle, blocked := m.blocked[o]; blocked && !slices.Contains(t.obstacles, obstacle) {
			open := *o
			open.Available, open.ReservationCapacity = true, 1
			o = &open
			if obstacle.Kind == obstacleNotOffered {
				gained = subnetZones(p.pool.class)
			}
		}
		if o.Available {
			it.Offerings = append(it.Offerings, o)
		}
	}
	if !t.onlySubnets {
		gained = append(gained, p.unreachable...)
		for _, capacityType := range m.Requirements.Get(karpv1.CapacityTypeLabelKey).Values() {
			it.Offerings = append(it.Offerings, p.hypothetical[capacityType]...)
		}
	}
	if len(gained) > 0 {
		it.Requirements = maps.Clone(m.Requirements)
		for key, values := range map[string][]string{corev1.LabelTopologyZone: zoneNames(gained), awsv1.LabelTopologyZoneID: zoneIDs(gained)} {
			it.Requirements[key] = in(key, append(values, m.Requirements.Get(key).Values()...)...)
		}
	}
	return it
}

// whole is the question about a pool with nothing left out: the real pod, the real pool and every instance type.
func (q *inquiry) whole(ctx context.Context, target *pool) question {
	types, err := q.cluster.InstanceTypes(ctx, target.NodePool)
	q.fail(err)
	nodePool := target.DeepCopy()
	nodePool.Spec.Limits = target.remaining()
	return question{pod: q.pod, pool: nodePool, types: withAMI(types, target), daemons: q.daemons,
		domains: q.allDomains(ctx, q.pod, q.pools), avoided: len(q.avoiders) > 0}
}
