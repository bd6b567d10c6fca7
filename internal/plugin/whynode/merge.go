package whynode

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/upstream"
)

const (
	// mergeWindow is how many nodes Karpenter's multi-node consolidation looks at.
	mergeWindow = 101
	// mostMergedPods bounds the pods that are simulated at once, as the time grows with pods times nodes.
	mostMergedPods = 500
)

// merger runs Karpenter's multi-node consolidation, which may remove a node that would stay if judged alone. That
// method sorts the nodes that nothing holds, and tries the first few of them together, never any other set.
type merger struct {
	*simulator
	// tried are the first nodes in that order, and beyond are the rest of the window, which have too many pods to try.
	tried, beyond []*disruption.Candidate
	// command and roomForMore are nil until a node needs them.
	command     *disruption.Command
	roomForMore *bool
}

func newMerger(ctx context.Context, s *simulator) *merger {
	method := s.multiNode()
	candidates := lo.FilterMap(s.active, func(m *fleetNode, _ int) (*disruption.Candidate, bool) {
		if m.Pool == nil {
			return nil, false
		}
		candidate, err := s.candidate(ctx, m, false, false)
		return candidate, err == nil && method.ShouldDisrupt(ctx, candidate)
	})
	slices.SortStableFunc(candidates, func(a, b *disruption.Candidate) int { return cmp.Compare(b.SavingsRatio(), a.SavingsRatio()) })
	left := s.allowances()
	window := lo.Slice(lo.Filter(candidates, func(c *disruption.Candidate, _ int) bool {
		left[c.NodePool.Name]--
		return left[c.NodePool.Name] >= 0
	}), 0, mergeWindow)

	g, pods := &merger{simulator: s}, 0
	g.tried, g.beyond = lo.FilterReject(window, func(c *disruption.Candidate, i int) bool {
		pods += len(s.movable(c))
		return i < 2 || pods <= mostMergedPods
	})
	return g
}

func (s *simulator) multiNode() *disruption.MultiNodeConsolidation {
	shared := disruption.MakeConsolidation(s.Clock, s.state, s.kube, s.provisioner, s.provider, snapshot.NoEvents{}, s.queue)
	return disruption.NewMultiNodeConsolidation(shared, disruption.WithValidator(atOnce{}))
}

// atOnce stands for Karpenter's second look at a command, 15 seconds later. A snapshot does not change.
type atOnce struct{}

func (atOnce) Validate(_ context.Context, command disruption.Command, _ time.Duration) (disruption.Command, error) {
	return command, nil
}

// allowances are how many more nodes of each pool may be consolidated now.
func (s *simulator) allowances() map[string]int {
	return lo.MapValues(s.pools, func(pool *karpv1.NodePool, name string) int {
		return max(budgets.Allowed(pool, s.usage[name].Nodes, karpv1.DisruptionReasonUnderutilized, s.now).Nodes-s.usage[name].Disrupting, 0)
	})
}

func (s *simulator) movable(c *disruption.Candidate) []*corev1.Pod {
	return lo.Filter(s.podsOn[c.Name()], func(pod *corev1.Pod, _ int) bool { return podutils.IsReschedulable(pod) })
}

// reconsider is for a node that nothing holds, and that stays if judged alone. The verdict of a merge is left unknown,
// since the order turns on prices, and on chance among equals.
func (g *merger) reconsider(ctx context.Context, m *fleetNode, alone move) (move, error) {
	isOwn := func(c *disruption.Candidate) bool { return c.Name() == m.name() }
	var message string
	switch {
	case slices.ContainsFunc(g.tried, isOwn):
		command, err := g.merge(ctx)
		if err != nil || !slices.ContainsFunc(command.Candidates, isOwn) {
			return alone, err
		}
		others := lo.Map(lo.Reject(command.Candidates, func(c *disruption.Candidate, _ int) bool { return isOwn(c) }), func(c *disruption.Candidate, _ int) string { return c.Name() })
		message = "It would remove this one together with " + nodecause.Some(slices.Sorted(slices.Values(others)))
		if len(command.Replacements) > 0 {
			message += ", for one as cheap as " + command.Replacements[0].InstanceTypeOptions[0].Name
		}
		message += ". Which nodes it tries together turns on their prices, and on chance among equals."
	case slices.ContainsFunc(g.beyond, isOwn):
		if possible, err := g.hasRoomForMore(ctx); err != nil || !possible {
			return alone, err
		}
		message = fmt.Sprintf("It would try this one with at least %d others, which is more than is simulated here.", len(g.tried))
	default:
		return alone, nil
	}
	found := undecided(nodecause.MayMerge, nodecause.OfClaim(m.Claim, ""), "Alone it would stay, but Karpenter also merges nodes. %s", message)
	found.reasons = append(found.reasons, alone.reasons...)
	return found, nil
}

// merge has no candidates if Karpenter finds none to merge.
func (g *merger) merge(ctx context.Context) (*disruption.Command, error) {
	if g.command != nil {
		return g.command, nil
	}
	g.stage(ctx)
	method := g.multiNode()
	method.SetNodePoolTotals(lo.MapValues(g.pools, func(pool *karpv1.NodePool, _ string) disruption.NodePoolTotals {
		totals, _ := g.totals(pool)
		return totals
	}))
	commands, err := method.ComputeCommands(ctx, g.allowances(), slices.Clone(g.tried)...)
	g.command = new(lo.FirstOrEmpty(commands))
	return g.command, ignoreNoPools(err)
}

// hasRoomForMore is false if the pods of the nodes that are tried need several new nodes, as those of more nodes would too.
func (g *merger) hasRoomForMore(ctx context.Context) (bool, error) {
	if g.roomForMore != nil {
		return *g.roomForMore, nil
	}
	g.stage(ctx)
	results, err := upstream.SimulateConsolidation(ctx, g.kube, g.state, g.provisioner, g.Clock, snapshot.NoEvents{}, g.tried...)
	g.roomForMore = new(err == nil && len(results.NewNodeClaims) <= 1)
	return *g.roomForMore, ignoreNoPools(err)
}

// stage sets the pools and types that Karpenter's simulation sees. It is given every node.
func (g *merger) stage(ctx context.Context) {
	pods := slices.Concat(g.competitors, g.prepared(ctx, lo.FlatMap(g.tried, func(c *disruption.Candidate, _ int) []*corev1.Pod { return g.movable(c) })))
	needs, own := g.needsOf(pods), lo.Map(g.tried, func(c *disruption.Candidate, _ int) *state.StateNode { return c.StateNode })
	g.kube.pools, g.provider.types = nil, map[string][]*cloudprovider.InstanceType{}
	for name, m := range g.byPool {
		// What is left of a limit differs with each set of nodes, so one that is near needs every type, as minValues does.
		every := apis.Requirements(m.pool).HasMinValues() || len(m.binding(remaining(m.pool.Spec.Limits, g.capacity[name], nil, name))) > 0
		types := m.choose(needs, trial{pods: pods, price: math.Inf(1), everyType: every}, nil)
		// Karpenter does not merge nodes into one of their own types, which it must see to tell.
		g.kube.pools, g.provider.types[name] = append(g.kube.pools, *m.pool), m.withTypesOf(types, own)
	}
}
