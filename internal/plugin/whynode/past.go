package whynode

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
)

// eventList has the newest first.
type eventList []corev1.Event

// readPast reads events, and gives the report its churn. The answer does without what cannot be read.
func (c *cluster) readPast(ctx context.Context, q Question, asked []*fleetNode, report *Report) eventList {
	if q.Past != nil {
		c.past = q.Past
		return nil
	}
	note := func(what string, err error) {
		if err != nil {
			report.Unknowns = append(report.Unknowns, what+": "+history.Brief(err.Error()))
		}
	}
	said, err := c.readEvents(ctx, q, asked)
	note("what the controller has said", err)
	slices.SortStableFunc(said, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	c.past = cmp.Or(q.Logged, &history.History{})
	c.past.Recall(c.fleet.Pools, lo.FilterMap(c.fleetNodes, func(m *fleetNode, _ int) (*karpv1.NodeClaim, bool) { return m.Claim, m.Claim != nil }), said)
	report.Churn, err = c.churn(ctx, q, asked)
	note("which pods nodes were launched for", err)
	return said
}

func (c *cluster) readEvents(ctx context.Context, q Question, asked []*fleetNode) (eventList, error) {
	ofOne := func(name string) ([]corev1.Event, error) {
		return history.List(ctx, c.Direct, corev1.NamespaceDefault, "involvedObject.name", name)
	}
	switch {
	case q.Single() && len(asked) == 1 && asked[0].Claim == nil:
		return nil, nil
	case q.Single() && len(asked) == 1:
		if own, err := ofOne(asked[0].Claim.Name); err != nil || c.isQuiet(ctx, asked[0], own) {
			return own, err
		}
	}
	all, err := history.NodeEvents(ctx, c.Direct)
	if err != nil || q.Kind != Node || len(asked) > 0 {
		return all, err
	}
	ofNode, err := ofOne(q.Name)
	return append(all, ofNode...), err
}

// isQuiet tells whether the events of other claims have nothing to add to a node's own. They are many in a large fleet.
func (c *cluster) isQuiet(ctx context.Context, m *fleetNode, own []corev1.Event) bool {
	// A node that is young may be part of a churn, and one that Karpenter has chosen may have had replacements fail.
	if m.State() != nodecause.Running || c.now.Sub(m.Claim.CreationTimestamp.Time) < time.Hour || slices.ContainsFunc(own, func(e corev1.Event) bool { return history.IsAboutLife(&e) }) {
		return false
	}
	launches, err := history.List(ctx, c.Direct, corev1.NamespaceDefault, "reason", events.DisruptionLaunching)
	return err == nil && len(launches) < failuresThatCount
}

// churn is of the pool that was asked about, or of those that are churning among the pools of the nodes that were.
func (c *cluster) churn(ctx context.Context, q Question, asked []*fleetNode) ([]history.Churn, error) {
	named := q.Name
	if q.Single() && len(asked) > 0 {
		named = asked[0].label(karpv1.NodePoolLabelKey)
	} else if q.Single() {
		named = c.lifeOf(q).Pool
	}
	measure := func() (all []history.Churn) {
		for _, pool := range c.fleet.Pools {
			if q.Kind != Fleet && pool.Name != named {
				continue
			}
			if churn := c.past.Churn(pool); churn != nil && (churn.Churning || q.Kind == NodePool) {
				all = append(all, *churn)
			}
		}
		slices.SortFunc(all, func(a, b history.Churn) int { return cmp.Or(b.Removed-a.Removed, cmp.Compare(a.NodePool, b.NodePool)) })
		return all
	}
	if len(measure()) == 0 {
		return nil, nil
	}
	// This goes through the events of every namespace, so it is done only when there is something to tell.
	nominations, err := history.List(ctx, c.Direct, "", "reason", events.Nominated)
	c.past.AddEvents(nominations)
	return measure(), err
}

func (c *cluster) lifeOf(q Question) history.Life {
	if q.Kind == Node {
		return c.past.Find("", q.Name)
	}
	return c.past.Find(q.Name, "")
}

func quote(e *corev1.Event) Quote { return Quote{e.Reason, e.Message, e.LastTimestamp.UTC()} }

func (h eventList) lastWord(claim *karpv1.NodeClaim) *Quote {
	verdicts := []string{events.Unconsolidatable, events.DisruptionBlocked, events.ConsolidationCandidate, events.DisruptionTerminating}
	for i := range h {
		if claim != nil && h[i].InvolvedObject.UID == claim.UID && slices.Contains(verdicts, h[i].Reason) {
			return new(quote(&h[i]))
		}
	}
	return nil
}

// removals are those of a pool, or that of a node which no longer exists.
func (c *cluster) removals(q Question, asked []*fleetNode, said eventList) []Quote {
	if q.Kind == Fleet || q.Single() && len(asked) > 0 {
		return nil
	}
	quotes := lo.FilterMap(said, func(e corev1.Event, _ int) (Quote, bool) {
		names := map[Kind]string{Node: e.Annotations[apis.RemovedNodeAnnotation], NodeClaim: e.Annotations[apis.RemovedClaimAnnotation], NodePool: e.InvolvedObject.Name}
		return quote(&e), e.Reason == apis.ReasonNodeRemoved && names[q.Kind] == q.Name
	})
	life := c.lifeOf(q)
	if len(quotes) > 0 || !q.Single() || life.Ended().IsZero() {
		return quotes
	}
	// The official controller has no event for a removal, so the words are ours.
	why := fmt.Sprintf("%s. %s", life.Removal, life.Detail)
	if life.Removal == "" {
		why = "Unknown. It was not for consolidation, drift or an interruption, and its age is not on record, so it may have expired or been deleted by hand. --since reads the controller's log."
	}
	return []Quote{{apis.ReasonNodeRemoved, fmt.Sprintf("%s was removed: %s", q.Name, why), life.Ended()}}
}

// failuresThatCount is how many replacements in a row must fail before the next is no longer promised.
const failuresThatCount = 2

// doubtReplacement names the replacements that have failed, and takes back the promise of another.
func (c *cluster) doubtReplacement(m *fleetNode, a *Answer) {
	chosen := chosenFor(m.Claim)
	replacing := lo.Ternary(a.State == nodecause.Drifted, nodecause.RemovedDrifted, nodecause.RemovedConsolidated)
	if chosen != "" {
		replacing, _ = nodecause.RemovalOf(chosen)
	}
	if a.Verdict == Delete || replacing == "" || !c.past.AnyFailed() {
		return
	}
	failed := c.past.FailedReplacements(m.Claim.Name, replacing, c.now)
	promised := a.Verdict == Replace || chosen != ""
	// One refusal is as good as several for as long as Karpenter would still be waiting it out or trying again.
	if justRefused := failed.Own && failed.Refused && c.now.Sub(failed.Last.Gone) < 10*time.Minute; failed.Count < failuresThatCount && !justRefused || !failed.Own && !promised {
		return
	}
	a.Summary, a.refused = lo.Ternary(failed.Count == 1, "It stays, as its replacement has failed.", "It stays, as its replacements keep failing."), failed.Refused
	a.prepend(nodecause.Reason{Cause: nodecause.ReplacementFails, Source: diagnose.Claim(failed.Last.Claim).At(""), Fault: replacing == nodecause.RemovedDrifted,
		Message: c.failureWords(failed, a.NodePool) + " " + failed.Last.WhyFailed(),
		Fix:     "If EC2 lacks capacity, allow more instance types or zones. Otherwise, kubectl plumbline why nodeclaim/NAME on the next claim says where it stops."})
	if chosen == "" {
		a.Verdict = Keep
	}
}

func (c *cluster) failureWords(failed history.Failures, pool string) string {
	switch ago := c.Ago(failed.Last.Gone); {
	case !failed.Own:
		return fmt.Sprintf("The last %d replacements in NodePool %s failed, the latest %s, and no event says which node they were for.", failed.Count, pool, ago)
	case failed.Count == 1:
		return fmt.Sprintf("Karpenter tried to replace it %s, and the launch failed.", ago)
	default:
		return fmt.Sprintf("Karpenter has tried %d launches to replace it, the last %s, and each failed.", failed.Count, ago)
	}
}
