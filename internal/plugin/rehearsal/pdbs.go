package rehearsal

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/karpenter/pkg/utils/pdb"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/plumbline/plumbline/internal/diagnose"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
)

// usualStart is the age up to which a pod that is not Ready is taken to become so.
const usualStart = 5 * time.Minute

// disruptionBudget is a PodDisruptionBudget. Its status is worked out from the pods that have nodes.
type disruptionBudget struct {
	*policyv1.PodDisruptionBudget
	selector labels.Selector
	// live is set if its status is the cluster's.
	live bool
	// offset is what that count misses, such as pods that never become Ready. It is nil until it is needed.
	offset *int
	// starting counts its pods that are taken to become Ready.
	starting int
}

func (w *world) readPDBs(live []*policyv1.PodDisruptionBudget, changed map[types.NamespacedName]*policyv1.PodDisruptionBudget) {
	w.pdbs = map[string][]*disruptionBudget{}
	all := edited(lo.KeyBy(live, func(b *policyv1.PodDisruptionBudget) types.NamespacedName { return client.ObjectKeyFromObject(b) }), changed)
	bad := func(key types.NamespacedName) {
		w.badPDB = &diagnose.Object{Kind: budgets.KindPDB, Namespace: key.Namespace, Name: key.Name}
	}
	for _, key := range keysInOrder(all) {
		if selector, err := metav1.LabelSelectorAsSelector(all[key].Spec.Selector); err != nil {
			bad(key)
		} else {
			w.pdbs[key.Namespace] = append(w.pdbs[key.Namespace], &disruptionBudget{PodDisruptionBudget: all[key], selector: selector, live: !lo.HasKey(changed, key)})
		}
	}
	for _, unusable := range w.cluster.Snapshot.Unusable(&policyv1.PodDisruptionBudget{}) {
		if key := (types.NamespacedName{Namespace: unusable.Namespace, Name: unusable.Name}); !lo.HasKey(changed, key) {
			bad(key)
		}
	}
}

// stirUnder stirs the pools of the pods that a changed budget may have held, or may now hold.
func (w *world) stirUnder(ctx context.Context, changed map[types.NamespacedName]*policyv1.PodDisruptionBudget) {
	for _, key := range keysInOrder(changed) {
		live := &policyv1.PodDisruptionBudget{}
		_ = w.cluster.Snapshot.Get(ctx, key, live) // A new one has held no pod.
		for _, p := range slices.Concat(w.podsUnder(key.Namespace, live), w.podsUnder(key.Namespace, changed[key])) {
			if p.node != nil && p.aim != nil {
				w.stir(p.node.group)
			}
		}
	}
	// One that cannot be read holds every node.
	for _, bad := range w.cluster.Snapshot.Unusable(&policyv1.PodDisruptionBudget{}) {
		if lo.HasKey(changed, types.NamespacedName{Namespace: bad.Namespace, Name: bad.Name}) {
			lo.ForEach(w.pools, func(g *group, _ int) { w.stir(g) })
		}
	}
}

func (w *world) podsUnder(namespace string, budget *policyv1.PodDisruptionBudget) []*pod {
	selector, err := metav1.LabelSelectorAsSelector(lo.FromPtr(budget).Spec.Selector)
	if err != nil {
		selector = labels.Everything()
	}
	return w.pods.selected(namespace, selector)
}

// slack is how many more pods could be down. It is negative if too many are.
func (b *disruptionBudget) slack(expected, healthy int) int {
	// The API server takes no value that fails to scale.
	switch spec := b.Spec; {
	case spec.MaxUnavailable != nil:
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, expected, true)
		return healthy - max(expected-unavailable, 0)
	case spec.MinAvailable != nil:
		available, _ := intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, expected, true)
		return healthy - available
	}
	return healthy
}

func (w *world) allowedBy(b *disruptionBudget) int {
	if w.asItIs {
		return int(b.Status.DisruptionsAllowed)
	}
	pods := w.pods.selected(b.Namespace, b.selector)
	if b.offset == nil {
		b.offset = new(w.offsetOf(b, lo.Filter(pods, func(p *pod, _ int) bool { return p.today })))
	}
	return max(b.slack(lo.CountBy(pods, func(p *pod) bool { return p.exists }), lo.CountBy(pods, func(p *pod) bool { return p.node != nil }))+*b.offset, 0)
}

