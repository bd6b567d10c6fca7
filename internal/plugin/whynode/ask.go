package whynode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	picture "github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/budgets"
	"github.com/plumbline/plumbline/internal/text"
)

// ParseTarget reads an argument of `why`, in kubectl's spellings. It returns false for one that is not about nodes.
func ParseTarget(target string) (Question, bool) {
	kind, name, qualified := strings.Cut(target, "/")
	if !qualified {
		return Question{Kind: Fleet}, kind == string(Fleet)
	}
	known := Kind(strings.ToLower(snapshot.KindNamed(kind).Kind))
	return Question{Kind: known, Name: name}, slices.Contains([]Kind{Node, NodeClaim, NodePool}, known)
}

// Ask answers a question. ctx is the one that came with the picture.
func Ask(ctx context.Context, p *picture.Picture, q Question) (Report, error) {
	if q.Kind != Fleet && q.Name == "" {
		return Report{}, fmt.Errorf("%s/ has no name after the slash", q.Kind)
	}
	began := time.Now()
	ctx, c, err := readCluster(ctx, p)
	if err != nil {
		return Report{}, err
	}
	asked := c.pick(q, lo.Filter(c.fleetNodes, func(m *fleetNode, _ int) bool { return m.answers(q) }))
	report := Report{Nodes: []Answer{}, Rolls: c.progress(q), Unknowns: []string{}}
	said := c.readPast(ctx, q, asked, &report)
	report.Removals = c.removals(q, asked, said)
	if pool := c.pools[q.Name]; q.Kind == NodePool && pool != nil {
		report.NodePool = c.describePool(pool)
	} else if q.Kind != Fleet && len(asked)+len(report.Removals) == 0 {
		return report, fmt.Errorf("there is no %s %s, and no event says that it was removed", q.Kind, text.Quote(q.Name))
	}
	for i, m := range asked {
		if q.Progress != nil {
			q.Progress(fmt.Sprintf("Explaining nodes: %d of %d", i, len(asked)))
		}
		answer, err := c.answerOrUnknown(ctx, m, q.Single())
		if err != nil {
			return report, fmt.Errorf("explaining %s: %w", answer.Title(), err)
		}
		answer.Controller = said.lastWord(m.Claim)
		report.Nodes = append(report.Nodes, answer)
	}
	if err := c.search(ctx, q, began, &report); err != nil {
		return report, fmt.Errorf("searching for what holds the nodes: %w", err)
	}
	for i, m := range asked {
		noteIdleGPU(m, &report.Nodes[i])
		c.noteExpiry(&report.Nodes[i])
		c.noteNotReady(m, &report.Nodes[i])
	}
	c.addBackground(ctx, q, asked, said, &report)
	slices.SortFunc(report.Nodes, worstFirst)
	if !q.Single() {
		report.Groups = groupsOf(report.Nodes)
	}
	report.Unknowns = append([]string{}, slices.Concat(c.unknowns(), c.leftOut(), report.Unknowns)...)
	return report, nil
}

func (m *fleetNode) answers(q Question) bool {
	switch {
	case q.Kind == Node:
		return m.Node != nil && m.Node.Name == q.Name || m.Claim != nil && m.Claim.Status.NodeName == q.Name
	case m.Claim == nil:
		return false
	case q.Kind == NodeClaim:
		return m.Claim.Name == q.Name
	}
	return q.Kind == Fleet || m.Claim.Labels[karpv1.NodePoolLabelKey] == q.Name
}

func (c *cluster) describePool(pool *karpv1.NodePool) *Pool {
	described, usage := &Pool{Name: pool.Name, Limits: []Limit{}}, c.usage[pool.Name]
	for _, name := range slices.Sorted(maps.Keys(pool.Spec.Limits)) {
		limit, used := pool.Spec.Limits[name], pool.Status.Resources[name]
		described.Limits = append(described.Limits, Limit{string(name), limit.String(), used.String()})
	}
	for _, reason := range []karpv1.DisruptionReason{karpv1.DisruptionReasonEmpty, karpv1.DisruptionReasonUnderutilized, karpv1.DisruptionReasonDrifted} {
		allowance := budgets.Allowed(pool, usage.Nodes, reason, c.now)
		described.Budgets = append(described.Budgets, Budget{
			string(reason), max(min(allowance.Nodes, usage.Nodes)-usage.Disrupting, 0), usage.Disrupting, allowance.Describe(c.now)})
	}
	return described
}

// unknowns has only what could change an answer that was given.
func (c *cluster) unknowns() []string {
	if c.simulation == nil || !c.simulation.estimates {
		return nil
	}
	unknowns := c.Unknowns()
	if err := c.simulation.bufferErr; err != nil {
		unknowns = append(unknowns, "CapacityBuffers, which may change these answers: "+err.Error())
	}
	return unknowns
}
