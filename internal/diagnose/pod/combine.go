package pod

import (
	"context"
	"maps"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
)

// This file makes one fix of several, for a pod with more than one conflict.

// mostSteps is how many changes a fix may have.
const mostSteps = 3

// completed returns a remedy together with the least harmful ones for the conflicts that it leaves. It goes as far as it can.
func (p *problem) completed(ctx context.Context, r remedy, steps int) remedy {
	if !r.partial || steps <= 1 || r.isResignation() {
		return r
	}
	next := p.after(ctx, r)
	if next == nil {
		return r
	}
	if next.passes(ctx, next.constraints) {
		r.partial = false
		return r
	}
	f := next.find(ctx)
	if f == nil {
		return r
	}
	next.specify(ctx, f)
	options := lo.Reject(next.remedies(ctx, f), func(o remedy, _ int) bool { return o.isResignation() })
	if len(options) == 0 {
		return r
	}
	best := lo.MinBy(options, func(a, b remedy) bool {
		return a.candidate().tier() < b.candidate().tier() || (a.candidate().tier() == b.candidate().tier() && a.harm() < b.harm())
	})
	return r.then(next.completed(ctx, best, steps-1))
}

// after returns the problem that is left once a remedy is applied, or nil. A change that cannot be made on copies
// is taken to lift its constraint.
func (p *problem) after(ctx context.Context, r remedy) *problem {
	pod, pools := edited(p.pod, r.pod), p.editedPools(r)
	next, found := lo.Find(p.problems(pod, pools), func(again *problem) bool { return again.pool.Name == p.pool.Name && again.term == p.term })
	if !found || !next.load(ctx) {
		return nil
	}
	if next.assumed = slices.Clone(p.assumed); r.pod == nil && r.pools == nil || r.raisesLimit {
		next.assumed = append(next.assumed, r.lifts)
	}
	next.constraints = next.constraints.unlike(next.assumed)
	return next
}

// then joins two remedies. The second edits what the first has left.
func (r remedy) then(next remedy) remedy {
	// By how much a limit must rise is known only once the rest has been rehearsed.
	if next.raisesLimit {
		r.partial = next.partial
		return r
	}
	if r.raisesLimit {
		return next
	}
	both := remedy{text: sentences(r.text, "Also "+lowerFirst(next.text)), partial: next.partial,
		givesUp: r.harm() + next.harm(), likely: r.likely && next.likely, unrehearsable: lo.CoalesceOrEmpty(r.whyUnrehearsable(), next.whyUnrehearsable()),
		pod: inTurn[*corev1.Pod](r.pod, next.pod), class: inTurn(r.class, next.class), replaces: lo.CoalesceOrEmpty(r.replaces, next.replaces),
		others: slices.Concat(r.others, next.others), creates: slices.Concat(r.creates, next.creates), settings: lo.Assign(r.settings, next.settings)}
	if next.unrehearsable == onlyABelief {
		both.unrehearsable = onlyABelief
	}
	if len(r.pools)+len(next.pools) > 0 {
		both.pools = map[string]func(*karpv1.NodePool){}
		for name := range maps.Keys(lo.Assign(r.pools, next.pools)) {
			both.pools[name] = inTurn(r.pools[name], next.pools[name])
		}
	}
	return both
}

// inTurn returns nil if both edits are.
func inTurn[T any](first, second func(T)) func(T) {
	if first == nil {
		return second
	}
	if second == nil {
		return first
	}
	return func(object T) {
		first(object)
		second(object)
	}
}