func (w *world) offsetOf(b *disruptionBudget, today []*pod) int {
	placed := lo.Filter(today, func(p *pod, _ int) bool { return p.from != nil })
	unready := lo.Filter(placed, func(p *pod, _ int) bool {
		return podutils.IsPending(p.Pod) || lo.SomeBy(p.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status != corev1.ConditionTrue })
	})
	starting := lo.CountBy(unready, func(p *pod) bool {
		return w.start.Sub(p.CreationTimestamp.Time) < usualStart && !lo.SomeBy(p.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool { return c.RestartCount > 0 })
	})
	b.starting = starting
	if !b.live {
		return starting - len(unready)
	}
	slack := int(b.Status.DisruptionsAllowed)
	if slack == 0 {
		slack = min(int(b.Status.CurrentHealthy-b.Status.DesiredHealthy), 0)
	}
	return min(slack+starting-b.slack(len(today), len(placed)), 0)
}

func (w *world) pdbsOver(p *pod) (covering []*disruptionBudget) {
	for _, b := range w.pdbs[p.Namespace] {
		if b.selector.Matches(labels.Set(p.Labels)) {
			covering = append(covering, b)
		}
	}
	return covering
}

// pdbsNow returns the budgets that cover any of the pods, with their status.
func (w *world) pdbsNow(pods []*pod) []policyv1.PodDisruptionBudget {
	covering := lo.Uniq(lo.FlatMap(pods, func(p *pod, _ int) []*disruptionBudget {
		if !p.pdbsKnown {
			p.pdbsKnown, p.pdbs = true, w.pdbsOver(p)
		}
		return p.pdbs
	}))
	return lo.Map(covering, func(b *disruptionBudget, _ int) policyv1.PodDisruptionBudget {
		now := *b.PodDisruptionBudget
		now.Status.DisruptionsAllowed = int32(w.allowedBy(b))
		return now
	})
}

// noteHopes is for a node that Karpenter is taken to disrupt. It notes each budget that allows that only once its pods are Ready.
func (w *world) noteHopes(n *node) {
	for _, b := range lo.Uniq(lo.FlatMap(n.pods, func(p *pod, _ int) []*disruptionBudget { return p.pdbs })) {
		if b.starting > 0 && w.allowedBy(b) <= b.starting {
			w.assumed.Insert(fmt.Sprintf("PodDisruptionBudget %s/%s allows no eviction until its pods that are starting are Ready. They are taken to become so. If they do not, it holds up their nodes for good.",
				b.Namespace, b.Name))
		}
	}
}

// pdbLimits is upstream's reading of pdbsNow.
func (w *world) pdbLimits(ctx context.Context, pods []*pod) pdb.Limits {
	return lo.Must(pdb.NewLimits(ctx, &view{world: w, evicting: pods}))
}

// protected tells whether karpenter.sh/do-not-disrupt holds for the pod now.
func (w *world) protected(p *pod) bool {
	return podutils.IsDoNotDisruptActive(new(p.now(p.Pod)), w.clock, nil)
}

// mayEvict is for a pod on a node that is being drained.
func (w *world) mayEvict(ctx context.Context, p *pod) bool {
	if deadline := p.node.deadline(); !deadline.IsZero() && !deadline.After(w.clock.Now()) {
		return true
	}
	_, allowed := w.pdbLimits(ctx, []*pod{p}).CanEvictPods([]*corev1.Pod{new(p.now(p.Pod))}, w.clock, nil)
	return allowed && !w.protected(p)
}

// deadline is when a node that is being drained stops waiting for its pods. It is zero if it never does.
func (n *node) deadline() time.Time {
	if n.claim == nil || n.claim.Spec.TerminationGracePeriod == nil {
		return time.Time{}
	}
	return n.leftAt.Add(n.claim.Spec.TerminationGracePeriod.Duration)
}
