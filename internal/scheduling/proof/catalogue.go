package proof

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A catalogue keeps, for each pool, the least list of types with which a simulation ends as it would with all of them.
type catalogue struct {
	// selected has the labels that some pod or DaemonSet looks at, and counted those that some topology is by. Both only grow.
	selected, counted sets.Set[string]
	// inUse has the pool and the type of each node, whose limits on volumes the scheduler looks up.
	inUse sets.Set[[2]string]
	// forkingDaemons is true if a DaemonSet has several terms. What it takes of a node then depends on every pool's types,
	// and on their order.
	forkingDaemons bool
	lists          map[listing][]*cloudprovider.InstanceType
}

type listing struct {
	pool       string
	generation int64
	// wanted is false if no pod of the simulation could run in the pool.
	wanted bool
}

func newCatalogue(ctx context.Context, s *Survey, nodes state.StateNodes) *catalogue {
	c := &catalogue{
		selected: sets.New(prune.ZoneLabels...), counted: sets.New(upstream.DefaultSpreadKeys(ctx)...),
		inUse: sets.New[[2]string](), lists: map[listing][]*cloudprovider.InstanceType{},
	}
	for _, node := range nodes {
		c.inUse.Insert([2]string{node.Labels()[karpv1.NodePoolLabelKey], node.Labels()[corev1.LabelInstanceTypeStable]})
	}
	for _, d := range s.daemons {
		maps.Copy(c.selected, d.keys)
		c.forkingDaemons = c.forkingDaemons || len(d.terms) > 1
	}
	c.counted.Insert(prune.CountedByRunningPods(s.Cluster)...)
	c.learn(s.bystanders)
	return c
}

// learn notes the labels that the pods look at. A new one makes the lists out of date.
func (c *catalogue) learn(demands []*demand) {
	known := len(c.selected) + len(c.counted)
	for _, d := range demands {
		maps.Copy(c.selected, d.keys)
		for _, alternative := range d.volumes {
			maps.Copy(c.selected, alternative.Keys())
		}
		c.counted.Insert(prune.CountedBy(d.pod)...)
	}
	if len(c.selected)+len(c.counted) > known {
		clear(c.lists)
	}
}

// narrow may change the types, which are the caller's own.
func (c *catalogue) narrow(p *pool, types []*cloudprovider.InstanceType, wanted bool) []*cloudprovider.InstanceType {
	kept, rest := lo.FilterReject(types, func(it *cloudprovider.InstanceType, _ int) bool { return p.allows(it) })
	if !wanted && !c.forkingDaemons {
		kept = fewestToStayValid(p, kept)
		rest = lo.Without(types, kept...)
	}
	// The scheduler learns the room in a reservation from every pool's types.
	needed, rest := lo.FilterReject(rest, func(it *cloudprovider.InstanceType, _ int) bool {
		return c.inUse.Has([2]string{p.Name, it.Name}) || prune.IsReserved(it)
	})
	kept = prune.WithDomains(slices.Concat(kept, needed), rest, c.counted.UnsortedList())
	if len(kept) == 0 {
		// With no type at all, upstream would also forget the domains that the pool names itself.
		kept = lo.Slice(types, 0, 1)
	}
	prune.Trim(kept, p.labels.Requirements, c.selected.Union(c.counted))
	if !c.forkingDaemons {
		prune.SortByPrice(kept)
	}
	return kept
}

// fewestToStayValid keeps a pool that no pod wants from being reported as having no type, or too few for its minValues.
func fewestToStayValid(p *pool, allowed cloudprovider.InstanceTypes) []*cloudprovider.InstanceType {
	var valid cloudprovider.InstanceTypes
	for _, it := range allowed {
		if !slices.ContainsFunc(it.AllocatableOfferingsList(), func(group cloudprovider.AllocatableOfferings) bool {
			return resources.Fits(nil, group.Allocatable) && group.Offerings.HasCompatible(p.labels.Requirements)
		}) {
			continue
		}
		if valid = append(valid, it); !p.labels.HasMinValues() {
			return valid
		}
	}
	needed, _, _ := valid.SatisfiesMinValues(p.labels.Requirements)
	return valid[:needed]
}
