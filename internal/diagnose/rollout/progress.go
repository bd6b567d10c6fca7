package rollout

// This file puts a roll into words.

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
)

// Counts are a roll's nodes.
type Counts struct {
	Waiting   int `json:"waiting"`
	Replacing int `json:"replacing"`
	Replaced  int `json:"replaced"`
}

// Count takes the claims of the roll's pool.
func (r *Record) Count(claims []*karpv1.NodeClaim) Counts {
	waiting := lo.CountBy(claims, func(claim *karpv1.NodeClaim) bool { return Outdated(claim) && !r.Replacing(claim.Name) })
	return Counts{Waiting: waiting, Replacing: len(r.Steps), Replaced: r.Replaced}
}

// Message has the evidence, and the ways out.
func (h Halt) Message(pool string) string {
	return fmt.Sprintf("The roll is halted. %s %s", h.Evidence, h.WayOut(pool))
}

// WayOut says how the roll goes on.
func (h Halt) WayOut(pool string) string {
	overrule := fmt.Sprintf("run 'kubectl annotate nodepool %s %s-'.", pool, apis.RolloutRecordAnnotation)
	switch h.Cause {
	case PodsNotReady:
		return "It goes on when those pods are Ready on a new node, or when the pool's template or its class is edited again. To try one more node anyway, " + overrule
	case PoolNotReady:
		return "It goes on when the pool is Ready. 'kubectl plumbline check' may say why it is not."
	case NodesNotStarting:
		return "It goes on when a new node starts, or when the pool's template or its class is edited again. To try one more node now, " + overrule
	}
	return "To start it afresh, with one node, " + overrule
}

// Phase is what a roll is at.
type Phase string

// The phases. A roll in FirstNode or Rolling may also be waiting for a blocker, which only its nodes show.
const (
	FirstNode        Phase = "FirstNode"
	Rolling          Phase = "Rolling"
	WaitingForPods   Phase = "WaitingForPods"
	WaitingForBudget Phase = "WaitingForBudget"
	Halted           Phase = "Halted"
)

// Progress is a roll as the plugin shows it. Fields may only be added to its JSON.
type Progress struct {
	NodePool string           `json:"nodePool"`
	Mode     apis.RolloutMode `json:"mode"`
	Phase    Phase            `json:"phase"`
	Counts
	// Zone is the AZ ID that ByZone is at, and Passed are those that it has left with drifted nodes.
	Zone   string   `json:"zone,omitempty"`
	Passed []string `json:"passed,omitempty"`
	// Message says what the roll is doing or waits for. Fix is set if it is halted.
	Message string `json:"message"`
	Fix     string `json:"fix,omitempty"`
}

// Progress takes the roll's pool, and that pool's claims.
func (r *Record) Progress(pool *karpv1.NodePool, claims []*karpv1.NodeClaim, now time.Time) Progress {
	p := Progress{NodePool: pool.Name, Counts: r.Count(claims)}
	if p.Mode, _ = apis.RolloutModeOf(pool); p.Mode == apis.ByZone {
		p.Zone, p.Passed = r.Zone, lo.Filter(r.Passed, func(zone string, _ int) bool {
			return slices.ContainsFunc(claims, func(claim *karpv1.NodeClaim) bool { return Outdated(claim) && ZoneOf(claim) == zone })
		})
	}
	allowed := budgets.Allowed(pool, lo.CountBy(claims, initialized), karpv1.DisruptionReasonDrifted, now)
	notReady, _ := NotReady(pool)
	switch awaited := r.waitsFor(); {
	case r.Halt != nil:
		p.Phase, p.Message, p.Fix = Halted, r.Halt.Evidence, r.Halt.WayOut(pool.Name)
	case awaited != "":
		p.Phase, p.Message = WaitingForPods, awaited
	case allowed.Closed() && p.Waiting > 0:
		p.Phase, p.Message = WaitingForBudget, "The pool's budgets allow "+allowed.Describe(now)+"."
	case notReady != "":
		p.Phase, p.Message = lo.Ternary(r.oneAtATime(), FirstNode, Rolling), "It waits for the pool to be Ready: "+detail(notReady)+"."
	case !r.Proven:
		p.Phase, p.Message = FirstNode, "Nodes go one at a time, until moved pods have been Ready on a new node."
	case r.Failures > 0:
		p.Phase, p.Message = FirstNode, "Nodes go one at a time, until a replacement succeeds."
	default:
		p.Phase, p.Message = Rolling, "The new nodes work, and the rest go as the budget allows."
	}
	if r.Halt == nil && r.Failures > 0 {
		p.Message = r.Setback() + " " + p.Message
	}
	return p
}

