package rehearsal

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/scheduling/podspec"
)

// shortLife is the expireAfter, or the max-age, up to which a pool is said never to rest.
const shortLife = time.Hour

// outcome uses the world up: to find the pods that would be stranded later, it plays on.
func (w *world) outcome(ctx context.Context) (Outcome, error) {
	o := Outcome{Duration: w.done.Sub(w.start), Played: lo.Compact(sets.List(w.played())), Restless: w.restless(), Assumed: sets.List(w.assumed), End: w.end(),
		Used: lo.SliceToMap(w.pools, func(g *group) (string, corev1.ResourceList) { return g.name, g.used.DeepCopy() })}
	for _, n := range w.nodes {
		if n.claim != nil && !n.isNew {
			o.Today.add(n.machine)
		}
		if n.claim != nil && !n.gone {
			if o.Bill.add(n.machine); n.isNew {
				o.Come = append(o.Come, n.machine)
			}
		}
	}
	o.Relieved, o.Stopped = w.fatesOfPods()
	o.Unsettled = sets.List(w.unsettled())
	due := w.due()
	// A node whose drain is held up is on its way all the same.
	leaving := lo.Filter(due, func(n *node, _ int) bool { return n.leaving != "" && !n.isNew })
	o.Gone = lo.Map(slices.Concat(w.departed, leaving), func(n *node, _ int) Departure { return w.departure(n) })
	if w.atRest {
		for _, n := range due {
			n.held = new(w.finalHold(ctx, n))
		}
		o.Stranded = slices.Concat(w.strandedNow(), w.tryPassing(ctx))
		leftAs := lo.Map(due, func(n *node, _ int) Cause { return n.leaving })
		o.Stranded = append(o.Stranded, w.strandedBehind(ctx, due)...)
		for i, n := range due {
			n.leaving = leftAs[i]
		}
		o.Stalls = w.stalls()
	}
	if !w.atRest || ctx.Err() != nil {
		o.Unfinished, o.Stranded, o.Stalls = lo.CoalesceSliceOrEmpty(o.Played, lo.Map(w.pools, func(g *group, _ int) string { return g.name })), nil, nil
	}
	slices.SortStableFunc(o.Stranded, func(a, b Stranded) int {
		return cmp.Or(cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.Pod.Name, b.Pod.Name))
	})
	return o, w.err
}

func (w *world) fatesOfPods() (relieved, stopped sets.Set[types.UID]) {
	relieved, stopped = sets.New[types.UID](), sets.New[types.UID]()
	for uid, p := range w.pods.byUID {
		switch {
		case !p.today:
		case p.from == nil:
			if p.node != nil || !p.exists {
				relieved.Insert(uid)
			}
		case (p.node != p.from || p.started != nil) && (p.aim != nil || !p.from.gone):
			stopped.Insert(uid)
		}
	}
	return relieved, stopped
}

func (b *Bill) add(m Machine) {
	if b.Hourly += m.Hourly; m.Source == "" {
		b.Unpriced++
	}
}

func (w *world) departure(n *node) Departure {
	d := Departure{NodeClaim: n.claim.Name, Machine: n.machine, Cause: n.leaving, Held: !n.gone}
	var successors []*node
	for _, p := range lo.Uniq(n.evicted) {
		if d.Pods = append(d.Pods, p.Pod); p.node != nil && p.node.isNew {
			successors = append(successors, p.node)
		}
	}
	d.Successors = lo.Map(lo.Uniq(successors), func(n *node, _ int) Machine { return n.machine })
	return d
}

func (w *world) restless() map[string]string {
	why := map[string]string{}
	for _, g := range w.pools {
		age, _ := apis.MaxAgeOf(g.pool)
		switch life := g.pool.Spec.Template.Spec.ExpireAfter.Duration; {
		case g.restless:
			why[g.name] = "consolidation keeps replacing its nodes with nodes like them"
		case g.version > 0 && len(g.nodes) > 0 && life != nil && *life <= shortLife:
			why[g.name] = fmt.Sprintf("each of its new nodes expires after %s", duration.HumanDuration(*life))
		case w.cluster.Rollouts && len(g.nodes) > 0 && age > 0 && age <= shortLife:
			why[g.name] = fmt.Sprintf("each of its nodes drifts at an age of %s", duration.HumanDuration(age))
		}
	}
	return why
}

// strandedNow returns the pods that wait, and those that their workloads hold back for them.
func (w *world) strandedNow() []Stranded {
	stranded := w.strandedAmong(w.stillWaiting(), Pending)
	for _, r := range w.rollouts {
		stranded = w.withHeldBack(stranded, r)
	}
	for _, p := range slices.Concat(w.waitingDaemons, w.unmadeDaemons) {
		if p.target.active() && p.target.group.version > 0 {
			stranded = append(stranded, strandedDaemon(p))
		}
	}
	return stranded
}

func strandedDaemon(p *pod) Stranded {
	own, _ := daemonSetOf(p.Pod)
	fit := fitOn(p, p.target, lo.Filter(p.target.pods, func(other *pod, _ int) bool { return (&daemon{key: own}).owns(other) }))
	lacks := map[podspec.Filter]string{podspec.Room: string(fit.Resource), podspec.Ports: "host ports"}[fit.Filter]
	return Stranded{Pod: p.Pod, State: lo.Ternary(p.exists, Pending, Unmade), Node: p.target.name, Lacks: cmp.Or(lacks, "room")}
}

// strandedAmong leaves out the pods for which another provider's pool, such as EKS Auto Mode's, may launch a node.
func (w *world) strandedAmong(pods []*pod, state PodState) []Stranded {
	return lo.FilterMap(pods, func(p *pod, _ int) (Stranded, bool) {
		return Stranded{Pod: p.Pod, State: state, Barred: p.barred}, w.hasNoPlace(p)
	})
}

// tryPassing gives each passing workload the cluster to itself.
func (w *world) tryPassing(ctx context.Context) (stranded []Stranded) {
	for _, r := range w.passing {
		known, pods := len(w.nodes), lo.Filter(r.unmade, func(p *pod, _ int) bool { return p.aim != nil })
		w.drop(slices.Concat(r.dropped, r.old)...)
		for _, p := range pods {
			p.exists = true
		}
		stranded = append(stranded, w.strandedAmong(w.place(ctx, pods), Pending)...)
		w.drop(pods...)
		for _, n := range w.nodes[known:] {
			w.lose(n, Emptiness)
		}
	}
	return stranded
}

// strandedBehind returns the pods that would have no place if the nodes that are held up went after all. It also names
// such a pod as what holds its node.
func (w *world) strandedBehind(ctx context.Context, held []*node) []Stranded {
	on := map[*pod]*node{}
	var pods []*pod
	for _, n := range held {
		for _, p := range n.movers() {
			on[p], pods = n, append(pods, p)
		}
		w.lose(n, Drift)
	}
	w.keepReplicas(ctx)
	stuck := w.place(ctx, pods)
	for _, p := range slices.Backward(stuck) {
		if on[p].held.kind == ByPod {
			on[p].held.source = diagnose.Pod(p.Pod).At("spec")
		}
	}
	return w.strandedAmong(stuck, Running)
}
