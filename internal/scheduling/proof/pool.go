package proof

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/scheduling/prune"
	"github.com/plumbline/plumbline/internal/upstream"
)

// A pool is a NodePool in which a simulation could plan a node.
type pool struct {
	*karpv1.NodePool
	labels facts
	// Both are nil until choices are first asked for. types also has those that the pool excludes.
	types   []*cloudprovider.InstanceType
	choices []choice
}

// A choice is a type that a pool allows.
type choice struct {
	*cloudprovider.InstanceType
	// offerings are those that can launch, and cheapest is the least of their prices.
	offerings cloudprovider.Offerings
	cheapest  float64
	// overhead is the least that DaemonSets take of it.
	overhead func() corev1.ResourceList
}

// launches tells whether the scheduler is given the pool.
func launches(p *karpv1.NodePool) bool {
	return !nodepoolutils.IsStatic(p) && p.DeletionTimestamp.IsZero() && p.StatusConditions().IsTrue(status.ConditionReady)
}

func newPool(p *karpv1.NodePool) *pool {
	// A well-known label that the pool does not mention comes from the type or the offering.
	custom := func(key string) bool { return !karpv1.WellKnownLabels.Has(key) }
	return &pool{NodePool: p, labels: facts{scheduler.NewNodeClaimTemplate(p).Requirements, custom}}
}

// mayTake is false if no node of the pool could run the pod.
func (p *pool) mayTake(d *demand, unsure sets.Set[string]) bool {
	return p.labels.maySuit(d, unsure) && d.tolerates(p.Spec.Template.Spec.Taints)
}

// isOpenTo tells whether such pods tolerate every taint of the pool, PreferNoSchedule too.
func (p *pool) isOpenTo(pods *placement) bool {
	return scheduling.Taints(p.Spec.Template.Spec.Taints).ToleratesPod(pods.example) == nil
}

func (p *pool) allows(it *cloudprovider.InstanceType) bool {
	return it.Requirements.Intersects(p.labels.Requirements) == nil
}

// choicesOf returns the pool's types, the cheapest first. In a scheduling round the provider has already left out the
// offerings that the pool excludes. Any that remain only make a proof harder.
func (s *Survey) choicesOf(ctx context.Context, p *pool) ([]choice, error) {
	if p.choices != nil {
		return p.choices, nil
	}
	types, err := s.Provider.GetInstanceTypes(ctx, p.NodePool)
	if err != nil {
		return nil, fmt.Errorf("listing the instance types of NodePool %s: %w", p.Name, err)
	}
	daemons := lo.Filter(s.daemons, func(d daemon, _ int) bool { return d.runsIn(p) })
	p.types = types
	p.choices = lo.FilterMap(types, func(it *cloudprovider.InstanceType, _ int) (choice, bool) {
		if !p.allows(it) {
			return choice{}, false
		}
		return choice{it, upstream.Launchable(it.Offerings), prune.LowestPrice(it), sync.OnceValue(func() corev1.ResourceList { return overheadOn(it, daemons) })}, true
	})
	slices.SortFunc(p.choices, func(a, b choice) int { return cmp.Compare(a.cheapest, b.cheapest) })
	return p.choices, nil
}

func (c choice) holds(requests corev1.ResourceList) bool {
	return slices.ContainsFunc(c.AllocatableOfferingsList(), func(group cloudprovider.AllocatableOfferings) bool {
		return resources.Fits(requests, group.Allocatable) && resources.Fits(resources.Merge(requests, c.overhead()), group.Allocatable)
	})
}
