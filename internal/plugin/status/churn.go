package status

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose"
	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/text"
)

const (
	// window is how long an API server keeps events by default.
	window = time.Hour
	// fewestRemovals keeps a small pool's everyday changes from counting as churn.
	fewestRemovals = 5
)

type removal struct{ pool, reason string }

func (s *survey) churn(ctx context.Context) error {
	claims, err := s.claims(ctx)
	if err != nil {
		return err
	}
	removals, err := s.removals(ctx)
	if err != nil {
		return err
	}
	pools, err := snapshot.All[karpv1.NodePool](ctx, s.picture.Snapshot)
	if err != nil {
		return snapshot.ListError("NodePools", err)
	}
	isNew := func(claim *karpv1.NodeClaim) bool { return s.picture.Taken.Sub(claim.CreationTimestamp.Time) < window }
	claimsOf, removalsOf := lo.GroupBy(claims, apis.PoolName), lo.GroupBy(removals, func(r removal) string { return r.pool })
	for _, pool := range pools {
		nodes, young := len(claimsOf[pool.Name]), lo.CountBy(claimsOf[pool.Name], isNew)
		if gone := removalsOf[pool.Name]; churns(gone, nodes, young) {
			s.add(Line{Level: Warning, Topic: Churn, Objects: []string{pool.Name}, Command: s.Commands.plugin("why", "nodepool/"+pool.Name),
				Summary: fmt.Sprintf("NodePool %s lost %d nodes in the last hour, and has %d", pool.Name, len(gone), nodes),
				Detail:  fmt.Sprintf("Removed: %s. Under an hour old: %s.", byReason(gone), text.Count(young, "node"))})
		}
	}
	if slices.ContainsFunc(s.report.Lines, func(l Line) bool { return l.Topic == Churn }) {
		return nil
	}
	line := Line{Level: OK, Topic: Churn, Summary: fmt.Sprintf("Last hour: %d new, %s on record", lo.CountBy(claims, isNew), text.Count(len(removals), "removal"))}
	if len(pools) > 0 {
		busiest := lo.MaxBy(pools, func(a, b *karpv1.NodePool) bool {
			return cmp.Or(len(removalsOf[a.Name])-len(removalsOf[b.Name]), len(claimsOf[a.Name])-len(claimsOf[b.Name])) > 0
		})
		line.Command = s.Commands.plugin("why", "nodepool/"+busiest.Name)
	}
	s.add(line)
	return nil
}

// churns tells whether a pool turned over half of its nodes. A roll is meant to, and a pool that shrinks has no new ones.
func churns(gone []removal, nodes, young int) bool {
	count := lo.CountValuesBy(gone, func(r removal) nodecause.Removal { return nodecause.Removal(r.reason) })
	unplanned := len(gone) - count[nodecause.RemovedDrifted]
	refilled := young > 0 && 2*young >= nodes || count[nodecause.RemovedLaunchFailed] >= fewestRemovals
	return unplanned >= fewestRemovals && 2*unplanned >= nodes && refilled
}

func byReason(gone []removal) string {
	count := lo.CountValuesBy(gone, func(r removal) string { return r.reason })
	reasons := slices.SortedFunc(maps.Keys(count), func(a, b string) int { return cmp.Or(count[b]-count[a], cmp.Compare(a, b)) })
	return strings.Join(lo.Map(reasons, func(reason string, _ int) string { return fmt.Sprint(count[reason], " ", reason) }), ", ")
}

// removals has one item for each claim. Plumbline reports every removal, and the official controller only its disruptions.
func (s *survey) removals(ctx context.Context) ([]removal, error) {
	byClaim := map[string]removal{}
	for _, reason := range []string{events.DisruptionTerminating, apis.ReasonNodeRemoved} {
		var list corev1.EventList
		// Events about objects that have no namespace are kept in this one.
		if err := s.picture.Direct.List(ctx, &list, client.InNamespace(corev1.NamespaceDefault), client.MatchingFields{"reason": reason}); err != nil {
			return nil, snapshot.ListError("events", err)
		}
		for _, e := range list.Items {
			switch about := e.InvolvedObject; {
			case s.picture.Taken.Sub(e.LastTimestamp.Time) > window:
			case reason == apis.ReasonNodeRemoved:
				byClaim[cmp.Or(e.Annotations[apis.RemovedClaimAnnotation], e.Name)] = removal{about.Name, cmp.Or(e.Annotations[apis.RemovalAnnotation], string(nodecause.RemovedUnknown))}
			case about.Kind == diagnose.KindClaim:
				// The claim is gone. Karpenter named it for its pool, with a random suffix.
				byClaim[about.Name] = removal{about.Name[:max(strings.LastIndex(about.Name, "-"), 0)], strings.TrimPrefix(e.Message, "Disrupting NodeClaim: ")}
			}
		}
	}
	return lo.Values(byClaim), nil
}

// claims leaves out those of other providers, such as Auto Mode.
func (s *survey) claims(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	claims, err := s.picture.Claims(ctx)
	return lo.Reject(claims, func(claim *karpv1.NodeClaim, _ int) bool { return apis.IsOthers(claim) }), err
}
