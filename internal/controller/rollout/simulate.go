package rollout

// Upstream simulates one candidate for each scheduler that it builds, and has no way to keep pods off a node. So this file
// builds its scheduler once, through the provisioner, and has it solve one candidate's pods after another. What one
// takes is gone for the next. It leans on three things that upstream does not promise, and simulate_test.go fails if they
// change: Solve may be called again, a planned node with no instance types takes no pod, and nor does a full one.

import (
	"context"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/logging"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/scheduling"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/rollout"
	"github.com/plumbline/plumbline/internal/scheduling/proof"
)

// destinations are the nodes that a simulation may put pods on.
type destinations bool

const offDrifted, anywhere destinations = false, true

// simulate returns a command for each candidate whose pods all have a place.
func simulate(ctx context.Context, from proof.Sources, batch []*disruption.Candidate, to destinations) ([]disruption.Command, error) {
	s, err := newSimulation(ctx, from, batch)
	if err != nil {
		return nil, err
	}
	ctx = log.IntoContext(ctx, logging.NopLogger)
	if to == offDrifted {
		s.fill(ctx, func(node *state.StateNode) bool { return s.aboutToGo.Has(node.ProviderID()) })
	}
	// Pods that already need a place come first. The provisioner launches what they lack.
	if results, err := s.solve(ctx, s.bystanders); err != nil || !results.AllNonPendingPodsScheduled() {
		return nil, err
	}
	// The queue waits only for a command's own replacements, so no command may count on another node that is starting.
	s.fill(ctx, func(node *state.StateNode) bool { return !node.Initialized() })
	var commands []disruption.Command
	for i, candidate := range batch {
		results, err := s.solve(ctx, s.pods[i])
		if err != nil {
			return nil, err
		}
		if len(results.PodErrors) == 0 && (len(batch) == 1 || !mayHaveSpilled(candidate, results)) {
			commands = append(commands, disruption.Command{
				Candidates: []*disruption.Candidate{candidate}, Results: results,
				Replacements: lo.Map(results.NewNodeClaims, func(claim *scheduler.NodeClaim, _ int) *disruption.Replacement {
					return &disruption.Replacement{NodeClaim: claim}
				}),
			})
		}
	}
	return commands, nil
}

// mayHaveSpilled tells whether a replacement may be in another pool only because of the rest of the batch. The scheduler
// charges each planned node to its pool's limit as the largest type that it could be.
func mayHaveSpilled(candidate *disruption.Candidate, results scheduler.Results) bool {
	return len(candidate.NodePool.Spec.Limits) > 0 &&
		slices.ContainsFunc(results.NewNodeClaims, func(claim *scheduler.NodeClaim) bool { return claim.NodePoolName != candidate.NodePool.Name })
}

type simulation struct {
	scheduler *scheduler.Scheduler
	nodes     []*scheduler.ExistingNode
	// aboutToGo has the provider IDs of the drifted nodes of the batch's pools, and of every other roll that moves.
	aboutToGo sets.Set[string]
	// bystanders are pending, or on a node that is going. pods has those of each candidate.
	bystanders []*corev1.Pod
	pods       [][]*corev1.Pod
}

