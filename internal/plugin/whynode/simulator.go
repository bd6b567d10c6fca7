package whynode

import (
	"context"
	"errors"
	"fmt"
	"slices"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
	"github.com/plumbline/plumbline/internal/scheduling/zoneids"
	"github.com/plumbline/plumbline/internal/upstream"
)

// simulator runs Karpenter's own scheduler, as its disruption controller does. That controller gives it every node and
// every instance type, which takes a second or more for each node of a large fleet. This one gives it only those that
// can change the outcome: see destinations.go, pooltypes.go, surroundings.go and slimnodes.go.
type simulator struct {
	*cluster
	kube        *runClient
	provider    *runProvider
	provisioner *provisioning.Provisioner
	queue       *disruption.Queue
	// respelling is nil unless the controller treats a zone's name and its ID as one.
	respelling *zoneids.WhatIf

	// active are the nodes that may take pods, and capacity is their sum for each pool.
	active   []*fleetNode
	capacity map[string]corev1.ResourceList
	// competitors look for a place at the same time: pending pods, and those of nodes that are going.
	competitors []*corev1.Pod

	*destinations
	*typePicker
	*unsimulated
	surroundings *surroundings
	slimNodes    *slimNodes
	// merger is nil until a node needs it.
	merger *merger
	// explained counts the pods that were given to the explainer.
	explained int
}

func newSimulator(ctx context.Context, c *cluster) (*simulator, error) {
	s := &simulator{cluster: c, unsimulated: readUnsimulated(ctx, c), provider: &runProvider{}, capacity: map[string]corev1.ResourceList{}}
	// If the controller cannot be seen, the gate is taken to be on, as `why` does for pods.
	if c.Controller.Deployment == "" || c.Controller.ZoneIDTopology {
		s.respelling = zoneids.New(nil, lo.FromSlicePtr(c.fleet.Classes), lo.FromSlicePtr(c.fleet.Pools), zoneids.Survey(lo.FromSlicePtr(c.fleet.Nodes))).WhatIf()
	}
	s.kube = &runClient{Client: s.respelling.Client(c.Snapshot), shared: snapshot.Live(s.respelling.Client(c.Snapshot)), respelling: s.respelling}
	s.provisioner = provisioning.NewProvisioner(s.kube, snapshot.NoEvents{}, s.provider, c.state, s.Clock, nil, nil)
	s.queue = disruption.NewQueue(s.kube, snapshot.NoEvents{}, c.state, s.Clock, s.provisioner)

	var leaving state.StateNodes
	for _, m := range c.fleetNodes {
		if m.state != nil && m.state.MarkedForDeletion() {
			leaving = append(leaving, m.state)
		} else if m.state != nil {
			pool := m.state.Labels()[karpv1.NodePoolLabelKey]
			s.active, s.capacity[pool] = append(s.active, m), resources.MergeInto(s.capacity[pool], m.state.Capacity())
		}
	}
	s.destinations = newDestinations(s.active, c.Clock)
	var err error
	if s.typePicker, err = newTypePicker(ctx, c, s.respelling); err != nil {
		return nil, err
	}
	lo.ForEach(c.fleetNodes, func(m *fleetNode, _ int) { s.overlayPrice(m) })
	s.slimNodes = newSlimNodes(ctx, c, s.daemons)
	s.kube.nodes = lo.SliceToMap(c.fleet.Nodes, func(node *corev1.Node) (string, *corev1.Node) { return node.Name, s.slimNodes.trim(node) })
	if s.surroundings, err = newSurroundings(ctx, c); err != nil {
		return nil, err
	}
	return s, s.findCompetitors(ctx, leaving)
}

