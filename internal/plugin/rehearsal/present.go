package rehearsal

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/cloudprovider"
	"sigs.k8s.io/karpenter/pkg/controllers/disruption"
	"sigs.k8s.io/karpenter/pkg/controllers/provisioning"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator/options"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/upstream"
)

// Present answers questions about Karpenter's next step in the cluster as it is. It carries nothing out, so no answer
// bears on another. It is for one goroutine.
type Present struct {
	w *world
	// competing has the pods that look for a place in each of the controller's simulations: pending ones, and those of
	// nodes that are leaving. It lacks the pending pods that have no place as things are, which may be many.
	competing trial
}

// ReadPresent reads the cluster at a moment.
func ReadPresent(ctx context.Context, cluster Cluster, now time.Time) (*Present, error) {
	ctx = withSettings(ctx)
	w, err := readWorld(ctx, cluster, Change{}, now)
	if err != nil {
		return nil, err
	}
	w.asItIs = true
	w.countEndingPods(lo.Must(snapshot.All[corev1.Pod](ctx, cluster.Snapshot)))
	// Karpenter waits for kube-scheduler to give up on a pod.
	w.waiting = lo.Filter(w.waiting, func(p *pod, _ int) bool { return podutils.IsProvisionable(p.Pod) })

	t := trial{pending: w.waiting, leaving: lo.Filter(w.nodes, func(n *node, _ int) bool { return !n.active() && n.object != nil })}
	displaced := moversOf(t.leaving)
	budgets := w.pdbLimits(ctx, displaced)
	t.moving = lo.Filter(displaced, func(p *pod, _ int) bool { return budgets.IsCurrentlyReschedulable(p.Pod, w.clock, snapshot.NoEvents{}) })
	if len(t.pending) > 0 {
		placed := placedBy(w.solve(ctx, t))
		t.pending = lo.Filter(t.pending, func(p *pod, _ int) bool { return lo.HasKey(placed, p.uid) })
	}
	return &Present{w, t}, w.takeError(ctx)
}

// countEndingPods takes from each node the room of the pods that a rehearsal supposes to be gone already.
func (w *world) countEndingPods(all []*corev1.Pod) {
	for _, object := range all {
		if n := w.byName[object.Spec.NodeName]; n != nil && w.pods.byUID[uidOf(object)] == nil && !podutils.IsTerminal(object) {
			resources.SubtractFrom(n.unrequested(), resources.RequestsForPods(object))
			n.room = roomOf(n.free)
		}
	}
}

func placedBy(results scheduler.Results) map[types.UID]*corev1.Pod {
	return lo.KeyBy(slices.Concat(
		lo.FlatMap(results.ExistingNodes, func(n *scheduler.ExistingNode, _ int) []*corev1.Pod { return n.Pods }),
		lo.FlatMap(results.NewNodeClaims, func(c *scheduler.NodeClaim, _ int) []*corev1.Pod { return c.Pods }),
	), func(object *corev1.Pod) types.UID { return object.UID })
}

// takeError lets the next question start afresh, as a bad object should cost only the answers that rest on it.
func (w *world) takeError(ctx context.Context) error {
	err := w.err
	w.err = nil
	return errors.Join(err, ctx.Err())
}

// Pool returns a NodePool as the controller's scheduler gets it, and the instance types of its class. It returns nil for
// one that is not Karpenter's. Neither may be changed.
func (p *Present) Pool(ctx context.Context, name string) (*karpv1.NodePool, []*cloudprovider.InstanceType, error) {
	g := p.w.groups[name]
	if g == nil || g.pool == nil {
		return nil, nil, nil
	}
	all := p.w.catalogueOf(ctx, g).all
	return g.seen, all, p.w.takeError(ctx)
}

// Removal is the question of where the pods of one node would go.
type Removal struct {
	Node string
	// Pods are those of the node's that must move.
	Pods []*corev1.Pod
	// Consolidating keeps them off nodes that are within their consolidateAfter.
	Consolidating bool
	// EveryType is for the rules that count types. Without it, a new node has only the types that no other beats in size
	// and price, and the pools' minValues are left out.
	EveryType bool
}

// Without runs Karpenter's scheduler as its disruption controller does, so the results may have other pods too.
// Their pods have only what the scheduler reads.
func (p *Present) Without(ctx context.Context, r Removal) (scheduler.Results, error) {
	ctx = withSettings(ctx)
	t := p.trialWithout(p.w.byName[r.Node])
	t.consolidating, t.everyType = r.Consolidating, r.EveryType
	t.moving = slices.Concat(p.competing.moving, lo.FilterMap(r.Pods, func(object *corev1.Pod, _ int) (*pod, bool) {
		own := p.w.pods.byUID[uidOf(object)]
		return own, own != nil && own.aim != nil
	}))
	results := p.w.solve(ctx, t)
	return results, p.w.takeError(ctx)
}

