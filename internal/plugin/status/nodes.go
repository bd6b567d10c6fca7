package status

import (
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	nodecause "github.com/plumbline/plumbline/internal/diagnose/node"
	"github.com/plumbline/plumbline/internal/plugin/history"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
	"github.com/plumbline/plumbline/internal/text"
)

// nodes adds the lines for nodes and for rolls, and returns what the next step would save on the nodes that it judged, if nothing blocked it.
func (s *survey) nodes(ctx context.Context, past *history.History) (waste float64, err error) {
	var all []whynode.Answer
	report, err := whynode.Ask(ctx, s.picture, whynode.Question{Kind: whynode.Fleet, Brief: true, Past: past, Progress: s.Progress, Pick: func(unjudged []whynode.Answer) []whynode.Answer {
		all = lo.Reject(unjudged, inState(nodecause.Unmanaged))
		return sample(all)
	}})
	if err != nil {
		return 0, err
	}
	judged := lo.KeyBy(report.Nodes, whynode.Answer.Title)
	skipped := lo.Reject(all, func(a whynode.Answer, _ int) bool { return lo.HasKey(judged, a.Title()) })
	stuck := lo.Filter(report.Nodes, func(a whynode.Answer, _ int) bool {
		reason, held := obstacle(a)
		// A halted roll has a line of its own.
		return a.Stuck && held && reason.Cause != nodecause.RolloutHalted
	})
	for _, alike := range lo.PartitionBy(stuck, kindOf) {
		s.add(s.stuckNodes(alike, skipped))
	}
	s.notReady(ctx, all)
	s.heldByStuckNodes(all, stuck)
	for _, bad := range lo.Slice(s.picture.Unusable(&karpv1.NodeClaim{}), 0, 1) {
		s.add(Line{Level: Unknown, Topic: Nodes, Summary: "Could be read only in part", Detail: bad.String() + "."})
	}
	s.rolls(report.Rolls)
	s.otherNodes(all, skipped)
	return lo.SumBy(report.Nodes, func(a whynode.Answer) float64 { return lo.FromPtr(a.Waste) }), nil
}

func inState(state nodecause.State) func(whynode.Answer, int) bool {
	return func(a whynode.Answer, _ int) bool { return a.State == state }
}

// kindOf is equal for nodes that share a line.
func kindOf(a whynode.Answer) [2]string {
	reason, _ := obstacle(a)
	return [2]string{string(a.State), string(reason.Cause)}
}

func titles(nodes []whynode.Answer) []string {
	return lo.Map(nodes, func(a whynode.Answer, _ int) string { return a.Title() })
}

func (s *survey) whyNode(a whynode.Answer) string {
	if a.Name == "" {
		return s.Commands.plugin("why", "nodeclaim/"+a.NodeClaim)
	}
	return s.Commands.plugin("why", "node/"+a.Name)
}

func (s *survey) stuckNodes(alike, skipped []whynode.Answer) Line {
	first := alike[0]
	reason, _ := obstacle(first)
	count := text.Count(len(alike), "node")
	if more := lo.CountBy(skipped, func(a whynode.Answer) bool { return kindOf(a) == kindOf(first) }); more > 0 {
		count += fmt.Sprintf(", and likely %d more,", more)
	}
	line := Line{Level: Problem, Topic: Nodes, Cause: string(reason.Cause), Objects: titles(alike), Detail: reason.Message, Command: s.whyNode(first)}
	how := map[nodecause.State]string{nodecause.Starting: "stuck starting", nodecause.Deleting: "stuck deleting", nodecause.Running: "held by a fault"}[first.State]
	where := text.List(line.Objects, 1)
	if first.State == nodecause.Drifted {
		pools := lo.Uniq(lo.Map(alike, func(a whynode.Answer, _ int) string { return a.NodePool }))
		line.Topic, how, where = Rolls, "drifted and stalled", "NodePool "+text.List(pools, 1)
	}
	line.Summary = fmt.Sprintf("%s %s (%s): %s", count, how, reason.Cause, where)
	return line
}

