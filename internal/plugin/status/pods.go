package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	podcause "github.com/plumbline/plumbline/internal/diagnose/pod"
	"github.com/plumbline/plumbline/internal/plugin/whypod"
	"github.com/plumbline/plumbline/internal/text"
)

// mostWorkloads is how many groups of like pods get a search for their cause.
const mostWorkloads = 20

func (s *survey) pods(ctx context.Context) error {
	question := whypod.Question{Brief: mostWorkloads, Progress: s.Progress}
	report, err := whypod.Pods(ctx, s.picture, question)
	switch {
	case apierrors.IsForbidden(err) && s.Namespace != "":
		question.Namespace = s.Namespace
		own, ownErr := whypod.Pods(ctx, s.picture, question)
		if ownErr != nil {
			return err
		}
		report = own
		none := lo.Ternary(len(own.Groups) == 0, ", where none is waiting", "")
		s.unknown(Pods, "Could be read only in namespace "+s.Namespace+none, err.Error())
	case err != nil:
		return err
	case len(report.Unread) > 0:
		s.unknown(Pods, "Could be read only in part", "Not known: "+strings.Join(report.Unread, "; "))
	}

	stuck, waiting := lo.FilterReject(report.Groups, func(g whypod.Group, _ int) bool { return g.Stuck })
	slices.SortStableFunc(stuck, func(a, b whypod.Group) int { return len(b.Pods) - len(a.Pods) })
	for _, alike := range lo.PartitionBy(stuck, func(g whypod.Group) podcause.Cause { return g.Explanation.Cause }) {
		s.add(s.stuckPods(alike))
	}
	if rest := lo.Filter(report.Groups, func(g whypod.Group, _ int) bool { return g.FromEvents }); len(rest) > 0 && len(rest) < len(report.Groups) && len(report.Groups) > mostWorkloads {
		s.cut(Pods, "Past the %d largest workloads, %s judged only by events", mostWorkloads, text.Count(countPods(rest), "pod"))
	}
	if len(waiting) > 0 {
		s.calm(Pods, text.Count(countPods(waiting), "pod")+" waiting, none stuck")
	}
	s.calm(Pods, "None is waiting for a node")
	return nil
}

func countPods(groups []whypod.Group) int {
	return lo.SumBy(groups, func(g whypod.Group) int { return len(g.Pods) })
}

// stuckPods is the line for groups that have one cause, the largest first.
func (s *survey) stuckPods(alike []whypod.Group) Line {
	first, cause, why := alike[0], alike[0].Explanation.Cause, cmp.Or(alike[0].Explanation.Summary, "no event says why.")
	line := Line{Level: Problem, Topic: Pods, Cause: string(cause), Detail: strings.ToUpper(why[:1]) + why[1:], Objects: lo.FlatMap(alike, namesOf)}
	if cause == podcause.CauseUnknown && first.Controller != nil {
		// The controller knows what EC2 said.
		line.Detail = first.Controller.Message
	}
	noun := "pod"
	if len(first.Pods) == 0 {
		noun = "workload"
	}
	line.Summary = fmt.Sprintf("%s stuck (%s): %s", text.Count(len(line.Objects), noun), cause, text.List(line.Objects, 1))
	switch {
	case len(alike) == 1 && len(first.Pods) > 0:
		line.Command = s.Commands.plugin("why", "pod/"+first.Pods[0], "-n", first.Namespace)
	case lo.EveryBy(alike, func(g whypod.Group) bool { return g.Namespace == first.Namespace }):
		line.Command = s.Commands.plugin("why", "-n", first.Namespace)
	}
	return line
}

// namesOf returns the group's pods, or the workload that cannot create any.
func namesOf(g whypod.Group, _ int) []string {
	if w := g.Explanation.Workload; len(g.Pods) == 0 {
		return []string{g.Namespace + "/" + strings.ToLower(w.Kind) + "/" + w.Name}
	}
	return lo.Map(g.Pods, func(pod string, _ int) string { return g.Namespace + "/" + pod })
}
