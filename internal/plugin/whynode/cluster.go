package whynode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"

	"github.com/plumbline/plumbline/internal/apis"
	picture "github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/prices"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/drift"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/upstream"
)

// cluster is one frozen view, and what has been worked out from it so far.
type cluster struct {
	*picture.Picture
	state *state.Cluster
	now   time.Time
	// allocatesDevices is set if the controller schedules DRA claims, which the simulation never does.
	allocatesDevices bool

	fleet snapshot.Fleet
	pools map[string]*karpv1.NodePool
	// fleetNodes are in the order in which Karpenter's scheduler tries them.
	fleetNodes []*fleetNode
	podsOn     map[string][]*corev1.Pod
	budgets    pdb.Limits
	usage      map[string]nodecause.Usage
	// rolls is by pool.
	rolls map[string]roll

	past   *history.History
	oracle *drift.Oracle
	// simulation is nil until a node needs it.
	simulation *simulation
}

// fleetNode is a NodeClaim, a Node or both.
type fleetNode struct {
	nodecause.Subject
	// state is nil for a claim with no instance.
	state *state.StateNode
	// price is nil if it is not known.
	price       *float64
	priceSource prices.Source
}

// readCluster also returns ctx with the simulation's settings.
func readCluster(ctx context.Context, p *picture.Picture) (context.Context, *cluster, error) {
	settings := *options.FromContext(ctx)
	c := &cluster{Picture: p, oracle: drift.NewOracle(), allocatesDevices: !settings.IgnoreDRARequests}
	settings.IgnoreDRARequests = true
	ctx = options.ToContext(ctx, &settings)
	var err error
	if c.state, err = c.State(ctx); err != nil {
		return ctx, nil, snapshot.ListError("the objects that Karpenter's scheduler reads", err)
	}
	if c.budgets, err = pdb.NewLimits(ctx, c.Snapshot); err != nil {
		return ctx, nil, snapshot.ListError("PodDisruptionBudgets", err)
	}
	if c.fleet, err = c.Fleet(ctx); err != nil {
		return ctx, nil, err
	}
	c.pools = lo.KeyBy(c.fleet.Pools, (*karpv1.NodePool).GetName)
	if _, err = c.Types(ctx); err != nil {
		return ctx, nil, err
	}
	c.now = c.Clock.Now()
	return ctx, c, c.readNodes(ctx)
}

func (c *cluster) readNodes(ctx context.Context) error {
	claims, claimErr := c.Claims(ctx)
	c.readRolls(claims)
	pods, podErr := snapshot.All[corev1.Pod](ctx, c.Snapshot)
	c.podsOn = lo.GroupBy(pods, func(pod *corev1.Pod) string { return pod.Spec.NodeName })
	providerID := func(node *corev1.Node) string { return cmp.Or(node.Spec.ProviderID, node.Name) }
	stateNodes := slices.Collect(c.state.Nodes())
	states, unclaimed := lo.KeyBy(stateNodes, (*state.StateNode).ProviderID), lo.KeyBy(c.fleet.Nodes, providerID)

	add := func(id string, subject nodecause.Subject) {
		m := &fleetNode{Subject: subject, state: states[id]}
		if m.Now = c.now; m.Node != nil {
			m.Pods = c.podsOn[m.Node.Name]
		}
		c.priceNode(m)
		c.fleetNodes = append(c.fleetNodes, m)
	}
	for _, claim := range claims {
		id := claim.Status.ProviderID
		delete(unclaimed, id)
		if apis.IsOthers(claim) {
			add(id, nodecause.Subject{Claim: claim, Node: c.fleet.NodeOf(claim)})
			continue
		}
		add(id, nodecause.Subject{Claim: claim, Pool: c.fleet.PoolOf(claim), Node: c.fleet.NodeOf(claim)})
		// The controller keeps this mark in memory, from when it chooses a node until the replacement is ready.
		if chosenFor(claim) != "" {
			c.state.MarkForDeletion(id)
		}
	}
	for id, node := range unclaimed {
		add(id, nodecause.Subject{Node: node})
	}
	slices.SortFunc(c.fleetNodes, func(a, b *fleetNode) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.name(), b.name()))
	})

	counted, disrupting := upstream.BudgetUsage(stateNodes)
	c.usage = lo.MapValues(counted, func(n int, pool string) nodecause.Usage {
		return nodecause.Usage{Nodes: n, Disrupting: disrupting[pool]}
	})
	return errors.Join(claimErr, podErr)
}

// chosenFor is the reason for which Karpenter has begun to disrupt a claim, or "".
func chosenFor(claim *karpv1.NodeClaim) string {
	condition := nodecause.Condition(claim, karpv1.ConditionTypeDisruptionReason)
	return lo.Ternary(condition.IsTrue(), condition.Reason, "")
}

func (m *fleetNode) rank() int { return lo.Ternary(m.state != nil && m.state.Initialized(), 0, 1) }

// idleCPU is the number of allocatable CPUs that no pod requests.
func (m *fleetNode) idleCPU() float64 {
	if m.state == nil {
		return 0
	}
	return float64(max(new(m.state.Available()).Cpu().MilliValue(), 0)) / 1000
}

// requested is a sentence, for a reader who has seen how little the pods use.
func (m *fleetNode) requested() string {
	if m.state == nil {
		return ""
	}
	all, taken := m.state.Allocatable(), m.state.PodRequests()
	percent := func(name corev1.ResourceName) float64 {
		return 100 * new(taken[name]).AsApproximateFloat64() / max(new(all[name]).AsApproximateFloat64(), 1e-9)
	}
	return fmt.Sprintf("They request %.0f%% of its CPU and %.0f%% of its memory, whatever they use.", percent(corev1.ResourceCPU), percent(corev1.ResourceMemory))
}

func (m *fleetNode) name() string {
	if m.Node != nil {
		return m.Node.Name
	}
	return m.Claim.Name
}

func (m *fleetNode) labels() map[string]string {
	if m.Claim == nil {
		return m.Node.Labels
	}
	return m.Claim.Labels
}

func (m *fleetNode) label(key string) string { return m.labels()[key] }
