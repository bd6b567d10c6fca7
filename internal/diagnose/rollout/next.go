package rollout

// This file chooses the nodes that go next.

import (
	"cmp"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
)

const (
	// SettleTime lets Karpenter judge every claim anew after an edit, so that a revert takes no good node.
	SettleTime = 10 * time.Second
	// zoneTime outlasts what holds a node only for a moment, such as a pod's nomination.
	zoneTime = 30 * time.Second
)

// A Turn is what a roll may begin now.
type Turn struct {
	Claims []*karpv1.NodeClaim
	// MustLaunch allows only a command that waits for a new node.
	MustLaunch bool
	// OffDrifted allows no pod onto a drifted node even as a last resort. A launch has just failed, so Karpenter may
	// think that it has no other place.
	OffDrifted bool
}

// Next chooses among the claims that Karpenter could replace now, at most as many as are left of the pool's budget.
func (r *Record) Next(f Facts, pool *karpv1.NodePool, candidates []*karpv1.NodeClaim, budget int) Turn {
	if budget <= 0 || r.waits(f) {
		return Turn{}
	}
	candidates = lo.Filter(candidates, func(claim *karpv1.NodeClaim, _ int) bool {
		// The state that Karpenter picks candidates from may be older than the facts.
		fresh := f.claim(claim.Name)
		return fresh != nil && Outdated(fresh) && !r.Replacing(claim.Name)
	})
	if suspects := lo.Filter(candidates, func(claim *karpv1.NodeClaim, _ int) bool { return r.suspects(claim) }); len(suspects) > 0 {
		candidates = suspects
	}
	if mode, _ := apis.RolloutModeOf(pool); mode == apis.ByZone {
		candidates = r.inOneZone(f, candidates)
	}
	loads := lo.SliceToMap(candidates, func(claim *karpv1.NodeClaim) (string, load) { return claim.Name, loadOf(f.toMove(claim)) })
	slices.SortFunc(candidates, func(a, b *karpv1.NodeClaim) int {
		return cmp.Or(r.compareLoads(loads[a.Name], loads[b.Name]), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	// An empty node moves no pod and, unless its pool is static, gets no replacement. So there is nothing to try first.
	harmless := pool.Spec.Replicas == nil && lo.EveryBy(lo.Values(loads), func(l load) bool { return l == empty })
	if r.oneAtATime() && !harmless {
		budget = 1
	}
	return Turn{Claims: candidates[:min(budget, len(candidates))], MustLaunch: r.Halt != nil, OffDrifted: r.Failures > 0 && f.Now.Sub(r.Failed) < retryAfter}
}

func (r *Record) oneAtATime() bool { return !r.Proven || r.Failures > 0 }

// waits tells whether the roll itself lets no step begin.
func (r *Record) waits(f Facts) bool {
	switch {
	case f.NotReady != "":
		// Karpenter would go on, with the pods squeezed onto the old nodes.
		return true
	case r.Halt != nil:
		return !r.mayRetry(f)
	case f.Now.Sub(r.Started) < SettleTime:
		return true
	case r.oneAtATime():
		return !r.atRest()
	}
	return slices.ContainsFunc(r.Workloads, func(w Workload) bool { return w.State == Slow })
}

// suspects tells whether a claim is from a revision that broke pods.
func (r *Record) suspects(claim *karpv1.NodeClaim) bool {
	return r.Damage != nil && !claim.CreationTimestamp.Time.Before(r.Damage.Since)
}

// A load says how much the replacement of a node can prove.
type load int

const (
	empty load = iota
	// unwatched pods are bare, or not Ready.
	unwatched
	watched
)

func loadOf(pods []*corev1.Pod) load {
	if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { _, owned := OwnerOf(pod); return owned && ready(pod) }) {
		return watched
	}
	return load(min(len(pods), int(unwatched)))
}

// compareLoads puts first the node that proves most. Once there is proof, empty nodes go first, as in Karpenter.
func (r *Record) compareLoads(a, b load) int {
	if r.Proven {
		return cmp.Compare(min(a, unwatched), min(b, unwatched))
	}
	return cmp.Compare(b, a)
}

// inOneZone stays in the roll's zone while that has a candidate. Then, once its pods are back, it takes the first that has one.
func (r *Record) inOneZone(f Facts, candidates []*karpv1.NodeClaim) []*karpv1.NodeClaim {
	byZone := lo.GroupBy(candidates, ZoneOf)
	if len(byZone[r.Zone]) > 0 {
		return byZone[r.Zone]
	}
	if len(candidates) == 0 || !r.atRest() {
		return nil
	}
	first := byZone[slices.Min(lo.Keys(byZone))]
	if len(r.passedFor(f, first[0])) > 0 && f.Now.Sub(lo.Latest(r.Started, r.Moved)) < zoneTime {
		return nil
	}
	return first
}

// passedFor returns the zones that would be left unfinished by going on to a claim's. Broken nodes may go out of order.
func (r *Record) passedFor(f Facts, next *karpv1.NodeClaim) (zones []string) {
	if r.suspects(next) {
		return nil
	}
	for _, claim := range f.Claims {
		zone := ZoneOf(claim)
		if Outdated(claim) && zone != ZoneOf(next) && (zone < ZoneOf(next) || zone == r.Zone) {
			zones = append(zones, zone)
		}
	}
	slices.Sort(zones)
	return slices.Compact(zones)
}

// enter makes a claim's zone the roll's.
func (r *Record) enter(f Facts, claim *karpv1.NodeClaim) {
	if zone := ZoneOf(claim); zone != r.Zone {
		r.Passed, r.Zone = r.passedFor(f, claim), zone
	}
}
