// Package proof spares upstream's consolidation the work that cannot change what it decides. [Survey.Keeps]
// proves, for most nodes of a settled fleet, that a simulation would find nothing. [Survey.Narrow] gives the simulations
// that remain a smaller catalogue. Neither ever makes a command. designs/consolidation.md says why each is safe, and the
// differential test in test/fastpath fails when upstream changes under them.
package proof

import (
	"context"
	"fmt"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/events"
	nodepoolutils "sigs.k8s.io/karpenter/pkg/utils/nodepool"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/upstream"
)

// Sources are what upstream's disruption controller is built from.
type Sources struct {
	Clock       clock.Clock
	Kube        client.Client
	Cluster     *state.Cluster
	Provisioner *provisioning.Provisioner
	// Provider is the provisioner's too, and is decorated by [WithNarrowing].
	Provider cloudprovider.CloudProvider
	Recorder events.Recorder
}

// A Survey is what the simulations of one moment have in common. It is for one goroutine.
type Survey struct {
	Sources
	budgets pdb.Limits
	pools   []*pool
	daemons []daemon
	// bystanders are in every simulation, beside the candidates' pods: pending pods, and those of nodes that are going.
	bystanders []*demand
	// active are the nodes that are not going.
	active            state.StateNodes
	addDefaultSpreads func(context.Context, []*corev1.Pod)

	placements map[string]*placement
	hosts      *hosts
	catalogue  *catalogue
	// census is nil until a proof needs it.
	census *census
}

// NewSurvey reads the cluster.
func NewSurvey(ctx context.Context, from Sources) (*Survey, error) {
	s := &Survey{Sources: from, placements: map[string]*placement{}, addDefaultSpreads: upstream.NewSpreadDefaulter(from.Kube)}
	pools, err := nodepoolutils.ListManaged(ctx, s.Kube, s.Provider)
	if err != nil {
		return nil, fmt.Errorf("listing NodePools: %w", err)
	}
	pools = lo.Filter(pools, func(p *karpv1.NodePool, _ int) bool { return launches(p) })
	s.pools = lo.Map(pools, func(p *karpv1.NodePool, _ int) *pool { return newPool(p) })
	if s.budgets, err = pdb.NewLimits(ctx, s.Kube); err != nil {
		return nil, fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	if s.daemons, err = readDaemons(ctx, from); err != nil {
		return nil, err
	}
	nodes := s.Cluster.DeepCopyNodes()
	if s.bystanders, err = s.readBystanders(ctx, nodes); err != nil {
		return nil, err
	}
	s.active = nodes.Active()
	s.hosts = newHosts(from, s.active, pools)
	s.catalogue = newCatalogue(ctx, s, nodes)
	return s, nil
}

func (s *Survey) readBystanders(ctx context.Context, nodes state.StateNodes) ([]*demand, error) {
	pending, err := s.Provisioner.GetPendingPods(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing pending pods: %w", err)
	}
	leaving, err := nodes.Deleting().CurrentlyReschedulablePods(ctx, s.Kube, s.Clock, s.Recorder)
	if err != nil {
		return nil, fmt.Errorf("listing the pods of nodes that are going: %w", err)
	}
	return s.demandsOf(ctx, append(pending, leaving...))
}

// Pods are those that must find a place if some nodes go.
type Pods struct {
	demands []*demand
	// unsure has the labels that a node may lack and still be taken for a pod that asks for them. See [placement.unsure].
	unsure sets.Set[string]
}

// PodsOf reads the pods that a simulation would move off the candidates.
func (s *Survey) PodsOf(ctx context.Context, candidates ...*disruption.Candidate) (Pods, error) {
	var pods []*corev1.Pod
	for _, candidate := range candidates {
		var list corev1.PodList
		if err := s.Kube.List(ctx, &list, client.MatchingFields{"spec.nodeName": candidate.Node.Name}, client.UnsafeDisableDeepCopy); err != nil {
			return Pods{}, fmt.Errorf("listing the pods of %s: %w", candidate.Name(), err)
		}
		pods = append(pods, lo.Filter(lo.ToSlicePtr(list.Items), func(pod *corev1.Pod, _ int) bool {
			return s.budgets.IsCurrentlyReschedulable(pod, s.Clock, s.Recorder)
		})...)
	}
	demands, err := s.demandsOf(ctx, pods)
	unsure := sets.New[string]()
	for _, group := range [][]*demand{demands, s.bystanders} {
		for _, d := range group {
			d.addUnsure(unsure)
		}
	}
	return Pods{demands, unsure}, err
}
