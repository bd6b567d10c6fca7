package rehearsal

import (
	"cmp"
	"context"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	scheduler "sigs.k8s.io/karpenter/pkg/controllers/provisioning/scheduling"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
)

// batchSize bounds the pods that are scheduled at once, as the time grows with pods times nodes.
const batchSize = 500

// provision finds places for the pods that wait, and for those of nodes that are being drained.
func (w *world) provision(ctx context.Context) {
	pods := lo.Filter(w.stillWaiting(), func(p *pod, _ int) bool { return p.tried < w.versionOf(p.aim) })
	draining := lo.Filter(w.nodes, func(n *node, _ int) bool {
		return n.leaving != "" && !n.gone && n.group.version > 0 && n.drained < w.version(n)
	})
	for _, n := range draining {
		pods = append(pods, lo.Filter(n.movers(), func(p *pod, _ int) bool { return w.mayEvict(ctx, p) })...)
	}
	launched := w.launched
	stuck := w.place(ctx, pods)
	if ctx.Err() != nil {
		return
	}
	for _, p := range stuck {
		// A drain does not wait for a place. But each pod that finds none leaves its budget with less.
		if p.node != nil && w.mayEvict(ctx, p) {
			w.evict(p)
		}
	}
	for _, p := range stuck {
		// A claim may be let go in a pool that the pod cannot use. And a launch settles what the scheduler had to leave
		// open, such as a node's zone and how much of a limit it takes, so the next batch may have a place for the pod.
		if p.barred == "" && w.launched == launched {
			p.tried = w.tick
		}
	}
	for _, n := range draining {
		if n.drained = w.tick; len(n.movers()) == 0 {
			w.removeNode(n)
		} else {
			w.setAlarm(n.group, n.name, w.holdOn(ctx, n).until)
		}
	}
	for _, p := range stuck {
		w.preemptFor(ctx, p)
	}
	if w.launched > launched {
		w.clock.Step(w.boot)
	}
}

// place does what kube-scheduler and then Karpenter would for pods with no node, and returns those that are left.
func (w *world) place(ctx context.Context, pods []*pod) (stuck []*pod) {
	// kube-scheduler has the first word, and its order is by priority.
	slices.SortStableFunc(pods, func(a, b *pod) int { return cmp.Compare(priority(b), priority(a)) })
	pods, barred := w.checkClaims(ctx, pods)
	pods = w.inBatches(ctx, pods, true)
	pods, stuck = lo.FilterReject(pods, func(p *pod, _ int) bool { return slices.ContainsFunc(p.aim.pools, (*group).provisions) })
	// Karpenter takes the largest first. Pods that can use the same pools are kept together, as they may share nodes.
	first := func(p *pod) string { return p.aim.pools[0].name }
	slices.SortStableFunc(pods, func(a, b *pod) int {
		return cmp.Or(cmp.Compare(first(a), first(b)), cmp.Compare(roomOf(b.requests()).milliCPU, roomOf(a.requests()).milliCPU))
	})
	return slices.Concat(barred, stuck, w.inBatches(ctx, pods, false))
}

// inBatches returns the pods that get no place. Once a whole batch of one shape has got none, no more of it are tried.
func (w *world) inBatches(ctx context.Context, pods []*pod, binding bool) (left []*pod) {
	hopeless := map[string]bool{}
	for len(pods) > 0 && ctx.Err() == nil {
		t := trial{binding: binding}
		for ; len(pods) > 0 && len(t.pending) < batchSize; pods = pods[1:] {
			if p := pods[0]; len(hopeless) > 0 && hopeless[p.shapeKey()] || binding && !w.anyRoomFor(ctx, t, p) {
				left = append(left, p)
			} else {
				t.pending = append(t.pending, p)
			}
		}
		if len(t.pending) == 0 {
			break
		}
		before := lo.Map(t.pending, func(p *pod, _ int) *node { return p.node })
		w.schedule(ctx, t)
		failed, placed := lo.FilterReject(t.pending, func(p *pod, i int) bool { return p.node == before[i] })
		if left = append(left, failed...); len(pods) > 0 && len(failed) > 0 {
			for _, shape := range lo.Without(lo.Map(failed, shapeOf), lo.Map(placed, shapeOf)...) {
				hopeless[shape] = true
			}
		}
	}
	return append(left, pods...)
}

func shapeOf(p *pod, _ int) string { return p.shapeKey() }

func (p *pod) shapeKey() string {
	if p.shape == "" {
		p.shape = podcause.Shape(p.Pod)
	}
	return p.shape
}

func (w *world) anyRoomFor(ctx context.Context, t trial, p *pod) bool {
	wanted := roomOf(p.requests())
	return slices.ContainsFunc(w.look(p.aim).hosts, func(n *node) bool { return w.mayTake(ctx, t, n, p, wanted) })
}

// schedule runs upstream's provisioner, and carries out what it finds. With no pool to launch from, its scheduler
// stands in for kube-scheduler: it has the same hard rules, and counts only the domains that have nodes.
func (w *world) schedule(ctx context.Context, t trial) {
	var (
		last    *scene
		results scheduler.Results
	)
	w.ask(ctx, t, func(ctx context.Context, s *scene) (_ scheduler.Results, err error) {
		if last = s; !t.binding {
			results, err = s.provisioner.Schedule(ctx)
			return results, err
		}
		// The provisioner would pass over the pods that ask for nodes other than Karpenter's.
		pods := lo.Map(t.pending, func(p *pod, _ int) *corev1.Pod { return new(pending(p.now(p.prepared))) })
		run, err := s.provisioner.NewScheduler(ctx, pods, slices.Collect(s.state.Nodes()), nil)
		if err == nil {
			results, err = run.Solve(ctx, pods)
		}
		return results, err
	})
	if ctx.Err() == nil {
		w.carryOut(ctx, results, w.packed(ctx, last, results))
	}
}

// carryOut launches the claims, and moves each pod to where the scheduler has put it.
func (w *world) carryOut(ctx context.Context, results scheduler.Results, claims []*scheduler.NodeClaim) {
	moveAll := func(pods []*corev1.Pod, to *node) {
		for _, placed := range pods {
			// Under a grace period, Karpenter also finds places for pods that may not be evicted yet.
			if p := w.pods.byUID[placed.UID]; to != nil && (p.node == nil || p.node.deadline().IsZero() || w.mayEvict(ctx, p)) {
				w.move(p, to)
				w.provideVolumes(ctx, p)
			}
		}
	}
	for _, existing := range results.ExistingNodes {
		moveAll(existing.Pods, w.nodeOfState(existing.StateNode))
	}
	for _, claim := range claims {
		moveAll(claim.Pods, w.launch(ctx, &claim.NodeClaimTemplate))
	}
}

// preemptFor lets a pod that has found no place take that of less important ones, once.
func (w *world) preemptFor(ctx context.Context, p *pod) {
	if p.node != nil || p.preempted || p.barred != "" || ctx.Err() != nil {
		return
	}
	p.preempted = true
	among := lo.Filter(w.look(p.aim).hosts, func(n *node, _ int) bool {
		return n.active() && n.initialized() && w.zoneSuitsVolumes(ctx, p, n.machine.Zone)
	})
	if w.preempt(p, among) {
		w.schedule(ctx, trial{pending: []*pod{p}, binding: true})
	}
}
