package rehearsal

import (
	"context"
	"slices"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
)

// A command is carried out at once, and its nodes then use up their pool's budget for as long as it would have taken.
const (
	usualBoot, usualDrain = time.Minute, 30 * time.Second
	// validation is the controller's wait before each consolidation, in which it starts no other.
	validation = 15 * time.Second
	// registration is the time that Karpenter gives a node to come up.
	registration = 15 * time.Minute
	// expiryHorizon is how soon a node that is held up must expire, for the rehearsal to wait for that.
	expiryHorizon = 24 * time.Hour
)

// bootTime is the median of the time that the claims took to come up.
func bootTime(claims []*karpv1.NodeClaim) time.Duration {
	took := lo.FilterMap(claims, func(claim *karpv1.NodeClaim, _ int) (time.Duration, bool) {
		initialized := nodecause.Condition(claim, karpv1.ConditionTypeInitialized)
		if !initialized.IsTrue() {
			return 0, false
		}
		d := initialized.LastTransitionTime.Sub(claim.CreationTimestamp.Time)
		return d, d > 0 && d < registration
	})
	if len(took) == 0 {
		return usualBoot
	}
	slices.Sort(took)
	return took[len(took)/2]
}

// An alarm is a moment from which a pool's nodes may be judged otherwise, with nothing else changed.
type alarm struct {
	group *group
	// about tells the pool's alarms apart. A later one about the same takes its place.
	about string
}

func (w *world) setAlarm(g *group, about string, at time.Time) {
	if key := (alarm{g, about}); at.After(w.clock.Now()) && at.After(w.alarms[key]) {
		w.alarms[key] = at
	}
}

func (w *world) ringAlarms() {
	for key, at := range w.alarms {
		if !at.After(w.clock.Now()) {
			if delete(w.alarms, key); key.group.version > 0 {
				w.stir(key.group)
			}
		}
	}
}

// wait moves the clock to the next moment at which something may happen, and returns false if there is none.
func (w *world) wait(ctx context.Context) bool {
	moments := w.budgetsOpen
	w.budgetsOpen = nil
	for key, at := range w.alarms {
		if key.group.version > 0 {
			moments = append(moments, at)
		}
	}
	// While commands are under way, that is the next thing to end.
	underWay := slices.ContainsFunc(w.pools, func(g *group) bool {
		return slices.Contains(moments, lo.Latest(g.busy...)) && lo.Latest(g.busy...).After(w.clock.Now())
	})
	for _, n := range lo.Ternary(underWay, nil, w.due()) {
		if h := w.holdOn(ctx, n); !h.until.IsZero() {
			moments = append(moments, h.until)
			if n.held == nil {
				n.held = &h
			}
		}
		if n.leaving == "" && n.expires.Before(w.start.Add(expiryHorizon)) {
			moments = append(moments, n.expires)
		}
	}
	moments = lo.Filter(moments, func(at time.Time, _ int) bool { return at.After(w.clock.Now()) && at.Before(w.start.Add(horizon)) })
	if len(moments) == 0 {
		return false
	}
	w.clock.SetTime(lo.Earliest(moments...))
	return true
}

// takes notes that something which starts now is done after d.
func (w *world) takes(d time.Duration) time.Time {
	done := w.clock.Now().Add(d)
	w.done = lo.Latest(w.done, done)
	return done
}

// expire starts to drain the nodes that are overdue, and the drifted ones whose time has come. The rest would expire
// with or without a change, each for a node like it, and then no rehearsal would end.
func (w *world) expire(ctx context.Context) {
	for _, n := range w.nodes {
		if !n.active() || n.group.version == 0 || n.expires.IsZero() || n.expires.After(w.clock.Now()) || !n.drifted && n.expires.After(w.start) {
			continue
		}
		if n.drifted && n.expires.After(w.start) {
			if h := w.finalHold(ctx, n); h.kind != "" {
				n.held = &h
			}
		}
		w.dismiss(n, Expiry)
	}
}
