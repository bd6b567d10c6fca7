package status

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/diagnose/check"
	"github.com/plumbline/plumbline/internal/plugin/check/clustercheck"
	"github.com/plumbline/plumbline/internal/plugin/check/findings"
	"github.com/plumbline/plumbline/internal/text"
)

// Question is what the command line adds to the picture.
type Question struct {
	Commands Commands
	// Namespace is the user's own. Its pods are looked at if those of the whole cluster may not be.
	Namespace string
	// Stored is for [clustercheck.Run].
	Stored map[string][]check.Finding
	// Progress is told what a long run is at. It may be nil.
	Progress func(step string)
}

// A survey is one run of `status`.
type survey struct {
	Question
	picture *cluster.Picture
	report  Report
}

// Ask surveys a cluster. ctx is the one that came with the picture. It fails only if there is nothing to report on.
func Ask(ctx context.Context, picture *cluster.Picture, q Question) (Report, error) {
	// With no Karpenter or no server, each part would only repeat this error.
	_, fleetErr := picture.Fleet(ctx)
	if fleetErr != nil && !apierrors.IsForbidden(fleetErr) {
		return Report{}, fleetErr
	}
	s := &survey{Question: q, picture: picture, report: Report{Cuts: []Cut{}}}
	s.controller(ctx)
	podsErr := s.pods(ctx)
	s.unread(podsErr, Pods)
	past, pastErr := s.readPast(ctx)
	waste, err := s.nodes(ctx, past)
	s.unread(err, Nodes, Rolls)
	s.unread(s.configuration(ctx), Configuration)
	if s.unread(pastErr, Churn); pastErr == nil {
		s.churn(ctx, past)
	}
	s.unread(s.bill(ctx, waste), Cost)

	if fleetErr != nil && podsErr != nil && lo.EveryBy(s.report.Lines, func(l Line) bool { return l.Level == Unknown }) {
		return Report{}, fleetErr
	}
	slices.SortStableFunc(s.report.Lines, worstFirst)
	s.report.Level = s.report.Lines[0].Level
	return s.report, nil
}

func (s *survey) add(line Line) {
	line.Count, line.Detail = len(line.Objects), shorten(line.Detail)
	line.Command = cmp.Or(line.Command, s.Commands.About(line.Topic))
	s.report.Lines = append(s.report.Lines, line)
}

// calm adds a topic's line of good news, unless the topic has other news.
func (s *survey) calm(topic Topic, summary string) {
	if !slices.ContainsFunc(s.report.Lines, func(l Line) bool { return l.Topic == topic }) {
		s.add(Line{Level: OK, Topic: topic, Summary: summary})
	}
}

func (s *survey) cut(topic Topic, format string, args ...any) {
	s.report.Cuts = append(s.report.Cuts, Cut{topic, fmt.Sprintf(format, args...), s.Commands.About(topic)})
}

func (s *survey) unread(err error, lost ...Topic) {
	if err == nil {
		return
	}
	for _, topic := range lost {
		s.unknown(topic, Unread, err.Error())
	}
}

// unknown points at the user's rights, as the topic's own command would fail in the same way.
func (s *survey) unknown(topic Topic, summary, why string) {
	s.add(Line{Level: Unknown, Topic: topic, Summary: summary, Detail: why,
		Command: s.Commands.kubectlOr("kubectl plumbline snapshot --help", "auth", "can-i", "--list")})
}

func (s *survey) controller(ctx context.Context) {
	c := s.picture.Controller
	namespace, name, _ := strings.Cut(c.Deployment, "/")
	describe := s.Commands.kubectlOr(s.Commands.About(Controller), "describe", "deployment", name, "-n", namespace)
	switch problem := s.picture.Problem(); {
	case c.Deployment == "":
		s.unknownController(ctx)
	case problem != "":
		s.add(Line{Level: Problem, Topic: Controller, Cause: string(check.ControllerDown), Summary: "Karpenter is down",
			Detail: strings.TrimPrefix(problem, "Karpenter is down: "), Command: describe})
	case c.Rollout || c.Wanted != nil:
		s.add(Line{Level: Warning, Topic: Controller, Summary: "Karpenter's own rollout is unfinished", Detail: c.String(), Command: describe})
	case c.Plumbline:
		s.calm(Controller, "Plumbline is running")
	default:
		s.calm(Controller, "Karpenter is running")
	}
}

func (s *survey) unknownController(ctx context.Context) {
	if err := s.picture.Direct.List(ctx, &appsv1.DeploymentList{}, client.Limit(1)); err != nil {
		s.unread(snapshot.ListError("Deployments", err), Controller)
		return
	}
	s.add(Line{Level: Unknown, Topic: Controller, Summary: "Whether Karpenter runs is not known", Detail: s.picture.Controller.WhyUnknown,
		Command: s.Commands.kubectlOr(s.Commands.About(Controller), "get", "deployments", "-A")})
}

func (s *survey) configuration(ctx context.Context) error {
	report := findings.NewReport([]string{string(check.ControllerDown)}) // That has a line of its own.
	if _, err := clustercheck.Run(ctx, s.picture, s.Stored, report); err != nil {
		return err
	}
	errors := lo.Filter(report.Findings, func(f findings.Finding, _ int) bool { return f.Severity == check.Error })
	for _, alike := range lo.PartitionBy(errors, func(f findings.Finding) check.Code { return f.Code }) {
		objects := lo.Uniq(lo.Map(alike, func(f findings.Finding, _ int) string { return f.Kind + " " + f.Name }))
		s.add(Line{Level: Problem, Topic: Configuration, Cause: string(alike[0].Code), Objects: objects, Detail: alike[0].Problem,
			Summary: fmt.Sprintf("%s (%s): %s", text.Count(len(alike), "error"), alike[0].Code, text.List(objects, 1))})
	}
	if report.Notes > 0 {
		s.calm(Configuration, "No errors, and "+text.Count(report.Notes, "note"))
	}
	s.calm(Configuration, "No errors")
	return nil
}
