package whynode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/events"

	"github.com/plumbline/plumbline/internal/apis"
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
	ctx, c, err := readCluster(ctx, p)
	if err != nil {
		return Report{}, err
	}
	asked := c.pick(q, lo.Filter(c.fleetNodes, func(m *fleetNode, _ int) bool { return m.answers(q) }))
	single := q.Kind == Node || q.Kind == NodeClaim
	report := Report{Nodes: []Answer{}, Unknowns: []string{}}
	said := c.readPast(ctx, q, asked, &report)
	if q.Kind == NodePool || single && len(asked) == 0 {
		report.Removals = said.removals(q)
	}
	if pool := c.pools[q.Name]; q.Kind == NodePool && pool != nil {
		report.NodePool = c.describePool(pool)
	} else if q.Kind != Fleet && len(asked)+len(report.Removals) == 0 {
		return report, fmt.Errorf("there is no %s %s, and no event says that it was removed", q.Kind, text.Quote(q.Name))
	}
	for i, m := range asked {
		if q.Progress != nil {
			q.Progress(fmt.Sprintf("Explaining nodes: %d of %d", i, len(asked)))
		}
		answer, err := c.answerOrUnknown(ctx, m, single)
		if err != nil {
			return report, fmt.Errorf("explaining %s: %w", answer.Title(), err)
		}
		answer.Controller = said.lastWord(m.Claim)
		report.Nodes = append(report.Nodes, answer)
	}
	slices.SortFunc(report.Nodes, byWaste)
	if !single {
		report.Groups = groupsOf(report.Nodes)
	}
	report.Unknowns = append([]string{}, slices.Concat(c.unknowns(), c.leftOut(), report.Unknowns)...)
	return report, nil
}

// readPast reads events, and gives the report its churn. The answer does without what cannot be read.
func (c *cluster) readPast(ctx context.Context, q Question, asked []*fleetNode, report *Report) eventList {
	note := func(what string, err error) {
		if err != nil {
			report.Unknowns = append(report.Unknowns, what+": "+err.Error())
		}
	}
	said, err := readEvents(ctx, c.Direct, q, asked)
	note("what the controller has said", err)
	var others []corev1.Event
	if err == nil && len(asked) == 1 && (q.Kind == Node || q.Kind == NodeClaim) {
		others, err = replacementEvents(ctx, c)
		note("whether replacements have failed", err)
	}
	c.recall(q, slices.Concat(said, others))
	report.Churn, err = c.churn(ctx, q)
	note("which pods nodes were launched for", err)
	return said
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

func (c *cluster) unknowns() []string {
	if c.simulation == nil {
		return nil
	}
	unknowns := append(c.Unknowns(), "which node Karpenter takes first; each is judged with the others in place, so their savings may not add up")
	if err := c.simulation.bufferErr; err != nil {
		unknowns = append(unknowns, "CapacityBuffers, which may change these answers: "+err.Error())
	}
	return unknowns
}

// eventList has the newest first.
type eventList []corev1.Event

func readEvents(ctx context.Context, reader client.Reader, q Question, asked []*fleetNode) (eventList, error) {
	var selectors []client.MatchingFields
	switch {
	case q.Kind == NodePool || q.Kind == Fleet || len(asked) > 1:
		selectors = append(selectors, client.MatchingFields{"involvedObject.kind": "NodeClaim"})
	case len(asked) == 1 && asked[0].Claim != nil:
		selectors = append(selectors, client.MatchingFields{"involvedObject.name": asked[0].Claim.Name})
	}
	if q.Kind == NodePool || q.Kind == Fleet || len(asked) == 0 {
		selectors = append(selectors, client.MatchingFields{"reason": apis.ReasonNodeRemoved})
	}
	var all eventList
	for _, selector := range selectors {
		var list corev1.EventList
		// Events about objects that have no namespace are kept in this one.
		if err := reader.List(ctx, &list, client.InNamespace(corev1.NamespaceDefault), selector); err != nil {
			return nil, err
		}
		all = append(all, list.Items...)
	}
	slices.SortStableFunc(all, func(a, b corev1.Event) int { return b.LastTimestamp.Compare(a.LastTimestamp.Time) })
	return all, nil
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

func (h eventList) removals(q Question) []Quote {
	return lo.FilterMap(h, func(e corev1.Event, _ int) (Quote, bool) {
		names := map[Kind]string{Node: e.Annotations[apis.RemovedNodeAnnotation], NodeClaim: e.Annotations[apis.RemovedClaimAnnotation], NodePool: e.InvolvedObject.Name}
		return quote(&e), e.Reason == apis.ReasonNodeRemoved && names[q.Kind] == q.Name
	})
}
