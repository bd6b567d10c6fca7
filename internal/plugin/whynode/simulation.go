package whynode

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	"github.com/plumbline/plumbline/internal/plugin/holds"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
)

// simulation asks the rehearsal for Karpenter's next step with a node, and words it.
type simulation struct {
	*cluster
	*unsimulated
	search *holds.Search
	queue  *disruption.Queue
	byPool map[string]*poolTypes

	// merger and repacking are nil until a node needs them.
	merger    *merger
	repacking *rehearsal.Repacking
	// explained counts the pods that were given to the explainer.
	explained int
	// estimates is set once an answer rests on prices, instance types or the controller's settings.
	estimates bool
}

// simulate sets the cluster's simulation, at the first call.
func (c *cluster) simulate(ctx context.Context) (err error) {
	if c.simulation == nil {
		c.simulation, err = newSimulation(ctx, c)
	}
	return err
}

func newSimulation(ctx context.Context, c *cluster) (*simulation, error) {
	search, err := holds.New(ctx, c.Picture, c.now)
	if err != nil {
		return nil, err
	}
	s := &simulation{cluster: c, unsimulated: readUnsimulated(ctx, c), search: search, queue: disruption.NewQueue(nil, nil, nil, nil, nil), byPool: map[string]*poolTypes{}}
	for name, pool := range c.pools {
		seen, all, err := search.Present.Pool(ctx, name)
		if err != nil {
			return nil, err
		}
		s.byPool[name] = &poolTypes{pool: lo.CoalesceOrEmpty(seen, pool), all: all, allowedRivals: map[string][]*cloudprovider.InstanceType{},
			byName: lo.KeyBy(all, func(t *cloudprovider.InstanceType) string { return t.Name })}
	}
	for _, m := range c.fleetNodes {
		s.overlayPrice(m)
	}
	return s, nil
}

// original returns a pod of the scheduler's results as the cluster has it. The scheduler drops terms as it tries a pod.
func (s *simulation) original(pod *corev1.Pod) *corev1.Pod {
	return lo.FindOrElse(s.podsOn[pod.Spec.NodeName], pod, func(p *corev1.Pod) bool { return p.Name == pod.Name && p.Namespace == pod.Namespace })
}

// uncopied lists without the copies that would take most of the time, for code that only reads.
type uncopied struct{ client.Client }

func (c uncopied) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	return c.Client.List(ctx, into, append(slices.Clip(opts), client.UnsafeDisableDeepCopy)...)
}
