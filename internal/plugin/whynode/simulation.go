package whynode

import (
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/rehearsal"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// simulation asks the rehearsal where a node's pods would go, and words what follows from that.
type simulation struct {
	*cluster
	*unsimulated
	present *rehearsal.Present
	queue   *disruption.Queue
	byPool  map[string]*poolTypes

	// shapes is by pod. stops has, by shape, the filter that stops such a pod at each of the fleet's nodes.
	shapes map[types.UID]string
	stops  map[string][]podspec.Filter
	// merger is nil until a node needs it.
	merger *merger
	// explained counts the pods that were given to the explainer.
	explained int
}

// trial is the question of where pods would go without a node.
type trial struct {
	rehearsal.Removal
	without *fleetNode
	// price is that of the node.
	price float64
}

func newSimulation(ctx context.Context, c *cluster) (*simulation, error) {
	present, err := rehearsal.ReadPresent(ctx, rehearsal.Cluster{Snapshot: c.Snapshot, Types: c.InStock, Price: c.Price, ZoneIDTopology: c.Controller.AssumedZoneIDTopology()}, c.now)
	if err != nil {
		return nil, err
	}
	s := &simulation{cluster: c, unsimulated: readUnsimulated(ctx, c), present: present, queue: disruption.NewQueue(nil, nil, nil, nil, nil),
		byPool: map[string]*poolTypes{}, shapes: map[types.UID]string{}, stops: map[string][]podspec.Filter{}}
	for name, pool := range c.pools {
		seen, all, err := present.Pool(ctx, name)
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

func (s *simulation) shapeOf(pod *corev1.Pod) string {
	if s.shapes[pod.UID] == "" {
		s.shapes[pod.UID] = podcause.Shape(s.original(pod))
	}
	return s.shapes[pod.UID]
}

// uncopied lists without the copies that would take most of the time, for code that only reads.
type uncopied struct{ client.Client }

func (c uncopied) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	return c.Client.List(ctx, into, append(slices.Clip(opts), client.UnsafeDisableDeepCopy)...)
}