// findCompetitors leaves out the pods that have no place as things are. They take nothing from others, and may be many.
func (s *simulator) findCompetitors(ctx context.Context, leaving state.StateNodes) error {
	pending, pendingErr := s.provisioner.GetPendingPods(ctx)
	displaced, displacedErr := leaving.CurrentlyReschedulablePods(ctx, s.kube, s.Clock, snapshot.NoEvents{})
	if err := errors.Join(pendingErr, displacedErr); err != nil || len(pending)+len(displaced) == 0 {
		return err
	}
	s.competitors, pending = s.prepared(ctx, displaced), s.prepared(ctx, pending)
	results, err := s.simulate(ctx, trial{pods: pending})
	placed, hopeless := lo.FilterReject(pending, func(pod *corev1.Pod, _ int) bool { return results.PodErrors[pod] == nil })
	s.competitors, s.kube.hidden = append(s.competitors, placed...), sets.New(lo.Map(hopeless, func(pod *corev1.Pod, _ int) types.UID { return pod.UID })...)
	return err
}

// prepared returns pods as the controller's scheduler gets them: with zone IDs respelled, and its default spreads.
func (s *simulator) prepared(ctx context.Context, pods []*corev1.Pod) []*corev1.Pod {
	return lo.Map(pods, func(pod *corev1.Pod, _ int) *corev1.Pod {
		if zoneids.Mentions(&pod.Spec) {
			pod = pod.DeepCopy()
			s.respelling.Pod(&pod.Spec)
		}
		if len(upstream.DefaultSpreadKeys(ctx)) > 0 {
			pod = new(*pod)
			upstream.AddDefaultSpreads(ctx, s.kube, pod)
		}
		return pod
	})
}

// trial is the question of where pods would go without a node.
type trial struct {
	// without may be nil.
	without *fleetNode
	pods    []*corev1.Pod
	// consolidating keeps the pods off nodes that are within their consolidateAfter.
	consolidating bool
	// price is that of the node. Above it, only the size of a type matters.
	price float64
	// everyType is for the rules that count types. Without it, the pools' minValues are left out.
	everyType bool
}

// simulate starts with few nodes, and adds more until each pod has gone where it would with all of them.
func (s *simulator) simulate(ctx context.Context, t trial) (scheduler.Results, error) {
	t.pods = slices.Concat(s.competitors, t.pods)
	for spare := 1; ; spare *= 6 {
		shortlist := s.shortlist(t, spare)
		results, err := s.solve(ctx, t, shortlist.nodes)
		if err != nil || shortlist.sufficed(results) {
			return results, err
		}
	}
}

func (s *simulator) solve(ctx context.Context, t trial, nodes []*fleetNode) (scheduler.Results, error) {
	s.kube.pools, s.provider.types = nil, map[string][]*cloudprovider.InstanceType{}
	needs := s.needsOf(t.pods)
	for name, m := range s.byPool {
		// The scheduler subtracts from a pool's limits the nodes that it is given, so the others are subtracted here.
		left := remaining(m.pool.Spec.Limits, s.capacity[name], lo.Compact([]*fleetNode{t.without}), name)
		pool := *lo.Ternary(t.everyType, m.pool, m.withoutMinValues)
		pool.Spec.Limits = karpv1.Limits(remaining(karpv1.Limits(left), nil, nodes, name))
		s.kube.pools, s.provider.types[name] = append(s.kube.pools, pool), m.choose(needs, t, left)
		if slices.ContainsFunc(t.pods, podspec.HasClaims) {
			// A node's type tells how many volumes it takes, if its CSINode does not.
			s.provider.types[name] = m.withTypesOf(s.provider.types[name], lo.Map(nodes, func(m *fleetNode, _ int) *state.StateNode { return m.state }))
		}
	}
	settings := options.FromContext(ctx)
	opts := lo.Filter([]scheduler.Options{
		scheduler.MinValuesPolicy(settings.MinValuesPolicy),
		lo.Ternary(settings.PreferencePolicy == options.PreferencePolicyIgnore, scheduler.IgnorePreferences, nil),
		lo.Ternary(t.consolidating, scheduler.IsConsolidationSimulation, nil),
	}, func(option scheduler.Options, _ int) bool { return option != nil })

	around, err := s.surroundings.stateFor(ctx, t.pods)
	if err != nil {
		return scheduler.Results{}, err
	}
	provisioner := provisioning.NewProvisioner(s.kube, snapshot.NoEvents{}, s.provider, around, s.Clock, nil, nil)
	run, err := provisioner.NewScheduler(ctx, t.pods, lo.Map(nodes, func(m *fleetNode, _ int) *state.StateNode { return s.slimNodes.of(m) }), nil, opts...)
	if errors.Is(err, provisioning.ErrNodePoolsNotFound) {
		// Karpenter then moves no pod, even to a node that has room.
		return scheduler.Results{PodErrors: lo.SliceToMap(t.pods, func(pod *corev1.Pod) (*corev1.Pod, error) { return pod, err })}, nil
	} else if err != nil {
		return scheduler.Results{}, fmt.Errorf("making a scheduler: %w", err)
	}
	results, err := run.Solve(ctx, slices.Clone(t.pods))
	s.slimNodes.reset(results)
	return results.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes), err
}

