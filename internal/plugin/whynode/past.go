package whynode

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
)

// recall gathers the lives of nodes, from the log, the events that have been read, and the claims that exist.
func (c *cluster) recall(q Question, said eventList) {
	c.past = cmp.Or(q.Logged, &history.History{})
	for _, m := range c.fleetNodes {
		if m.Claim != nil {
			c.past.AddClaim(m.Claim)
		}
	}
	c.past.AddEvents(said)
}

// churn is of the pool that was asked about, or of those in the fleet that are churning.
func (c *cluster) churn(ctx context.Context, q Question) ([]history.Churn, error) {
	measure := func() (all []history.Churn) {
		for _, pool := range c.fleet.Pools {
			if q.Kind != Fleet && (q.Kind != NodePool || pool.Name != q.Name) {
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

// replacementEvents are for a question about one node. Most clusters have no run of replacements, and are spared the larger read.
func replacementEvents(ctx context.Context, c *cluster) ([]corev1.Event, error) {
	launches, err := history.List(ctx, c.Direct, corev1.NamespaceDefault, "reason", events.DisruptionLaunching)
	if err != nil || len(launches) < failuresThatCount {
		return nil, err
	}
	return history.List(ctx, c.Direct, corev1.NamespaceDefault, "involvedObject.kind", "NodeClaim")
}

// failuresThatCount is how many replacements in a row must fail before the next is no longer promised.
const failuresThatCount = 2

// doubtReplacement takes back the promise of a replacement if the pool's last ones have failed.
func (c *cluster) doubtReplacement(m *fleetNode, a *Answer) {
	chosen := chosenFor(m.Claim) != ""
	if a.Verdict != Replace && !chosen {
		return
	}
	replacing := nodecause.RemovedConsolidated
	if chosen {
		replacing, _ = nodecause.RemovalOf(chosenFor(m.Claim))
	} else if a.State == nodecause.Drifted {
		replacing = nodecause.RemovedDrifted
	}
	failed := c.past.FailedReplacements(a.NodePool, replacing, c.now)
	if len(failed) < failuresThatCount || replacing == "" {
		return
	}
	last := lo.LastOrEmpty(failed)
	a.Summary = "Karpenter would replace it, but its pool's replacements keep failing."
	if !chosen {
		a.Verdict = Keep
	}
	a.Reasons = append(a.Reasons, nodecause.Reason{Cause: nodecause.ReplacementFails, Source: diagnose.Source{Kind: "NodeClaim", Name: last.Claim}, Fault: replacing == nodecause.RemovedDrifted,
		Message: fmt.Sprintf("The last %d replacements in NodePool %s failed, the latest %s. %s", len(failed), a.NodePool, c.Ago(last.Gone), cmp.Or(last.Detail, "It never joined the cluster.")),
		Fix:     "If EC2 lacks capacity, allow more instance types or zones. Otherwise, kubectl plumbline why nodeclaim/NAME on the next one says where it stops. This has not been rehearsed."})
}