// notReady is for nodes that had come up. Karpenter is not stuck on them, but their pods may be down.
func (s *survey) notReady(ctx context.Context, all []whynode.Answer) {
	nodes := lo.KeyBy(lo.Must(s.picture.Fleet(ctx)).Nodes, (*corev1.Node).GetName) // whynode has read them.
	down := lo.Filter(all, func(a whynode.Answer, _ int) bool {
		up := a.State == nodecause.Running || a.State == nodecause.Drifted
		return up && a.Name != "" && nodeutils.GetCondition(nodes[a.Name], corev1.NodeReady).Status != corev1.ConditionTrue
	})
	if len(down) > 0 {
		s.add(Line{Level: Warning, Topic: Nodes, Cause: string(nodecause.NotReady), Objects: titles(down),
			Summary: fmt.Sprintf("%s not Ready: %s", text.Count(len(down), "node"), text.List(titles(down), 1)),
			Detail:  nodeutils.GetCondition(nodes[down[0].Name], corev1.NodeReady).Message,
			Command: s.Commands.kubectlOr(s.whyNode(down[0]), "describe", "node", down[0].Name)})
	}
}

// heldByStuckNodes is for a roll that only waits its turn, behind a node that will not go.
func (s *survey) heldByStuckNodes(all, stuck []whynode.Answer) {
	jammed := lo.KeyBy(lo.Filter(stuck, inState(nodecause.Deleting)), func(a whynode.Answer) string { return a.NodePool })
	waiting := lo.Filter(all, func(a whynode.Answer, _ int) bool {
		return a.State == nodecause.Drifted && lo.HasKey(jammed, a.NodePool) && lo.FirstOrEmpty(a.Reasons).Cause == nodecause.BudgetInUse
	})
	if len(waiting) > 0 {
		first := waiting[0]
		s.add(Line{Level: Problem, Topic: Rolls, Cause: string(nodecause.BudgetInUse), Objects: titles(waiting), Detail: first.Reasons[0].Message,
			Summary: fmt.Sprintf("%s drifted and waiting behind %s, which is stuck deleting", text.Count(len(waiting), "node"), jammed[first.NodePool].Title()),
			Command: s.Commands.plugin("why", "nodepool/"+first.NodePool)})
	}
}

// otherNodes says what there is to say of the nodes that are not stuck, and of those that were not judged.
func (s *survey) otherNodes(all, skipped []whynode.Answer) {
	total := lo.CountValuesBy(all, func(a whynode.Answer) nodecause.State { return a.State })
	drifted, outlook := total[nodecause.Drifted], "none stalled"
	if slices.ContainsFunc(skipped, func(a whynode.Answer) bool { return a.State == nodecause.Drifted }) {
		outlook = fmt.Sprintf("none of the %d judged is stalled", mostDrifted)
		s.cut(Rolls, "Judged %d of %d drifted nodes, some of each pool and blocker", mostDrifted, drifted)
	}
	if running := total[nodecause.Running]; running > mostRunning {
		s.cut(Nodes, "Judged %d of %d running nodes: those with a fault, then the idlest", mostRunning, running)
	}
	switch {
	case drifted == 0:
		s.calm(Rolls, "No node has drifted")
	case s.picture.Problem() != "":
		s.add(Line{Level: Warning, Topic: Rolls, Summary: text.Count(drifted, "node") + " drifted and waiting for the controller"})
	default:
		s.calm(Rolls, text.Count(drifted, "node")+" drifted, "+outlook)
	}
	if s.picture.Problem() != "" && len(all) > 0 {
		s.add(Line{Level: Warning, Topic: Nodes, Summary: text.Count(len(all), "node") + " with no controller"})
	}
	s.calm(Nodes, text.Count(len(all), "node")+", none stuck")
}