// Setback is a sentence on the replacements that have failed since the last that succeeded, or "".
func (r *Record) Setback() string {
	if r.Failures == 0 {
		return ""
	}
	return fmt.Sprintf("Karpenter gave up %s before a new node was ready, and %d in a row halt the roll.", text.Count(r.Failures, "replacement"), mostFailures)
}

// Trouble says why the rest of the pool's nodes should not go now, or is "". It needs only the time, the claims and PodsOn.
func (r *Record) Trouble(f Facts, pool *karpv1.NodePool) string {
	switch notReady, _ := NotReady(pool); {
	case r.Halt != nil:
		return r.Halt.Evidence
	case r.waitsFor() != "":
		return r.waitsFor()
	case r.Failures > 0:
		return r.Setback()
	case notReady != "":
		return "The pool is not Ready: " + detail(notReady) + "."
	case r.Proven:
		return ""
	}
	if at := slices.IndexFunc(r.Workloads, func(w Workload) bool { return w.Doubted }); at >= 0 {
		return fmt.Sprintf("No pod of %s has become Ready on a new node.", r.Workloads[at])
	}
	// To overrule a halt is to remove the record, so the pods that caused it may be in none.
	for _, claim := range f.newClaims(r.Started) {
		for _, pod := range f.toMove(claim) {
			if failure := podFailure(pod, f.Now); failure != "" {
				return fmt.Sprintf("The new nodes are not shown to work, and pod %s/%s %s.", pod.Namespace, pod.Name, failure)
			}
		}
	}
	return ""
}

// Summary is as in "3 of 12 nodes replaced, 2 under way, in use1-az2".
func (p Progress) Summary() string {
	summary := fmt.Sprintf("%d of %s replaced", p.Replaced, text.Count(p.Replaced+p.Replacing+p.Waiting, "node"))
	if p.Replacing > 0 {
		summary += fmt.Sprintf(", %d under way", p.Replacing)
	}
	if p.Zone != "" {
		summary += ", in " + p.Zone
	}
	if len(p.Passed) > 0 {
		summary += ", with held nodes left in " + text.Series(p.Passed, 3, "and")
	}
	return summary
}

// waitsFor is a sentence on the workloads that keep any step from beginning, or "".
func (r *Record) waitsFor() string {
	names := lo.FilterMap(r.awaited(), func(w Workload, _ int) (string, bool) { return w.String(), w.State == Slow || r.oneAtATime() })
	if len(names) == 0 {
		return ""
	}
	return fmt.Sprintf("It waits for the moved pods of %s to be Ready.", text.Series(names, 3, "and"))
}

// Holds is a sentence on why a roll that is not halted keeps a drifted claim waiting, or "". claims are all of the pool's.
func (r *Record) Holds(pool *karpv1.NodePool, claims []*karpv1.NodeClaim, claim *karpv1.NodeClaim) string {
	mode, _ := apis.RolloutModeOf(pool)
	zone := r.Zone
	if zone == "" {
		zone = lo.Min(lo.FilterMap(claims, func(c *karpv1.NodeClaim, _ int) (string, bool) { return ZoneOf(c), Outdated(c) }))
	}
	unfinished := r.underWay() > 0 || slices.ContainsFunc(claims, func(c *karpv1.NodeClaim) bool { return Outdated(c) && ZoneOf(c) == zone })
	switch {
	case r.waitsFor() != "":
		return r.waitsFor()
	case r.oneAtATime() && r.underWay() > 0:
		return "It replaces one node first, and waits to see that its pods are Ready again."
	case mode == apis.ByZone && ZoneOf(claim) != zone && unfinished && !r.suspects(claim):
		return fmt.Sprintf("It takes one zone at a time, and %s comes after %s.", ZoneOf(claim), zone)
	}
	return ""
}
