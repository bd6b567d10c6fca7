package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/samber/lo"
	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/plumbline/plumbline/internal/cluster"
	"github.com/plumbline/plumbline/internal/cluster/snapshot"
	"github.com/plumbline/plumbline/internal/plugin/whynode"
)

const searchFlag = "search-for"

// whyNodesReport is the JSON document of `why` for nodes.
type whyNodesReport struct {
	header
	whynode.Report
}

// withNodeTargets has the command for pods also take node/NAME, nodeclaim/NAME, nodepool/NAME and nodes.
func (a *app) withNodeTargets(cmd *cobra.Command, options *whyOptions) *cobra.Command {
	cmd.Use = "why [POD | KIND/NAME | nodes]"
	cmd.Short = "Say why a pod gets no node, or why a node stays or goes, and what to change"
	cmd.Long += `

With the KIND node or nodeclaim, it says why that node is not consolidated, has drifted, is stuck deleting or has not
come up, and why it has its type. With nodepool/NAME or nodes, it groups them by cause: the stuck first, and then the
largest waste. Each fix has been rehearsed on a copy of the cluster, or says why not.`
	cmd.Example += `
  kubectl plumbline why node/ip-10-0-1-5.ec2.internal
  kubectl plumbline why nodepool/default
  kubectl plumbline why nodes`
	var limit time.Duration
	cmd.Flags().DurationVar(&limit, searchFlag, 0, "Search this long for what holds nodes, such as 5m. The default is 30s, or what keeps one node's answer quick in a large fleet")
	runForPods, completePods := cmd.RunE, cmd.ValidArgsFunction
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		question, aboutNodes := whynode.ParseTarget(lo.FirstOrEmpty(args))
		switch {
		case options.since < 0:
			return errors.New("--since must not be negative: give a duration such as 24h")
		case limit < 0:
			return errors.New("--" + searchFlag + " must not be negative: give a duration such as 5m")
		case !aboutNodes:
			return runForPods(cmd, args)
		case options.allNamespaces:
			return errors.New("nodes have no namespace: leave out --all-namespaces")
		}
		question.Limit = limit
		return a.whyNodes(cmd.Context(), question, options.since)
	}
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if question, aboutNodes := whynode.ParseTarget(typed); aboutNodes && question.Kind != whynode.Fleet && len(args) == 0 {
			return a.completeNodeTargets(cmd.Context(), question.Kind, strings.TrimSuffix(typed, question.Name)), cobra.ShellCompDirectiveNoFileComp
		}
		return completePods(cmd, args, typed)
	}
	return cmd
}

func (a *app) whyNodes(ctx context.Context, question whynode.Question, since time.Duration) error {
	var report whynode.Report
	err := a.withCluster(ctx, func(ctx context.Context, picture *cluster.Picture, progress func(string)) (err error) {
		picture.Prefetch()
		question.Progress = progress
		var unread []string
		question.Logged, unread = a.readLog(ctx, since)
		report, err = whynode.Ask(ctx, picture, question)
		report.Unknowns = append(report.Unknowns, unread...)
		return err
	})
	switch {
	case err != nil:
		return err
	case a.output == formatJSON:
		err = a.printJSON(whyNodesReport{a.newHeader("WhyNodes"), report})
	default:
		err = a.printText(a.describeNodes(question, report))
	}
	if err == nil && (report.Stuck() || a.problem() != "") {
		return errFindings
	}
	return err
}

func (a *app) completeNodeTargets(ctx context.Context, kind whynode.Kind, prefix string) []string {
	var list metav1.PartialObjectMetadataList
	list.SetGroupVersionKind(snapshot.ListOf(snapshot.KindNamed(string(kind))))
	a.listForCompletion(ctx, &list)
	return lo.Map(list.Items, func(item metav1.PartialObjectMetadata, _ int) string { return prefix + item.Name })
}