// remaining is the limits less what is used, with the capacity of the pool's nodes among the given ones handed back.
func remaining(limits karpv1.Limits, used corev1.ResourceList, returned []*fleetNode, pool string) corev1.ResourceList {
	if len(limits) == 0 {
		return nil
	}
	left := resources.Subtract(corev1.ResourceList(limits), used)
	for _, m := range returned {
		if m.state.Labels()[karpv1.NodePoolLabelKey] == pool {
			left = resources.MergeInto(left, lo.PickByKeys(m.state.Capacity(), lo.Keys(left)))
		}
	}
	return left
}

// runClient shows the scheduler the pools of one run. It also shares, between runs, the pods and nodes that
// topology spreads count, which would otherwise be copied each time.
type runClient struct {
	client.Client
	shared     client.Reader
	nodes      map[string]*corev1.Node
	pools      []karpv1.NodePool
	respelling *zoneids.WhatIf
	// hidden are the pending pods that have no place as things are.
	hidden sets.Set[types.UID]
}

func (c *runClient) Get(ctx context.Context, key client.ObjectKey, into client.Object, opts ...client.GetOption) error {
	if node, isNode := into.(*corev1.Node); isNode && c.nodes[key.Name] != nil {
		*node = *c.nodes[key.Name]
		return nil
	}
	return c.Client.Get(ctx, key, into, opts...)
}

func (c *runClient) List(ctx context.Context, into client.ObjectList, opts ...client.ListOption) error {
	switch into := into.(type) {
	case *karpv1.NodePoolList:
		into.Items = c.pools
		return nil
	case *corev1.PodList:
		if new(client.ListOptions).ApplyOptions(opts).FieldSelector == nil {
			return c.shared.List(ctx, into, opts...)
		}
		return c.listMovers(ctx, into, opts)
	}
	return c.Client.List(ctx, into, opts...)
}

// listMovers is for the pods of one node, or of none, which Karpenter lists to find them a place.
func (c *runClient) listMovers(ctx context.Context, into *corev1.PodList, opts []client.ListOption) error {
	err := c.Client.List(ctx, into, append(slices.Clip(opts), client.UnsafeDisableDeepCopy)...)
	into.Items = slices.DeleteFunc(into.Items, func(pod corev1.Pod) bool { return c.hidden.Has(pod.UID) })
	for i := range into.Items {
		if spec := &into.Items[i].Spec; zoneids.Mentions(spec) {
			*spec = *spec.DeepCopy()
			c.respelling.Pod(spec)
		}
	}
	return err
}

// ignoreNoPools is for Karpenter's own simulations. With no pool that is Ready, it moves no pod.
func ignoreNoPools(err error) error {
	return lo.Ternary(errors.Is(err, provisioning.ErrNodePoolsNotFound), nil, err)
}

// runProvider serves the instance types of one run. Its embedded interface is nil: nothing else is asked of it.
type runProvider struct {
	cloudprovider.CloudProvider
	types map[string][]*cloudprovider.InstanceType
}

func (p *runProvider) GetInstanceTypes(_ context.Context, pool *karpv1.NodePool) ([]*cloudprovider.InstanceType, error) {
	return p.types[pool.Name], nil
}

func (*runProvider) GetSupportedNodeClasses() []status.Object {
	return []status.Object{&awsv1.EC2NodeClass{}}
}