func (p *Present) trialWithout(nodes ...*node) trial {
	t := p.w.trialWithout(nodes...)
	t.pending, t.moving, t.leaving = lo.Union(p.competing.pending, t.pending), slices.Concat(p.competing.moving, t.moving), p.competing.leaving
	return t
}

// solve follows upstream's SimulateScheduling, which would leave out the pods that something protects.
func (w *world) solve(ctx context.Context, t trial) (results scheduler.Results) {
	settings := options.FromContext(ctx)
	opts := []scheduler.Options{scheduler.MinValuesPolicy(settings.MinValuesPolicy)}
	if settings.PreferencePolicy == options.PreferencePolicyIgnore {
		opts = append(opts, scheduler.IgnorePreferences)
	}
	if t.consolidating {
		opts = append(opts, scheduler.IsConsolidationSimulation)
	}
	w.ask(ctx, t, func(ctx context.Context, s *scene) (scheduler.Results, error) {
		pods, err := s.provisioner.GetPendingPods(ctx)
		if err != nil {
			return results, err
		}
		pods = append(pods, lo.Map(t.moving, func(p *pod, _ int) *corev1.Pod { return new(p.now(w.prepare(ctx, p))) })...)
		staying := slices.DeleteFunc(slices.Collect(s.state.Nodes()), func(of *state.StateNode) bool {
			return of.MarkedForDeletion() || slices.Contains(t.without, w.nodeOfState(of))
		})
		run, err := s.provisioner.NewScheduler(ctx, pods, staying, nil, opts...)
		if errors.Is(err, provisioning.ErrNodePoolsNotFound) {
			// Karpenter then moves no pod, even to a node that has room.
			results.PodErrors = lo.SliceToMap(pods, func(object *corev1.Pod) (*corev1.Pod, error) { return object, err })
		} else if err == nil {
			results, err = run.Solve(ctx, pods)
		}
		// The caller decides whether a new node is worth a run with every type.
		return scheduler.Results{ExistingNodes: results.ExistingNodes}, err
	})
	return results.TruncateInstanceTypes(ctx, scheduler.MaxInstanceTypes)
}

// mostMergedPods bounds the pods of a Merge, as the time grows with pods times nodes.
const mostMergedPods = 500

// Merge is Karpenter's multi-node consolidation. That sorts the nodes that nothing holds, and tries the first few of
// them together, never any other set.
type Merge struct {
	// Tried names the first nodes in that order, and Beyond the rest that Karpenter looks at, which have too many pods to try.
	Tried, Beyond []string

	present    *Present
	candidates []*disruption.Candidate
	trial      trial
	allowed    map[string]int
}

// Merge finds the nodes that multi-node consolidation would look at. It does not run the scheduler yet.
func (p *Present) Merge(ctx context.Context) (*Merge, error) {
	ctx, w := withSettings(ctx), p.w
	allowed := w.allowances(karpv1.DisruptionReasonUnderutilized)
	m, pods := &Merge{present: p, allowed: allowed.left}, 0
	var tried []*node
	for n, c := range w.mergeable(ctx, allowed, func(*node) bool { return false }) {
		if pods += len(n.movers()); len(tried) >= 2 && pods > mostMergedPods {
			m.Beyond = append(m.Beyond, n.name)
		} else {
			tried, m.Tried, m.candidates = append(tried, n), append(m.Tried, n.name), append(m.candidates, c)
		}
	}
	// A method that finds nothing does not show whether more nodes would have helped, so it gets them all.
	m.trial = p.trialWithout(tried...)
	m.trial.consolidating, m.trial.spare = true, len(w.nodes)
	return m, w.takeError(ctx)
}

// Command has no candidates if Karpenter would merge none of the nodes that are tried.
func (m *Merge) Command(ctx context.Context) (disruption.Command, error) {
	command := m.present.w.command(withSettings(ctx), multiNode, m.trial, m.allowed, m.candidates...)
	return command, m.present.w.takeError(ctx)
}

// MayGoBeyond is false if the pods of the nodes that are tried need several new nodes, as those of more nodes would too.
func (m *Merge) MayGoBeyond(ctx context.Context) (possible bool, err error) {
	ctx, w := withSettings(ctx), m.present.w
	w.ask(ctx, m.trial, func(ctx context.Context, s *scene) (scheduler.Results, error) {
		results, err := upstream.SimulateConsolidation(ctx, s.kube, s.state, s.provisioner, w.clock, snapshot.NoEvents{}, m.candidates...)
		possible = err == nil && len(results.NewNodeClaims) <= 1
		return results, err
	})
	return possible, w.takeError(ctx)
}