func newSimulation(ctx context.Context, from proof.Sources, batch []*disruption.Candidate) (*simulation, error) {
	s, nodes := &simulation{aboutToGo: sets.New[string]()}, from.Cluster.DeepCopyNodes()
	ids, pools := sets.New[string](), sets.New[string]()
	for _, candidate := range batch {
		ids.Insert(candidate.ProviderID())
		pools.Insert(candidate.NodePool.Name)
	}
	staying := lo.Reject(nodes.Active(), func(node *state.StateNode, _ int) bool { return ids.Has(node.ProviderID()) })
	if len(staying)+len(batch) != len(nodes.Active()) {
		return nil, errOvertaken
	}
	for _, node := range staying {
		if node.Node == nil || node.NodeClaim == nil {
			continue
		}
		if apis.HasDriftedTaint(node.Node) || pools.Has(node.Labels()[karpv1.NodePoolLabelKey]) && rollout.Outdated(node.NodeClaim) {
			s.aboutToGo.Insert(node.ProviderID())
		}
		// This is a copy. The scheduler would take the taint for a hard one.
		node.Node.Spec.Taints = slices.DeleteFunc(node.Node.Spec.Taints, apis.IsDriftedTaint)
	}
	moving, err := s.readPods(ctx, from, batch, nodes.Deleting())
	if err != nil {
		return nil, err
	}
	settings := []scheduler.Options{scheduler.MinValuesPolicy(options.FromContext(ctx).MinValuesPolicy)}
	if options.FromContext(ctx).PreferencePolicy == options.PreferencePolicyIgnore {
		settings = append(settings, scheduler.IgnorePreferences)
	}
	ctx = log.IntoContext(ctx, logging.NopLogger)
	if s.scheduler, err = from.Provisioner.NewScheduler(ctx, slices.Concat(s.bystanders, slices.Concat(s.pods...)), staying, moving, settings...); err != nil {
		return nil, fmt.Errorf("building the scheduler: %w", err)
	}
	nothing, err := s.scheduler.Solve(ctx, nil)
	s.nodes = nothing.ExistingNodes
	return s, err
}

// readPods returns the UIDs of the pods that leave a node, whose devices the scheduler may give out again.
func (s *simulation) readPods(ctx context.Context, from proof.Sources, batch []*disruption.Candidate, going state.StateNodes) (sets.Set[types.UID], error) {
	budgets, err := pdb.NewLimits(ctx, from.Kube)
	if err != nil {
		return nil, fmt.Errorf("listing PodDisruptionBudgets: %w", err)
	}
	if s.bystanders, err = from.Provisioner.GetPendingPods(ctx); err != nil {
		return nil, fmt.Errorf("listing pending pods: %w", err)
	}
	moving := sets.New[types.UID]()
	for i, node := range slices.Concat(lo.Map(batch, func(c *disruption.Candidate, _ int) *state.StateNode { return c.StateNode }), going) {
		pods, err := node.Pods(ctx, from.Kube)
		if client.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("listing the pods of %s: %w", node.Name(), err)
		}
		pods = lo.Filter(pods, func(pod *corev1.Pod, _ int) bool {
			return budgets.IsCurrentlyReschedulable(pod, from.Clock, from.Recorder)
		})
		moving.Insert(lo.Map(pods, func(pod *corev1.Pod, _ int) types.UID { return pod.UID })...)
		if i < len(batch) {
			s.pods = append(s.pods, pods)
		} else {
			s.bystanders = append(s.bystanders, pods...)
		}
	}
	return moving, nil
}

// fill leaves some nodes no room. They still count towards limits and topology, and no toleration gets around it.
func (s *simulation) fill(ctx context.Context, matches func(*state.StateNode) bool) {
	everything := &scheduler.PodData{Requests: corev1.ResourceList{corev1.ResourcePods: *resource.NewQuantity(math.MaxInt32, resource.DecimalSI)}}
	for _, node := range s.nodes {
		if matches(node.StateNode) {
			// No selector matches a pod that is in no namespace.
			node.Add(ctx, &corev1.Pod{}, everything, scheduling.NewRequirements(), nil, nil)
			node.Pods = nil
		}
	}
}

// solve returns only what these pods took. The nodes that it plans are closed to later pods, so that each candidate
// gets a replacement of about its own size, as from upstream, and not a share of a huge one.
func (s *simulation) solve(ctx context.Context, pods []*corev1.Pod) (scheduler.Results, error) {
	all, err := s.scheduler.Solve(ctx, pods)
	if err != nil {
		return scheduler.Results{}, fmt.Errorf("scheduling pods: %w", err)
	}
	own := scheduler.Results{PodErrors: all.PodErrors}
	for _, node := range all.ExistingNodes {
		if len(node.Pods) > 0 {
			own.ExistingNodes, node.Pods = append(own.ExistingNodes, new(*node)), nil
		}
	}
	for _, claim := range all.NewNodeClaims {
		if len(claim.InstanceTypeOptions) > 0 {
			own.NewNodeClaims = append(own.NewNodeClaims, new(*claim))
			claim.InstanceTypeOptions, claim.Requirements = nil, maps.Clone(claim.Requirements)
		}
	}
	return own.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes), nil
}
