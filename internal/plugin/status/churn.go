package status

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/plumbline/plumbline/internal/apis"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/text"
)

// readPast returns an empty history with an error.
func (s *survey) readPast(ctx context.Context) (*history.History, error) {
	past := &history.History{}
	claims, err := s.claims(ctx)
	if err != nil {
		return past, err
	}
	pools, err := snapshot.All[karpv1.NodePool](ctx, s.picture.Snapshot)
	if err != nil {
		return past, snapshot.ListError("NodePools", err)
	}
	said, err := history.NodeEvents(ctx, s.picture.Direct)
	if err != nil {
		return past, snapshot.ListError("events", err)
	}
	past.Recall(pools, claims, said)
	return past, nil
}

// churn needs readPast to have succeeded.
func (s *survey) churn(ctx context.Context, past *history.History) {
	claims, pools := lo.Must(s.claims(ctx)), lo.Must(snapshot.All[karpv1.NodePool](ctx, s.picture.Snapshot))
	nodes, removed, churning := lo.CountValuesBy(claims, apis.PoolName), map[string]int{}, false
	for _, pool := range pools {
		c := lo.FromPtr(past.Churn(pool))
		if removed[pool.Name] = c.Removed + c.FailedLaunches; c.Churning {
			churning = true
			record := text.Count(c.Removed, "removal")
			if c.FailedLaunches > 0 {
				record = lo.Ternary(c.Removed > 0, record+" and ", "") + text.Count(c.FailedLaunches, "failure") + " to launch"
			}
			s.add(Line{Level: Warning, Topic: Churn, Objects: []string{pool.Name}, Command: s.Commands.plugin("why", "nodepool/"+pool.Name), Detail: c.Cause,
				Summary: fmt.Sprintf("NodePool %s is churning: %s on record, and it has %s", pool.Name, record, text.Count(nodes[pool.Name], "node"))})
		}
	}
	if churning {
		return
	}
	young := lo.CountBy(claims, func(claim *karpv1.NodeClaim) bool {
		return s.picture.Taken.Sub(claim.CreationTimestamp.Time) < time.Hour
	})
	line := Line{Level: OK, Topic: Churn, Summary: fmt.Sprintf("Last hour: %d new, %s on record", young, text.Count(lo.Sum(lo.Values(removed)), "removal"))}
	if len(pools) > 0 {
		busiest := lo.MaxBy(pools, func(a, b *karpv1.NodePool) bool {
			return cmp.Or(removed[a.Name]-removed[b.Name], nodes[a.Name]-nodes[b.Name]) > 0
		})
		line.Command = s.Commands.plugin("why", "nodepool/"+busiest.Name)
	}
	s.add(line)
}

// claims leaves out those of other providers, such as Auto Mode.
func (s *survey) claims(ctx context.Context) ([]*karpv1.NodeClaim, error) {
	claims, err := s.picture.Claims(ctx)
	return lo.Reject(claims, func(claim *karpv1.NodeClaim, _ int) bool { return apis.IsOthers(claim) }), err
}
